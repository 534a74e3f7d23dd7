use std::sync::LazyLock;

use weave_a2a::AgentCard;
use weave_dev::DevCa;
use weave_identity::Identity;

static READER: LazyLock<Identity> = LazyLock::new(|| {
    let id = "spiffe://example.org/agent/reader".parse().unwrap();
    DevCa::new("example.org".parse().unwrap()).unwrap().identity(&id).unwrap().0
});

pub(crate) fn read(input: &[u8]) {
    assert!(
        weave_agent::verify_card(input, &READER, READER.id()).is_err(),
        "a card passes that nobody signed"
    );
    let Ok(card) = AgentCard::read(input) else { return };
    let written = serde_json::to_vec(&card).unwrap();
    assert_eq!(serde_json::from_slice::<AgentCard>(&written).unwrap(), card);
}
