//! What must hold for any bytes that reach the name server. The fuzzer and the property tests in `tests/parsers` call this.

use hearth_agent::Policy;
use hearth_agent::resolver::Settings;
use hearth_client::watch::Change;
use hearth_types::{ServiceName, ServiceNameSpec};
use hickory_proto::op::Message;
use hickory_proto::rr::Name;

use super::answer::{Names, Verdict, by_alias};
use super::wire::Transport;

/// As a machine's question, as the answer of the host's name server, and as the host's own files.
pub fn dns(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    Settings::parse(&text, &text, &text).servers_for(&Policy::default());

    let Ok(request) = Message::from_vec(bytes) else { return };
    let mut secret = ServiceName::new(
        "web",
        ServiceNameSpec { addresses: vec![[10, 214, 0, 9].into()], cluster_ip: None },
    );
    secret.metadata.namespace = Some("theirs".into());
    let mut names = Names::default();
    names.see(Change::Put(secret));
    let host = Settings::parse("nameserver 192.0.2.53\nsearch lan", "", "");
    for namespace in ["ours", "theirs"] {
        if let Verdict::Answer(answer) =
            names.decide(&request, [10, 214, 0, 2].into(), namespace, &Policy::default(), &host)
        {
            assert_eq!(answer.metadata.id, request.metadata.id);
            assert!(namespace == "theirs" || answer.answers.is_empty(), "it learns of another namespace");
            assert!(answer.to_vec().is_ok_and(|sent| sent.len() <= 512));
        }
    }
    if let Some(sent) = by_alias(&request, Name::root(), request.clone(), Transport::Udp) {
        assert!(sent.len() <= request.max_payload().into());
    }
}
