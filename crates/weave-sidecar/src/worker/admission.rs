//! The sidecar's stage in the guard.

use std::sync::Arc;

use serde_json::Value;
use weave_a2a::{Content, Error, Message, Part};
use weave_agent::worker::Work;
use weave_guard::{Inbound, LiveDecision, is_both_data_and_text};

use super::{Forward, Sidecar};
use crate::offer::Offer;

/// Each costs a decision.
const MAX_CHECKED_ITEMS: usize = 32;

pub(super) async fn admit(
    sidecar: &Arc<Sidecar>,
    inbound: &mut Inbound<'_>,
    decision: &LiveDecision,
    extensions: &mut Vec<String>,
) -> Result<Option<Box<dyn Work>>, Error> {
    // Only a first message has one.
    let offer = inbound.detach::<Result<Arc<Offer>, Error>>();
    if let Some(offer) = offer.clone().and_then(Result::ok).or_else(|| sidecar.known_offer()) {
        extensions.extend(offer.activate(&inbound.call().extensions));
    }
    let Some(send) = inbound.request().as_send() else { return Ok(None) };
    if send.message.parts.len() > 1 || !send.message.reference_task_ids.is_empty() {
        Box::pin(check_whole(&send.message, inbound, decision)).await?;
    }
    let Some(offer) = offer.transpose()? else { return Ok(None) };
    Ok(Some(Box::new(Forward::new(sidecar.clone(), &offer, send)?)))
}

/// A capability gets the one input that policy saw. An upstream may read any part, and any task that is named.
async fn check_whole(message: &Message, inbound: &Inbound<'_>, decision: &LiveDecision) -> Result<(), Error> {
    let data_parts = message.parts.iter().filter(|part| matches!(part.content, Content::Data(_)));
    if data_parts.count() > MAX_CHECKED_ITEMS {
        return Err(Error::invalid_field(
            "message.parts",
            format!("has over {MAX_CHECKED_ITEMS} data parts"),
        ));
    }
    if message.reference_task_ids.len() > MAX_CHECKED_ITEMS {
        let problem = format!("names over {MAX_CHECKED_ITEMS} tasks");
        return Err(Error::invalid_field("message.referenceTaskIds", problem));
    }
    for reading in other_readings(message) {
        decision.check_reading(reading, message).await?;
    }
    for task in &message.reference_task_ids {
        inbound.check_may_read(task).await?;
    }
    Ok(())
}

/// Each way to read `message` but the usual one.
pub(super) fn other_readings(message: &Message) -> Vec<Value> {
    let text = is_both_data_and_text(message).then(|| message.text().into());
    message.parts.iter().filter_map(Part::data).skip(1).chain(text).collect()
}
