//! The console for a team: the hub's page, behind a sign-in.
//!
//! A browser holds only a cookie that names its session. It sends that whichever page makes the request, so all
//! that reads data or changes any is a POST, and must have our own `Origin`.

mod cookies;
mod sessions;
mod sign_in;

use std::{net::IpAddr, sync::Arc};

use http::{
    HeaderValue, Method, Request, Response, StatusCode,
    header::{HOST, LOCATION, ORIGIN},
};
use hyper::body::Incoming;
use serde_json::json;
use weave_a2a::Body;
use weave_client::Outbound;
use weave_hub::{ConsolePages, Visitor};
use weave_id::{Principal, SpiffeId};

use self::{cookies::Cookies, sessions::Sessions};
use crate::{
    GatewaySettings,
    audit::Audit,
    inbox::Inboxes,
    reply,
    token::{Issuer, Person, Refusal, Verifier},
};

const PATH: &str = "/_console";

pub(crate) struct Console {
    origin: String,
    /// On loopback the gateway has several names, and a cookie belongs to one.
    only_host: Option<String>,
    operators: Vec<Principal>,
    hub: Option<SpiffeId>,
    outbound: Outbound,
    verifier: Arc<Verifier>,
    inboxes: Arc<Inboxes>,
    audit: Arc<Audit>,
    sessions: Sessions,
    cookies: Cookies,
    pages: ConsolePages,
}

/// A browser that is pointed at the gateway itself wants the console too.
pub(crate) fn is_asked_for<B>(request: &Request<B>) -> bool {
    let path = request.uri().path();
    (path == "/" && request.method() == Method::GET)
        || path.strip_prefix(PATH).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl Console {
    pub(crate) fn new(
        settings: &GatewaySettings,
        origin: &str,
        verifier: Arc<Verifier>,
        inboxes: Arc<Inboxes>,
        audit: Arc<Audit>,
        outbound: Outbound,
    ) -> Self {
        Self {
            origin: origin.to_owned(),
            only_host: origin
                .strip_prefix("http://")
                .filter(|_| settings.public_url.is_none())
                .map(Into::into),
            operators: settings.operators.clone(),
            hub: settings.hub.clone(),
            sessions: Sessions::new(verifier.clone()),
            cookies: Cookies::at(origin),
            pages: ConsolePages::new(),
            outbound,
            verifier,
            inboxes,
            audit,
        }
    }

    pub(crate) fn begin_drain(&self) {
        self.pages.begin_drain();
    }

    pub(crate) async fn respond(&self, source: IpAddr, request: Request<Incoming>) -> Response<Body> {
        let mut response = self.route(source, request).await;
        ConsolePages::protect(response.headers_mut());
        response
    }

    async fn route(&self, source: IpAddr, mut request: Request<Incoming>) -> Response<Body> {
        let host = request.headers().get(HOST).zip(self.only_host.as_ref());
        let is_elsewhere = host.is_some_and(|(given, own)| given != own);
        let path = request.uri().path().strip_prefix(PATH).unwrap_or_default().to_owned();
        let (headers, query) = (request.headers(), request.uri().query().unwrap_or_default());
        let visitor = match (request.method(), path.as_str()) {
            (&Method::GET, path) if path.is_empty() || is_elsewhere => return redirect(&self.page_url("")),
            (&Method::GET, "/sign-in") => return self.begin_sign_in(query).await,
            (&Method::GET, sign_in::CALLBACK) => return self.end_sign_in(source, headers, query).await,
            (&Method::GET | &Method::HEAD, _) => None,
            _ if !headers.get_all(ORIGIN).iter().eq([&self.origin]) => {
                return problem(StatusCode::FORBIDDEN, "the console takes no request from another origin");
            }
            (_, "/api/sign-out") => return self.sign_out(source, headers).await,
            (_, path) => match self.sessions.person(self.cookies.session(headers), source).await {
                Ok(person) if path == "/api/approval-agents" => return self.inbox(&person).await,
                Ok(person) => Some(self.visitor(person)),
                Err(refusal) => return self.locked(refusal),
            },
        };
        match path.parse() {
            Ok(within) => *request.uri_mut() = within,
            Err(_) => return problem(StatusCode::NOT_FOUND, "the console has no such page"),
        }
        self.pages.respond(visitor, request).await
    }

    fn visitor(&self, Person { user, expires_at, .. }: Person) -> Visitor {
        let is_operator =
            self.operators.iter().any(|operator| operator.matches(self.outbound.id(), Some(&user)));
        let hub = self.hub.as_ref().filter(|_| is_operator);
        Visitor::new(self.outbound.for_user_until(user.clone(), expires_at), Some(user), hub)
    }

    async fn inbox(&self, person: &Person) -> Response<Body> {
        let inbox = self.inboxes.of(person).await;
        let agents = Vec::from_iter(inbox.agents.iter().map(|agent| &agent.id));
        reply::json(StatusCode::OK, &json!({"agents": agents, "unanswered": inbox.unanswered}))
    }

    /// Tells the page where it can send a person who is not signed in.
    fn locked(&self, refusal: Refusal) -> Response<Body> {
        if refusal.status() != StatusCode::UNAUTHORIZED {
            return problem(refusal.status(), refusal.reason());
        }
        let issuers = Vec::from_iter(self.issuers().map(|issuer| &issuer.settings().name));
        reply::json(StatusCode::UNAUTHORIZED, &json!({"error": "sign in first", "issuers": issuers}))
    }

    /// Those at which the console has a client.
    fn issuers(&self) -> impl Iterator<Item = &Arc<Issuer>> {
        self.verifier.issuers().iter().filter(|issuer| issuer.settings().client_id.is_some())
    }

    fn page_url(&self, fragment: &str) -> String {
        format!("{}{PATH}/{fragment}", self.origin)
    }
}

fn problem(status: StatusCode, reason: &str) -> Response<Body> {
    reply::json(status, &json!({"error": reason}))
}

fn redirect(url: &str) -> Response<Body> {
    let mut response = Response::new(Body::default());
    *response.status_mut() = StatusCode::SEE_OTHER;
    response.headers_mut().extend(HeaderValue::try_from(url).map(|url| (LOCATION, url)));
    response
}
