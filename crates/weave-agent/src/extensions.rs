//! The extensions that an agent offers, and what they ask of a call.

use weave_a2a::{AgentExtension, Error, ErrorKind, Extension, SendMessage, WEAVE_EXTENSION, async_trait};
use weave_guard::{Inbound, LiveDecision, Stage, chain::CHAIN_EXTENSION};
use weave_id::SpiffeId;

use crate::{StartError, worker::Prepared};

/// An agent's extensions, fixed at its start.
pub(crate) struct Extensions(Vec<OfferedExtension>);

/// One extension, with its types put away.
pub(crate) struct OfferedExtension {
    uri: &'static str,
    declaration: AgentExtension,
    check: Check,
}

type Check = Box<dyn Fn(&SpiffeId, &SendMessage) -> Result<(), Error> + Send + Sync>;

impl OfferedExtension {
    pub(crate) fn new<E: Extension>(extension: E) -> Self {
        Self {
            uri: E::URI,
            declaration: AgentExtension::declaring(&extension),
            check: Box::new(move |caller, send| {
                extension.check_send(caller.as_str(), send, send.message.extension_data::<E>()?)
            }),
        }
    }
}

impl Extensions {
    pub(crate) fn new(offers: Vec<OfferedExtension>) -> Result<Self, StartError> {
        for (index, OfferedExtension { uri, .. }) in offers.iter().enumerate() {
            if !uri.contains(':') || !uri.chars().all(|c| c.is_ascii_graphic() && c != ',') {
                return Err(StartError::ExtensionUri((*uri).to_owned()));
            }
            if [
                WEAVE_EXTENSION,
                weave_a2a::TRACE_ID_EXTENSION,
                weave_a2a::IRONBOOK_EXTENSION,
                CHAIN_EXTENSION,
            ]
            .contains(uri)
                || offers[..index].iter().any(|earlier| earlier.uri == *uri)
            {
                return Err(StartError::DuplicateExtension((*uri).to_owned()));
            }
        }
        Ok(Self(offers))
    }

    pub(crate) fn declarations(&self) -> impl Iterator<Item = AgentExtension> {
        self.0.iter().map(|offer| offer.declaration.clone())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Takes up those that the caller asks for and, on a send, lets each of them refuse.
#[async_trait]
impl Stage for Extensions {
    async fn admit(&self, inbound: &mut Inbound<'_>, _: &LiveDecision) -> Result<(), Error> {
        let asked = &inbound.call().extensions;
        let (active, left_out): (Vec<_>, Vec<_>) = self.0.iter().partition(|offer| asked.activate(offer.uri));
        if let Some(send) = inbound.request().as_send() {
            if let Some(OfferedExtension { uri, .. }) =
                left_out.iter().find(|offer| offer.declaration.required)
            {
                let problem = format!("this agent requires the extension {uri}; name it in A2A-Extensions");
                return Err(
                    Error::new(ErrorKind::ExtensionSupportRequired, problem).with_metadata("uri", *uri)
                );
            }
            active.iter().try_for_each(|offer| (offer.check)(inbound.caller(), send))?;
        }
        inbound.attach(Prepared {
            work: None,
            extensions: active.iter().map(|offer| offer.uri.to_owned()).collect(),
        });
        Ok(())
    }
}
