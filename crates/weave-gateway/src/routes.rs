//! Finds what answers a request on the gateway's port.

use std::{net::IpAddr, sync::Arc};

use http::{HeaderMap, Method, Request, Response, StatusCode, header::AUTHORIZATION};
use hyper::body::Incoming;
use serde_json::{Value, json};
use weave_a2a::{Body, CARD_PATH, Server};
use weave_client::{OWN_METHODS, Outbound, proxy};
use weave_guard::Roster;

use crate::{
    GatewaySettings, Tls,
    audit::Audit,
    card::Schemes,
    forward::{Caller, Forward},
    inbox::Inboxes,
    oauth::{METADATA_PATH, ResourceMetadata},
    reply,
    resources::Resources,
    token::{Person, Refusal, Verifier},
};

const INBOX_PATH: &str = "/_inbox";

pub(crate) struct Routes {
    is_behind_proxy: bool,
    metadata: Value,
    roster: Arc<Roster>,
    verifier: Arc<Verifier>,
    inboxes: Arc<Inboxes>,
    audit: Arc<Audit>,
    bindings: Server<Caller>,
    resources: Resources,
    #[cfg(feature = "console")]
    console: crate::console::Console,
}

impl Routes {
    pub(crate) fn new(
        settings: &GatewaySettings,
        url: String,
        verifier: Arc<Verifier>,
        outbound: Outbound,
        resources: Resources,
    ) -> Self {
        let issuers = &settings.issuers;
        let metadata = ResourceMetadata {
            resource: url.clone(),
            authorization_servers: issuers.iter().map(|issuer| issuer.url.clone()).collect(),
            bearer_methods_supported: vec!["header".into()],
            weave_sign_ins: issuers.iter().filter_map(|issuer| issuer.public_sign_in()).collect(),
        };
        let inboxes = Arc::new(Inboxes::new(outbound.clone(), settings.hub.clone()));
        let audit = Arc::new(Audit::new(outbound.policy().enforcer().audit().clone()));
        let forward = Forward::new(outbound.clone(), url.clone(), Schemes::of(issuers));
        Self {
            is_behind_proxy: settings.tls == Tls::EndsBefore,
            metadata: json!(metadata),
            roster: outbound.roster().clone(),
            bindings: proxy::bindings(forward).custom_methods(OWN_METHODS).caller_names(Caller::name),
            #[cfg(feature = "console")]
            console: crate::console::Console::new(
                settings,
                &url,
                verifier.clone(),
                inboxes.clone(),
                audit.clone(),
                outbound,
            ),
            verifier,
            inboxes,
            audit,
            resources,
        }
    }

    /// Ends the requests that only wait for news.
    pub(crate) fn begin_drain(&self) {
        #[cfg(feature = "console")]
        self.console.begin_drain();
    }

    pub(crate) async fn respond(&self, peer: IpAddr, mut request: Request<Incoming>) -> Response<Body> {
        let forwarded = self.is_behind_proxy.then(|| forwarded_for(request.headers())).flatten();
        let source = weave_transport::network_of(forwarded.unwrap_or(peer));
        let (path, is_read) = (request.uri().path(), matches!(*request.method(), Method::GET | Method::HEAD));
        #[cfg(feature = "console")]
        if crate::console::is_asked_for(&request) {
            return Box::pin(self.console.respond(source, request)).await;
        }
        if is_read && path == METADATA_PATH {
            return reply::json(StatusCode::OK, &self.metadata);
        }
        if let Some(metadata) = self.resources.metadata(path).filter(|_| is_read) {
            return reply::json(StatusCode::OK, &metadata);
        }
        let route = self.resources.routes.find(path);
        if let Some(refusal) = route.and_then(|_| self.resources.refuse_other_origin(request.headers())) {
            return refusal;
        }
        let person = match self.person(request.headers(), source).await {
            Ok(person) if is_read && path == INBOX_PATH => {
                return reply::json(StatusCode::OK, &json!(Box::pin(self.inboxes.of(&person)).await));
            }
            Ok(person) => match route {
                Some(route) => {
                    let requester = self.resources.requester(person);
                    return Box::pin(proxy::follow_route(route, &self.bindings, requester, request)).await;
                }
                None => Some(person),
            },
            Err(Refusal::Missing) if is_read && is_card(path) && route.is_none() => None,
            Err(refusal) => {
                self.audit.token_refused(refusal, source);
                return refusal.answer(&self.resources.challenge(route));
            }
        };
        match proxy::take_peer(&self.roster, &mut request) {
            Some((path, agent)) => self.bindings.respond(Caller { person, path, agent }, request).await,
            None => proxy::no_peer(),
        }
    }

    /// Only the header is read. A token in a query would be written to logs on its way here.
    async fn person(&self, headers: &HeaderMap, source: IpAddr) -> Result<Person, Refusal> {
        let mut values = headers.get_all(AUTHORIZATION).iter();
        let value = values.next().ok_or(Refusal::Missing)?;
        if values.next().is_some() {
            return Err(Refusal::Invalid("the request has two Authorization headers"));
        }
        match value.to_str().ok().and_then(|value| value.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                self.verifier.verify(token.trim_start(), source).await
            }
            _ => Err(Refusal::Invalid("the Authorization header must be Bearer and a token")),
        }
    }
}

fn is_card(path: &str) -> bool {
    path.strip_suffix(CARD_PATH).is_some_and(|name| name.matches('/').count() <= 1)
}

/// The last address is the one that our own proxy has added. The client wrote any before it.
fn forwarded_for(headers: &HeaderMap) -> Option<IpAddr> {
    let addresses = headers.get_all("x-forwarded-for").iter().next_back()?.to_str().ok()?;
    addresses.rsplit(',').next()?.trim().parse().ok()
}
