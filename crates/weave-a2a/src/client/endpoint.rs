use std::sync::Arc;

use http::Uri;

use super::{
    jsonrpc,
    remote::{Link, Repeat},
};
use crate::{
    AgentCard, Call, Error, ErrorKind, Request, Response, WEAVE_EXTENSION,
    wire::{self, IDEMPOTENCY_KEY, LAST_EVENT_ID, VERSION},
};

/// The interface of a card that we call, and what the card promises about it.
pub(super) struct Endpoint {
    pub(super) link: Arc<Link>,
    pub(super) path: String,
    pub(super) tenant: String,
    /// Whether the agent honours `Idempotency-Key` and `Last-Event-ID`.
    pub(super) resumable: bool,
}

impl Endpoint {
    pub(super) fn choose(link: Arc<Link>, card: &AgentCard) -> Result<Self, Error> {
        let interface = card
            .supported_interfaces
            .iter()
            .find(|offer| {
                offer.protocol_binding == "JSONRPC" && wire::major_minor(&offer.protocol_version) == "1.0"
            })
            .ok_or_else(|| {
                Error::new(ErrorKind::VersionNotSupported, "the agent's card has no interface that we speak")
            })?;
        let url: Uri = interface
            .url
            .parse()
            .map_err(|_| Error::invalid_response("the card's interface URL is not valid"))?;
        Ok(Self {
            link,
            path: url
                .query()
                .map_or_else(|| url.path().to_owned(), |query| format!("{}?{query}", url.path())),
            tenant: interface.tenant.clone(),
            resumable: card.extension(WEAVE_EXTENSION).is_some(),
        })
    }

    /// One try at one request.
    pub(super) async fn exchange(
        &self,
        call: &Call<()>,
        request: &Request,
        repeat: Repeat,
    ) -> Result<Response, Error> {
        jsonrpc::exchange(self, call, request, repeat).await
    }

    /// Starts an HTTP request with the headers that every binding sends.
    pub(super) fn http_request(&self, call: &Call<()>) -> http::request::Builder {
        let mut builder = http::Request::builder().header(VERSION, "1.0");
        if let Some(key) = &call.idempotency_key {
            builder = builder.header(IDEMPOTENCY_KEY, key);
        }
        if let Some(sequence) = call.last_event_id {
            builder = builder.header(LAST_EVENT_ID, sequence);
        }
        builder
    }

    pub(super) fn repeat(&self, request: &Request) -> Repeat {
        match request {
            Request::SendMessage(_) | Request::SendStreamingMessage(_) if self.resumable => Repeat::Safe,
            // A second cancel would report a task that the first one ended as not cancelable.
            Request::SendMessage(_)
            | Request::SendStreamingMessage(_)
            | Request::CancelTask(_)
            | Request::CreatePushConfig(_) => Repeat::Unsafe,
            _ => Repeat::Safe,
        }
    }
}
