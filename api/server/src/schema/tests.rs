use hearth_types::validation::Problems;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Schema;

fn of_spec(spec: Value) -> Schema {
    Schema::deserialize(json!({"type": "object", "properties": {"spec": spec}})).unwrap()
}

fn lines(check: impl FnOnce(&mut Problems)) -> Vec<String> {
    let mut problems = Problems::default();
    check(&mut problems);
    problems.into_result().err().unwrap_or_default().iter().map(ToString::to_string).collect()
}

fn judged(schema: &Schema, spec: Value, stored: Option<Value>) -> Vec<String> {
    assert_eq!(lines(|problems| schema.check(problems)), [""; 0]);
    let stored = stored.map(|spec| json!({"spec": spec}));
    lines(|problems| schema.validate(&json!({"spec": spec}), stored.as_ref(), problems))
}

fn with_rule(rule: Value) -> Schema {
    let text = json!({"type": "string"});
    let properties = json!({
        "n": {"type": "integer"},
        "ratio": {"type": "number"},
        "name": text, "absent": text, "a-b": text, "namespace": text,
        "port": {"x-kubernetes-int-or-string": true},
        "every": {"type": "string", "format": "duration"},
        "list": {"type": "array", "items": {"type": "object", "properties": {"key": text}}},
        "words": {"type": "array", "items": text},
        "map": {"type": "object", "additionalProperties": text},
    });
    of_spec(json!({"type": "object", "properties": properties, "x-kubernetes-validations": [rule]}))
}

#[test]
fn unknown_fields_go_and_defaults_come() {
    let item = json!({"type": "object", "properties": {"port": {"type": "integer"}, "protocol": {"type": "string", "default": "TCP"}}});
    let schema = of_spec(json!({"type": "object", "properties": {
        "ports": {"type": "array", "items": item},
        "open": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        "plain": {"type": "string"},
        "maybe": {"type": "string", "nullable": true, "default": "x"},
        "size": {"type": "integer", "default": 1},
    }}));
    let spec = json!({"ports": [{"port": 80.0, "odd": 1}], "open": {"any": [null]}, "plain": null, "maybe": null, "size": null});
    let mut object = json!({"metadata": {"name": "a"}, "spec": spec, "extra": 1});
    assert_eq!(schema.prune(&mut object), ["extra", "spec.ports[0].odd"]);
    schema.fill_defaults(&mut object);
    let spec = json!({"ports": [{"port": 80, "protocol": "TCP"}], "open": {"any": [null]}, "maybe": null, "size": 1});
    assert_eq!(object, json!({"metadata": {"name": "a"}, "spec": spec}));
}

#[test]
fn each_keyword_takes_a_good_value_and_refuses_a_bad_one() {
    let cases = [
        (json!({"type": "integer"}), json!(1), json!(1.5)),
        (json!({"type": "number", "maximum": 2, "exclusiveMaximum": true}), json!(1), json!(2)),
        (json!({"type": "number", "multipleOf": 0.1}), json!(0.3), json!(0.35)),
        (json!({"type": "string", "maxLength": 2}), json!("éé"), json!("abc")),
        (json!({"type": "string", "pattern": r"^[\w[&&-]+\d{2}{$"}), json!("a[&-12{"), json!("é12{")),
        (
            json!({"type": "string", "format": "date-time"}),
            json!("2030-01-02T03:04:05Z"),
            json!("2030-01-02"),
        ),
        (json!({"type": "string", "enum": ["a"]}), json!("a"), json!("b")),
        (
            json!({"x-kubernetes-int-or-string": true, "anyOf": [{"type": "integer"}, {"type": "string"}]}),
            json!("1%"),
            json!(true),
        ),
        (
            json!({"type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": "set"}),
            json!(["a", "b"]),
            json!(["a", "a"]),
        ),
        (
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}),
            json!({"a": 1}),
            json!({"a": 1, "b": 1}),
        ),
    ];
    for (spec, good, bad) in cases {
        let schema = of_spec(spec.clone());
        assert_eq!(judged(&schema, good, None), [""; 0], "{spec}");
        assert_eq!(judged(&schema, bad.clone(), None).len(), 1, "{spec}");
        assert_eq!(judged(&schema, bad.clone(), Some(bad)), [""; 0], "a stored value is left alone: {spec}");
    }
}

