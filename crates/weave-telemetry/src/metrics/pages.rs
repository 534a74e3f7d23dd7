//! What the listener answers.

use std::{collections::BTreeMap, net::IpAddr, pin::Pin, sync::Arc};

use hyper::{
    Method, Request, Response, StatusCode,
    header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, HOST, HeaderValue, X_CONTENT_TYPE_OPTIONS},
    http::uri::Authority,
};
use parking_lot::Mutex;
use prometheus_client::encoding::prometheus_text;

use super::{Exposition, Readings};

/// An answer that takes a moment.
pub type Answer<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// An agent as a [`MetricsListener`](super::MetricsListener) sees it. Whoever can reach the port can ask.
pub trait Monitored: Send + Sync + 'static {
    /// False if only a restart would help.
    fn is_alive(&self) -> bool;

    /// What keeps it from taking calls, in words that anyone may read. Empty if it is ready.
    fn obstacles(&self) -> Answer<'_, Vec<String>>;

    /// Adds its metrics as they are now.
    fn expose(&self, readings: &mut Readings<'_>);
}

pub(super) struct Pages {
    pub(super) agents: Mutex<BTreeMap<String, Arc<dyn Monitored>>>,
    is_loopback: bool,
    /// Held while a page of metrics is made, so that scrapes take one core at most.
    press: Arc<tokio::sync::Mutex<()>>,
}

impl Pages {
    pub(super) fn new(is_loopback: bool) -> Self {
        Self { agents: Mutex::default(), is_loopback, press: Arc::default() }
    }

    pub(super) async fn answer(&self, request: Request<()>) -> Response<String> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let mut refusal = text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD\n");
            refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return refusal;
        }
        // A web page whose name was made to resolve to loopback could otherwise read the answers.
        if self.is_loopback && !request.headers().get(HOST).is_none_or(is_address_or_localhost) {
            return text(StatusCode::MISDIRECTED_REQUEST, "ask by IP address or as localhost\n");
        }
        match request.uri().path() {
            "/metrics" => self.metrics().await,
            "/health/live" => self.live(),
            "/health/ready" => self.ready().await,
            _ => text(StatusCode::NOT_FOUND, "try /metrics, /health/live or /health/ready\n"),
        }
    }

    async fn metrics(&self) -> Response<String> {
        let press = self.press.clone().lock_owned().await;
        let agents = self.agents.lock().clone();
        let page = tokio::task::spawn_blocking(move || {
            let _press = press;
            let mut exposition = Exposition::default();
            for (name, agent) in agents {
                agent.expose(&mut exposition.of(&name));
            }
            exposition.into_text()
        });
        let Ok(page) = page.await else {
            return text(StatusCode::INTERNAL_SERVER_ERROR, "the metrics could not be read\n");
        };
        let mut response = text(StatusCode::OK, page);
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(prometheus_text::CONTENT_TYPE));
        response
    }

    fn live(&self) -> Response<String> {
        let agents = self.agents.lock().clone();
        let dead = agents.iter().filter(|(_, agent)| !agent.is_alive());
        verdict("live", dead.map(|(name, _)| format!("{name}: server\n")).collect())
    }

    async fn ready(&self) -> Response<String> {
        let agents = self.agents.lock().clone();
        if agents.is_empty() {
            return text(StatusCode::SERVICE_UNAVAILABLE, "not ready\n");
        }
        let mut problems = String::new();
        for (name, agent) in agents {
            let obstacles = agent.obstacles().await;
            if !obstacles.is_empty() {
                problems += &format!("{name}: {}\n", obstacles.join(", "));
            }
        }
        verdict("ready", problems)
    }
}

fn verdict(quality: &str, problems: String) -> Response<String> {
    match problems.is_empty() {
        true => text(StatusCode::OK, format!("{quality}\n")),
        false => text(StatusCode::SERVICE_UNAVAILABLE, format!("not {quality}\n{problems}")),
    }
}

fn text(status: StatusCode, body: impl Into<String>) -> Response<String> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let headers = [
        (CONTENT_TYPE, "text/plain; charset=utf-8"),
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn is_address_or_localhost(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let host = authority.host();
        host.eq_ignore_ascii_case("localhost") || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}
