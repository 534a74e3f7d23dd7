//! The examples that use one crate, and those below it.

use std::time::Duration;

use weave_dev::DevCa;

use crate::program::{command, lines, lines_with};

#[tokio::test]
async fn match_peer() {
    let pattern = "spiffe://example.org/agent/*";
    for (id, verdict) in
        [("spiffe://example.org/agent/a", "fits"), ("spiffe://example.org/agent/a/b", "does not fit")]
    {
        assert_eq!(lines_with("match_peer", &[pattern, id]).await, [format!("{id} {verdict} {pattern}")]);
    }
}

#[tokio::test]
async fn inspect_peer() {
    let folder = tempfile::tempdir().unwrap();
    let [ca, other_ca] = [(); 2].map(|()| DevCa::new("example.org".parse().unwrap()).unwrap());
    let [us, peer, forged] = [(&ca, "us"), (&ca, "peer"), (&other_ca, "forged")].map(|(ca, name)| {
        let id = format!("spiffe://example.org/{name}").parse().unwrap();
        ca.write_pem(&id, Duration::from_secs(3600), &folder.path().join(name)).unwrap()
    });
    let arguments = |peer| [&us.certificate, &us.private_key, &us.ca_cert, peer];

    let told = lines_with("inspect_peer", &arguments(&peer.certificate)).await;
    assert!(told[0].starts_with("spiffe://example.org/us trusts spiffe://example.org/peer for "), "{told:?}");
    let refused = command("inspect_peer").args(arguments(&forged.certificate)).output().await.unwrap();
    assert!(!refused.status.success() && refused.stdout.is_empty());
}

#[tokio::test]
async fn decide() {
    assert_eq!(lines("decide").await, ["search: allowed by policy", "delete: visitors may only search"]);
}

#[tokio::test]
async fn hello_mtls() {
    assert_eq!(lines("hello_mtls").await, ["Hello, spiffe://example.org/agent/visitor"]);
}

#[tokio::test]
async fn shout() {
    let [card, send, answer] = &lines("shout").await[..] else { panic!("there should be three lines") };
    assert_eq!(card, "GET /.well-known/agent-card.json");
    assert!(send.starts_with("POST / ") && send.contains(r#""method":"SendMessage""#), "{send}");
    assert_eq!(answer, r#""HELLO, ALICE!""#);
}

#[tokio::test]
async fn greeter() {
    let question = "3 INPUT_REQUIRED What is your name?";
    assert_eq!(
        lines("greeter").await,
        ["1 SUBMITTED", "2 WORKING", question, "4 WORKING", "5 Hello, Ada", "6 COMPLETED"]
    );
}

#[tokio::test]
async fn guarded_echo() {
    assert_eq!(
        lines("guarded_echo").await,
        ["alice gets \"hello\"", "mallory is refused: PERMISSION_DENIED"]
    );
}

#[tokio::test]
async fn denied_at_home() {
    assert_eq!(lines("denied_at_home").await, ["denied by the caller's policy: no rule allows this call"]);
}

#[tokio::test]
async fn by_hand() {
    assert_eq!(
        lines("by_hand").await,
        ["clerk gets 5", "intruder is denied by the callee's policy: no rule allows this call"]
    );
}