#[test]
fn rules_mean_what_they_do_in_kubernetes() {
    let spec = json!({
        "n": 3, "ratio": 1, "name": "é", "a-b": "x", "namespace": "y", "port": "http", "every": "90s",
        "list": [{"key": "a"}, {"key": "b"}], "words": ["a", "b"], "map": {"k": "v"},
    });
    let truths = [
        "self.n >= 3 && self.ratio == 1.0",
        "size(self.name) == 1 && self.words.size() == 2",
        "!has(self.absent) && has(self.a__dash__b) && self.__namespace__ == 'y'",
        "self.?absent.orValue('none') == 'none' && self.?name.hasValue() && self.?map.k.orValue('') == 'v'",
        "type(self.port) == string",
        "self.every > duration('1m')",
        "self.list.all(a, self.list.exists_one(b, a.key == b.key))",
        "self.list.map(item, item.key) == self.words && self.list[1].key == 'b'",
        "self.map.all(key, self.map[key].matches('^v$')) && 'k' in self.map",
        "sets.contains(self.words, ['a']) && self.words.join('-').upperAscii() == 'A-B'",
        "quantity('1Gi').isGreaterThan(quantity('1G')) && isURL('https://a.test/') && isIP('10.0.0.1')",
        "self.absent == 'x' || true",
    ];
    for rule in truths {
        assert_eq!(judged(&with_rule(json!({"rule": rule})), spec.clone(), None), [""; 0], "{rule}");
        let opposite = with_rule(json!({"rule": format!("!({rule})"), "message": "no"}));
        assert_eq!(judged(&opposite, spec.clone(), None), [r#"spec: Invalid value: "object": no"#], "{rule}");
    }
}

#[test]
fn a_transition_rule_needs_a_stored_value_unless_it_says_otherwise() {
    let rule = json!({"rule": "self.n >= oldSelf.n", "messageExpression": "'it was ' + string(oldSelf.n)", "fieldPath": ".n", "reason": "FieldValueForbidden"});
    let grows = with_rule(rule);
    assert_eq!(judged(&grows, json!({"n": 1}), None), [""; 0]);
    assert_eq!(judged(&grows, json!({"n": 1}), Some(json!({"n": 2}))), ["spec.n: Forbidden: it was 2"]);
    let starts_at_zero =
        with_rule(json!({"rule": "oldSelf.hasValue() || self.n == 0", "optionalOldSelf": true}));
    assert_eq!(judged(&starts_at_zero, json!({"n": 1}), None).len(), 1);
    assert_eq!(judged(&starts_at_zero, json!({"n": 1}), Some(json!({"n": 0}))), [""; 0]);
}

#[test]
fn a_costly_rule_is_stopped() {
    let spec = json!({"name": "x".repeat(500_000), "words": vec!["w"; 1000]});
    let rules = [
        "self.words.all(a, self.words.all(b, self.words.all(c, true))) || true",
        "self.name.replace('', self.name) != ''",
        "self.words.join(self.name) != ''",
        "self.words.map(word, self.name).size() > 0",
        "lists.range(100000000000).size() > 0",
        "'%.99999999999f'.format([1.0]) != ''",
    ];
    for rule in rules {
        let found = judged(&with_rule(json!({"rule": rule})), spec.clone(), None);
        assert!(found.len() == 1 && found[0].contains("cost more than the limit"), "{rule}: {found:?}");
    }
}

#[test]
fn a_bad_schema_is_refused_by_path() {
    let ruled = |rule: &str| json!({"type": "object", "properties": {"a": {"type": "string"}}, "x-kubernetes-validations": [{"rule": rule}]});
    let rule = "x-kubernetes-validations[0].rule";
    let cases = [
        (json!({}), "type"),
        (json!({"type": "text"}), "type"),
        (json!({"type": "array"}), "items"),
        (json!({"type": "string", "pattern": "("}), "pattern"),
        (json!({"type": "string", "$ref": "#/a"}), "$ref"),
        (json!({"type": "integer", "minimum": 1, "default": 0}), "default"),
        (json!({"type": "object", "default": {"a": 1}}), "default"),
        (json!({"type": "string", "anyOf": [{"type": "string"}]}), "anyOf[0].type"),
        (
            json!({"type": "array", "items": {"type": "object"}, "x-kubernetes-list-type": "map"}),
            "x-kubernetes-list-map-keys",
        ),
        (
            json!({"type": "array", "items": ruled("self == oldSelf")}),
            "items.x-kubernetes-validations[0].rule",
        ),
        (ruled("self.a =="), rule),
        (ruled("self.b == 'x'"), rule),
        (ruled("other.a == 'x'"), rule),
        (ruled("self.a.frobnicate()"), rule),
        (ruled("Thing{a: 1} == 1"), rule),
        (ruled(&"(".repeat(4000)), rule),
        (ruled(&"1+".repeat(5000)), rule),
    ];
    for (spec, path) in cases {
        let found = lines(|problems| of_spec(spec.clone()).check(problems));
        assert!(
            found.len() == 1 && found[0].starts_with(&format!("properties[spec].{path}: ")),
            "{spec}: {found:?}"
        );
    }
}
