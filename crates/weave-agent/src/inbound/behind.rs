//! What stands behind the guard: the agent's own capabilities, or a sidecar's upstream.

use std::{sync::Arc, time::Duration};

use weave_a2a::{Activation, AgentCard, Error, Message, Part, Request};
use weave_id::SpiffeId;

use super::Guard;
use crate::{
    capability::{Job, MAX_NAME_BYTES, Registered},
    sidecar::{Envelope, Forward, Offer},
    signing::OwnCard,
    vigil::{Subject, Vigil, is_both_data_and_text},
};

/// Covers an upstream that has started since its card was last asked for.
const OFFER_PATIENCE: Duration = Duration::from_secs(3);
/// Each costs a decision.
const MAX_CHECKED_ITEMS: usize = 32;

/// Taken once for a request, so that what policy decides on is what is then run.
pub(super) enum Behind<'a> {
    Capabilities(&'a Guard),
    Upstream(Result<Arc<Offer>, Error>),
}

/// What a permitted first message starts.
pub(crate) enum Work {
    Run(Arc<Registered>, Job),
    Forward(Forward),
}

impl Guard {
    /// Its public card, signed unless the agent has no valid SVID.
    pub(crate) fn current_card(&self) -> Arc<AgentCard> {
        let offer = self.sidecar.as_ref().and_then(|sidecar| sidecar.known_offer());
        let card = offer.as_ref().map_or(&self.card, |offer| &offer.card);
        card.signed().unwrap_or_else(|_| card.unsigned.clone())
    }

    pub(super) async fn behind(&self, request: &Request) -> Behind<'_> {
        let Some(sidecar) = &self.sidecar else { return Behind::Capabilities(self) };
        let is_needed = matches!(request, Request::GetAgentCard | Request::GetExtendedAgentCard(_))
            || request.as_send().is_some_and(|send| send.message.task_id.is_none());
        Behind::Upstream(sidecar.offer(if is_needed { OFFER_PATIENCE } else { Duration::ZERO }).await)
    }

    /// A capability gets the one input that policy saw. An upstream may read any part, and any task that is named.
    pub(super) async fn check_whole(
        &self,
        caller: &SpiffeId,
        message: &Message,
        vigil: &Vigil,
    ) -> Result<(), Error> {
        let data: Vec<_> = message.parts.iter().filter_map(Part::data).collect();
        if data.len() > MAX_CHECKED_ITEMS {
            return Err(Error::invalid_field(
                "message.parts",
                format!("has over {MAX_CHECKED_ITEMS} data parts"),
            ));
        }
        if message.reference_task_ids.len() > MAX_CHECKED_ITEMS {
            let problem = format!("names over {MAX_CHECKED_ITEMS} tasks");
            return Err(Error::invalid_field("message.referenceTaskIds", problem));
        }
        let text = is_both_data_and_text(message).then(|| message.text().into());
        for reading in data.into_iter().skip(1).chain(text) {
            vigil.check_reading(reading, message).await?;
        }
        for task in &message.reference_task_ids {
            let origin = self.engine.origin(caller.as_str(), task).await?;
            self.checkpoint.check_task(caller, "GetTask", &origin).await?;
        }
        Ok(())
    }
}

impl Behind<'_> {
    pub(super) fn card(&self) -> Result<&OwnCard, Error> {
        match self {
            Self::Capabilities(guard) => Ok(&guard.card),
            Self::Upstream(offer) => offer.as_ref().map(|offer| &offer.card).map_err(Error::clone),
        }
    }

    /// The name that [`work`](Self::work) goes by, if it could be a capability's.
    pub(super) fn action<'a>(&'a self, message: &'a Message) -> Option<&'a str> {
        let default = match self {
            Self::Capabilities(guard) => guard.checkpoint.registry.default_name(),
            Self::Upstream(offer) => offer.as_ref().ok().and_then(|offer| offer.default_name()),
        };
        message.skill().ok()?.or(default).filter(|name| name.len() <= MAX_NAME_BYTES)
    }

    pub(super) fn work(&self, message: &Message, subject: &Subject) -> Result<Work, Error> {
        match self {
            Self::Capabilities(guard) => {
                let capability = guard.checkpoint.registry.select(message)?;
                let job = capability.prepare(&subject.arguments);
                match capability.check_parts(message) {
                    // A missing member says more than the text that came in its place.
                    Err(unread) if job.is_ok() || unread.field().is_none() => Err(unread),
                    _ => Ok(Work::Run(capability.clone(), job?)),
                }
            }
            Self::Upstream(offer) => {
                Forward::new(offer.as_ref().map_err(Error::clone)?, message).map(Work::Forward)
            }
        }
    }

    /// What an upstream is to get beside a follow-up.
    pub(super) fn envelope(&self, request: &Request, extensions: &[String]) -> Option<Box<Envelope>> {
        let send = request
            .as_send()
            .filter(|send| matches!(self, Self::Upstream(_)) && send.message.task_id.is_some());
        send.map(|send| Envelope::of(send, extensions).into())
    }

    /// The extensions that only an upstream knows.
    pub(super) fn activate(&self, asked: &Activation) -> Vec<String> {
        match self {
            Self::Upstream(Ok(offer)) => offer.activate(asked).collect(),
            _ => Vec::new(),
        }
    }
}

impl Work {
    pub(crate) fn action(&self) -> &str {
        match self {
            Self::Run(registered, _) => registered.info().name(),
            Self::Forward(forward) => &forward.action,
        }
    }

    pub(super) fn is_durable(&self) -> bool {
        match self {
            Self::Run(registered, _) => registered.capability.is_durable,
            Self::Forward(_) => true,
        }
    }

    pub(super) fn timeout(&self) -> Option<Duration> {
        match self {
            Self::Run(registered, _) => registered.capability.timeout,
            Self::Forward(forward) => forward.timeout,
        }
    }
}
