//! Manifests as people type them, against what kubectl 1.34 reads from the same files.

use std::path::Path;

use hearth_types::manifest::{self, to_yaml};
use serde_json::{Value, json};

fn value(yaml: &str) -> Value {
    manifest::values(yaml.as_bytes()).expect(yaml).remove(0).1
}

fn refusal(file: impl AsRef<[u8]>) -> String {
    manifest::parse(file.as_ref()).expect_err("a refusal").to_string()
}

#[test]
fn files_read_as_kubectl_reads_them() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/as-typed");
    for name in ["anchors", "comment-after-separator", "list", "numbers", "old-booleans", "windows"] {
        let read = |extension| std::fs::read(folder.join(name).with_extension(extension)).unwrap();
        let objects: Vec<Value> =
            manifest::parse(&read("yaml")).unwrap().into_iter().map(|d| d.object).collect();
        assert_eq!(objects, serde_json::from_slice::<Vec<Value>>(&read("json")).unwrap(), "{name}");
    }
}

#[test]
fn scalars_follow_yaml_1_1() {
    assert_eq!(
        value(
            "[yes, Off, 0644, 089, 1_000, 1e3, 1.10, 0o644, 0x1F, 0b11, ~, 12:30, '0644', !foo 1, !!binary aGk=]"
        ),
        json!([true, false, 420, 89, 1000, 1000, 1.1, 420, 31, 3, null, "12:30", "0644", "1", "hi"])
    );
    assert_eq!(value("{on: 1, a: 2}"), json!({"true": 1, "a": 2}));
}

#[test]
fn a_key_that_comes_twice_is_named_with_its_line() {
    assert_eq!(refusal("a: 1\n---\nb:\n- c: 1\n  'c':\n    d: 2\n"), r#"line 5: duplicate field "b[0].c""#);
    assert_eq!(
        refusal("{}\n{\"b\": [1, {\n\t\"c\": 1,\n\t\"\\u0063\": {\n}}]}"),
        r#"line 4: duplicate field "b[1].c""#
    );
    assert_eq!(value("a: &a {b: 1}\nc: {<<: *a, b: 2}")["c"], json!({"b": 2}));

    let text = br#"{"a": 1, "a": [null, true, -1, 0.5, "b"]}"#;
    let json = manifest::Json::parse(text, &manifest::Budget::new(1 << 20)).unwrap();
    assert_eq!(json.value, json!({"a": [null, true, -1, 0.5, "b"]}));
    assert_eq!(json.duplicates, ["a"]);
}

#[test]
fn a_comment_in_json_is_named() {
    for text in ["\n// mine\n{}", "{\n  // mine\n  \"a\": 1}", "{\n\"é\": 1 /* mine */}", "{}\n// mine"] {
        assert!(refusal(text).starts_with("line 2: JSON has no comments"), "{text}");
    }
    assert_eq!(value(r#"{"a": "//b"} # mine"#), json!({"a": "//b"}));
}

#[test]
fn utf_16_and_joined_json_read_like_clean_files() {
    let yaml = "\u{feff}apiVersion: v1\r\nkind: Secret\r\n";
    let wide: Vec<u8> = yaml.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(manifest::parse(&wide).unwrap()[0].object, json!({"apiVersion": "v1", "kind": "Secret"}));

    let joined = "{\"apiVersion\":\"v1\",\"kind\":\"A\"}\n\n{\n\t\"apiVersion\":\"v1\",\"kind\":\"B\"}";
    let lines: Vec<usize> = manifest::parse(joined.as_bytes()).unwrap().iter().map(|d| d.line).collect();
    assert_eq!(lines, [1, 3]);
}

#[test]
fn a_refusal_names_the_line_and_the_cause() {
    assert_eq!(refusal("apiVersion: v1\nkind: A\n---\nkind: B\n"), "line 4: the object has no apiVersion");
    assert_eq!(refusal("a: 1\nb: .inf\n"), "line 2: .inf has no form in JSON; put it in quotes");
    assert_eq!(refusal(b"a: 1\nb: caf\xe9\n"), "line 2: the text is not UTF-8; save the file as UTF-8");
    assert_eq!(refusal("a: 1\n\0b: 2\n"), "line 2: a NUL byte; save the file as UTF-8 text");
    assert_eq!(refusal("a:\u{a0}1\nb: 2\n"), "line 1: a no-break space is where YAML needs an ordinary one");
    assert!(refusal("a: 1\n  b: 2\n").starts_with("line 2: "));
}

#[test]
fn input_past_a_limit_is_refused() {
    let mut bomb = String::from("a0: &a0 [x, x, x, x, x, x, x, x, x]\n");
    for level in 1..30 {
        bomb += &format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9));
    }
    assert!(refusal(bomb).contains("limit of 6 MiB"));
    let copies = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(40));
    assert!(refusal(copies).contains("limit of 3 MiB"));
    assert!(refusal(format!("- [{}]", "a, ".repeat(300_000))).contains("limit of 200,000 parts"));
    assert!(refusal("- ".repeat(5000)).contains("limit of 100 levels"));
    assert!(
        refusal(format!("{}1{}", "{\"a\":".repeat(110), "}".repeat(110))).contains("limit of 100 levels")
    );
    assert!(refusal("a: &a [*a]").contains("contains it"));
}

const PIECES: [&str; 36] = [
    "", "a", "yes", "n", "0644", "1_0", "1e3", ".", "...", "---", "-", "- ", ": ", ":", " #", " ", "\n",
    "\r", "\t", "\"", "'", "\\", "é", "\u{85}", "\u{feff}", "<<", "&a ", "*a", "!", "|", "[", "]", "{", "}",
    "~", ".inf",
];

fn random_text(random: &mut fastrand::Rng, most: usize) -> String {
    (0..random.usize(..most)).map(|_| PIECES[random.usize(..PIECES.len())]).collect()
}

fn random_value(random: &mut fastrand::Rng, depth: u32) -> Value {
    match random.u32(..if depth == 0 { 3 } else { 5 }) {
        0 => [json!(null), json!(true), json!(-7), json!(0.25)][random.usize(..4)].clone(),
        1 | 2 => random_text(random, 5).into(),
        3 => (0..random.usize(..4)).map(|_| random_value(random, depth - 1)).collect(),
        _ => (0..random.usize(..4))
            .map(|_| (random_text(random, 3), random_value(random, depth - 1)))
            .collect(),
    }
}

#[test]
fn what_is_written_reads_back_the_same() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..5000 {
        let original = json!({"value": random_value(&mut random, 3)});
        let yaml = to_yaml(&original);
        assert_eq!(value(&yaml), original, "{yaml}");
    }
    let long_key = json!({"k".repeat(2000): {"a": [1]}});
    assert_eq!(value(&to_yaml(&long_key)), long_key);
}

#[test]
fn any_text_is_read_or_refused_at_one_of_its_lines() {
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..20_000 {
        let text = random_text(&mut random, 14);
        if let Err(error) = manifest::parse(text.as_bytes()) {
            assert!((1..=text.split(['\n', '\r']).count() + 1).contains(&error.line), "{text:?}: {error}");
        }
    }
}
