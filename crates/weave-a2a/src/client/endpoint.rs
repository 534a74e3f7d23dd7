use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, StatusCode, Uri};

use super::{
    jsonrpc,
    remote::{Link, Repeat},
    rest, v0_3,
};
use crate::{
    AgentCard, AgentInterface, Body, Call, Error, ErrorKind, Request, Response, WEAVE_EXTENSION,
    wire::{self, IDEMPOTENCY_KEY, LAST_EVENT_ID, USER, VERSION},
};

/// A binding and version that the client speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Binding {
    /// A2A 1.0 over JSON-RPC.
    JsonRpc,
    /// A2A 1.0 over HTTP+JSON.
    Rest,
    /// A2A 1.0 over gRPC.
    #[cfg(feature = "grpc")]
    Grpc,
    /// A2A 0.3 over JSON-RPC.
    JsonRpcV0_3,
}

/// In a request's extensions, the port of an agent that serves gRPC apart from its card. The host stays the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct InterfacePort(pub u16);

/// The interface of a card that we call, and what the card promises about it.
pub(super) struct Endpoint {
    pub(super) link: Arc<Link>,
    binding: Binding,
    /// With the query, if any.
    pub(super) path: String,
    port: Option<InterfacePort>,
    pub(super) tenant: String,
    /// Whether the agent honours `Idempotency-Key` and `Last-Event-ID`.
    pub(super) resumable: bool,
}

/// One try at one request, for a binding to translate.
#[derive(Clone, Copy)]
pub(super) struct Exchange<'a> {
    pub(super) endpoint: &'a Endpoint,
    pub(super) call: &'a Call<()>,
    pub(super) request: &'a Request,
    pub(super) repeat: Repeat,
}

impl AgentInterface {
    /// How the client would speak to this interface, if it can.
    pub fn binding(&self) -> Option<Binding> {
        match (self.protocol_binding.to_ascii_uppercase().as_str(), wire::major_minor(&self.protocol_version))
        {
            _ if self.url.parse::<Uri>().is_err() => None,
            ("JSONRPC", "1.0") => Some(Binding::JsonRpc),
            ("HTTP+JSON", "1.0") => Some(Binding::Rest),
            #[cfg(feature = "grpc")]
            ("GRPC", "1.0") => Some(Binding::Grpc),
            // 0.2 has the same methods and messages.
            ("JSONRPC", "0.3" | "0.2") => Some(Binding::JsonRpcV0_3),
            _ => None,
        }
    }

    fn port(&self) -> Option<u16> {
        let url = self.url.parse::<Uri>().ok()?;
        url.port_u16().or(match url.scheme_str() {
            Some("https") => Some(443),
            Some("http") => Some(80),
            _ => None,
        })
    }
}

impl AgentCard {
    /// The interface that the client would call: the first that it speaks, with 1.0 before 0.3.
    /// A card without one is readable but not callable.
    pub fn callable_interface(&self) -> Option<&AgentInterface> {
        let spoken = self.supported_interfaces.iter().filter(|offer| offer.binding().is_some());
        spoken.min_by_key(|offer| offer.binding() == Some(Binding::JsonRpcV0_3))
    }

    /// Keeps only the interfaces of these bindings, in this order.
    pub fn keep_bindings(&mut self, bindings: &[Binding]) {
        let place = |offer: &AgentInterface| bindings.iter().position(|kept| Some(*kept) == offer.binding());
        self.supported_interfaces.retain(|offer| place(offer).is_some());
        self.supported_interfaces.sort_by_key(place);
    }
}

