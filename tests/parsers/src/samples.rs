//! Good inputs, from which the fuzzer and the tests make bad ones.

use hickory_proto::op::{Message, Query};
use hickory_proto::rr::{Name, RecordType};

fn texts(all: &[&str]) -> Vec<Vec<u8>> {
    all.iter().map(|text| text.as_bytes().into()).collect()
}

pub fn yaml() -> Vec<Vec<u8>> {
    texts(&[
        include_str!("../../../manifests/hello.yaml"),
        "a: [yes, No, ~, 0o17, 017, 0x1F, 1_000, 1e3, -.5, .inf, 12:30, 2026-01-02, '1', !!str 1, !!int \"2\"]\n",
        "a: &x {b: \"\\u00e9\\t\"}\nc: {<<: *x, d: |+\n}\n---\ne: >-\n  one\n\n  two\n? f\n: - g # h\n",
        "\u{feff}{\"a\": [1, 2.5, null]}\r\n{\"b\": \"\\ud83d\\ude00\"}",
    ])
}

pub fn quantity() -> Vec<Vec<u8>> {
    texts(&[
        "250m",
        "1.5Gi",
        "12e6",
        "1E-3",
        "+8Ei",
        ".5",
        "999999999999999999999n",
        "1h30m",
        "0.25s",
        "1500ms",
    ])
}

/// A field of this number.
fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    [&[number << 3 | 2, u8::try_from(content.len()).unwrap()][..], &content].concat()
}

pub fn protobuf() -> Vec<Vec<u8>> {
    let pair = |number: u8| field(number, &[&field(1, &[b"key"]), &field(2, &[b"value"])]);
    let owned = field(17, &[&field(7, &[&field(1, &[br#"{"f:data":{}}"#])])]);
    let metadata =
        field(1, &[&field(1, &[b"a"]), &field(8, &[&[8, 100]]), &pair(11), &[0x8a, 1], &owned[1..]]);
    let rule = field(2, &[&field(1, &[b"get"]), &field(2, &[b""]), &field(3, &[b"pods"])]);
    let kinds = [
        ("v1", "ConfigMap", pair(2)),
        ("v1", "Secret", pair(2)),
        ("rbac.authorization.k8s.io/v1", "Role", rule),
    ];
    let envelope = |(version, kind, rest): (&str, &str, Vec<u8>)| {
        let type_meta = field(1, &[&field(1, &[version.as_bytes()]), &field(2, &[kind.as_bytes()])]);
        [&b"k8s\0"[..], &type_meta, &field(2, &[&metadata, &rest])].concat()
    };
    kinds.map(envelope).into()
}

pub fn patch() -> Vec<Vec<u8>> {
    texts(&[
        r#"[{"op":"add","path":"/spec/env/-","value":{"name":"B"}},{"op":"copy","from":"/spec/env/0","path":"/spec/env/1"}]"#,
        r#"[{"op":"test","path":"/a~1b","value":null},{"op":"move","from":"/spec","path":"/a"},{"op":"remove","path":"/a/image"}]"#,
        r#"{"metadata":{"labels":{"a":null}},"spec":{"resources":{"cpu":"1.5"},"lifetime":{"max":"1h"},"port":80}}"#,
        r#"{"spec":{"network":{"egress":{"default":"Deny","allow":[{"cidr":"10.0.0.0/8","ports":[1,"2-3"]}]}}}}"#,
        r#"{"metadata":{"$deleteFromPrimitiveList/finalizers":["a.test/b"],"$setElementOrder/ownerReferences":[{"uid":"a"}],
            "ownerReferences":[{"uid":"a"},{"uid":"b","$patch":"delete"}],"labels":{"$patch":"replace"}}}"#,
    ])
}

pub fn selector() -> Vec<Vec<u8>> {
    texts(&["a.test/b=c,!d,e", "tier in (a, b),x notin (c)", "metadata.name==a,metadata.namespace!=b"])
}

pub fn dns() -> Vec<Vec<u8>> {
    let question = |name: &str| {
        let mut message = Message::query();
        message.metadata.id = 1;
        message.add_query(Query::query(Name::from_ascii(name).unwrap(), RecordType::A));
        message.to_vec().unwrap()
    };
    let mut samples =
        Vec::from(["web.", "web.theirs.svc.", "web.lan.host.search.svc.", "example.test."].map(question));
    samples.push("nameserver 192.0.2.1 # one\nsearch a b\n192.0.2.2 printer\n".into());
    samples
}
