//! Trust scores: what the operator set, moved by how the agent has lately behaved.

use std::time::Duration;

use bytes::Bytes;
use weave_a2a::Timestamp;
use weave_authz::PolicyInput;
use weave_client::handoff::HandoffCase;
use weave_guard::jws;
use weave_id::SpiffeId;
use weave_tasks::{
    StoreError,
    records::{Change, Record},
};

const MAX_SCORE: i16 = 100;
/// Cheap successes must not buy a standing that the operator withheld.
const MAX_GAIN: i16 = 10;
/// An agent that has fallen below policy's threshold cannot earn its way back, so time does it.
const MEMORY: Duration = Duration::from_secs(24 * 60 * 60);

/// What a requester did.
#[derive(Clone, Copy)]
pub(crate) enum Conduct {
    Success,
    Denial,
    Replay,
}

/// `input`, whose standing is `agent`'s, with the score as it is now.
pub(crate) async fn scored(
    case: &HandoffCase,
    agent: &SpiffeId,
    input: &PolicyInput,
) -> Result<PolicyInput, StoreError> {
    let shift = shift(case.records.get(&key(case, agent)).await?.as_ref());
    let score = input.trust().map(|set| (i16::from(set) + shift).clamp(0, MAX_SCORE) as u8);
    Ok(input.clone().with_standing(input.capabilities().to_vec(), score))
}

/// Moves the requester's score. What a relay asks is its origin's choice, so only its replays count.
pub(crate) async fn record(case: &HandoffCase, input: &PolicyInput, conduct: Conduct) {
    if ((input.chain().is_empty() && input.user().is_none()) || matches!(conduct, Conduct::Replay))
        && let Err(error) = apply(case, input.caller(), conduct).await
    {
        tracing::warn!(%error, "a trust score was not updated");
    }
}

async fn apply(case: &HandoffCase, agent: &SpiffeId, conduct: Conduct) -> Result<(), StoreError> {
    let step = match conduct {
        Conduct::Success => 1,
        Conduct::Denial => -2,
        Conduct::Replay => -10,
    };
    let change = |stored: Option<&Bytes>| {
        let before = shift(stored);
        let after = (before + step).clamp(-MAX_SCORE, MAX_GAIN);
        let record = Record::new(after.to_string(), Some(Timestamp::now().after(MEMORY)));
        Ok((if after == before { Change::Keep } else { Change::Put(record) }, ()))
    };
    case.records.update(&key(case, agent), change).await
}

fn key(case: &HandoffCase, agent: &SpiffeId) -> String {
    format!("handoff/v1/score/{}", jws::digest(format!("{} {agent}", case.identity.id()).as_bytes()))
}

/// A damaged record counts as the worst.
fn shift(stored: Option<&Bytes>) -> i16 {
    stored.map_or(0, |bytes| serde_json::from_slice::<i8>(bytes).map_or(-MAX_SCORE, i16::from))
}