impl Exchange<'_> {
    pub(super) async fn run(self) -> Result<Response, Error> {
        match self.endpoint.binding {
            Binding::JsonRpc => jsonrpc::exchange(self).await,
            Binding::Rest => rest::exchange(self).await,
            #[cfg(feature = "grpc")]
            Binding::Grpc => Box::pin(super::grpc::exchange(self)).await,
            Binding::JsonRpcV0_3 => v0_3::exchange(self).await,
        }
    }

    /// Sends a binding's request with the headers that all bindings share.
    pub(super) async fn send(self, mut request: http::Request<Bytes>) -> Result<http::Response<Body>, Error> {
        let Self { endpoint, call, repeat, .. } = self;
        let headers = request.headers_mut();
        let version = match (endpoint.binding, &call.user) {
            (Binding::JsonRpcV0_3, None) => None,
            (Binding::JsonRpcV0_3, Some(_)) => Some("0.3+user"),
            (_, None) => Some("1.0"),
            (_, Some(_)) => Some("1.0+user"),
        };
        headers.extend(version.map(|version| (VERSION, HeaderValue::from_static(version))));
        headers.extend(call.user.clone().map(|user| (USER, user)));
        if let Some(key) = &call.idempotency_key {
            let key = HeaderValue::try_from(key)
                .map_err(|_| Error::invalid_field("Idempotency-Key", "must be ASCII"))?;
            headers.insert(IDEMPOTENCY_KEY, key);
        }
        headers.extend(call.last_event_id.map(|sequence| (LAST_EVENT_ID, sequence.into())));
        call.extensions.write_request(headers)?;
        if let Some(trace) = &call.trace {
            trace.write(headers);
        }
        if let Some(port) = endpoint.port {
            request.extensions_mut().insert(port);
        }
        let response = endpoint.link.http.send(request, repeat).await?;
        call.extensions.read_answer(response.headers());
        if response.status() == StatusCode::TOO_MANY_REQUESTS {
            return Err(self.over_limit(response).await);
        }
        Ok(response)
    }

    /// The status is enough, whatever the body holds: a gateway may have answered.
    async fn over_limit(self, response: http::Response<Body>) -> Error {
        let (head, body) = response.into_parts();
        let body = self.endpoint.link.read(body).await.unwrap_or_default();
        let stated = match self.endpoint.binding {
            Binding::JsonRpc | Binding::JsonRpcV0_3 => crate::jsonrpc::open_answer(head.status, &body).err(),
            _ => crate::rest::error::read(head.status, &body),
        };
        let plain = || Error::new(ErrorKind::RateLimited, format!("the agent answered HTTP {}", head.status));
        stated.unwrap_or_else(plain).or_retry_after(&head.headers)
    }
}

impl Endpoint {
    pub(super) fn choose(link: Arc<Link>, card: &AgentCard, request: &Request) -> Result<Self, Error> {
        let offers = &card.supported_interfaces;
        let wanted =
            if let Request::Custom(_) = request { Some(Binding::JsonRpc) } else { link.settings.binding };
        let interface = match wanted {
            Some(wanted) => offers.iter().find(|offer| offer.binding() == Some(wanted)),
            None => card.callable_interface(),
        };
        let Some((interface, binding, url)) =
            interface.and_then(|offer| Some((offer, offer.binding()?, offer.url.parse::<Uri>().ok()?)))
        else {
            return Err(Error::new(
                ErrorKind::VersionNotSupported,
                "the agent's card has no interface that we speak",
            ));
        };
        let is_grpc = |offer: &AgentInterface| offer.protocol_binding.eq_ignore_ascii_case("GRPC");
        let is_apart = is_grpc(interface)
            && offers.iter().all(|other| is_grpc(other) || other.port() != interface.port());
        let path = if url.path().is_empty() { "/" } else { url.path() };
        Ok(Self {
            link,
            binding,
            path: url.query().map_or_else(|| path.to_owned(), |query| format!("{path}?{query}")),
            port: url.port_u16().filter(|_| is_apart).map(InterfacePort),
            tenant: interface.tenant.clone(),
            resumable: card.extension(WEAVE_EXTENSION).is_some(),
        })
    }

    pub(super) fn repeat(&self, request: &Request) -> Repeat {
        match request {
            Request::SendMessage(_) | Request::SendStreamingMessage(_) if self.resumable => Repeat::Safe,
            // A second cancel would report a task that the first one ended as not cancelable.
            Request::SendMessage(_)
            | Request::SendStreamingMessage(_)
            | Request::CancelTask(_)
            | Request::CreatePushConfig(_)
            | Request::Custom(_) => Repeat::Unsafe,
            _ => Repeat::Safe,
        }
    }
}
