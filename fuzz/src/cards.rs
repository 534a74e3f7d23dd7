use std::sync::LazyLock;

use weave_a2a::AgentCard;
use weave_dev::DevCa;
use weave_identity::Identity;

static READER: LazyLock<Identity> = LazyLock::new(|| {
    let id = "spiffe://example.org/agent/reader".parse().unwrap();
    DevCa::new("example.org".parse().unwrap()).unwrap().identity(&id).unwrap().0
});

static SIGNED: LazyLock<(AgentCard, Vec<u8>)> = LazyLock::new(|| {
    let card =
        weave_agent::sign_card(weave_agent::base_card(READER.id(), "https://agent.test"), &READER).unwrap();
    let json = serde_json::to_vec(&card).unwrap();
    (weave_agent::verify_card(&json, &READER, READER.id()).unwrap(), json)
});

/// Puts `patch` into a signed card, in place of `length` bytes. If that verifies, it must say the same.
fn tamper(place: usize, length: usize, patch: &[u8]) {
    let (card, mut json) = SIGNED.clone();
    let start = place % json.len();
    json.splice(start..json.len().min(start + length), patch.iter().copied());
    if let Ok(mut verified) = weave_agent::verify_card(&json, &READER, READER.id()) {
        verified.signatures.clone_from(&card.signatures);
        assert_eq!(verified, card);
    }
}

pub(crate) fn read(input: &[u8]) {
    if let [high, low, length, patch @ ..] = input {
        tamper(u16::from_be_bytes([*high, *low]).into(), usize::from(*length % 32), patch);
    }
    assert!(
        weave_agent::verify_card(input, &READER, READER.id()).is_err(),
        "a card passes that nobody signed"
    );
    let Ok(card) = AgentCard::read(input) else { return };
    let written = serde_json::to_vec(&card).unwrap();
    assert_eq!(serde_json::from_slice::<AgentCard>(&written).unwrap(), card);
}
