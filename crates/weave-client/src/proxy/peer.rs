//! A proxy to several agents has each at `/NAME/`.

use http::{Request, Response, StatusCode};
use weave_a2a::Body;
use weave_guard::Roster;
use weave_id::SpiffeId;

/// Takes `/NAME` off the path, so that the bindings find their usual one. Gives it, and whom it stands for.
pub fn take_peer<B>(roster: &Roster, request: &mut Request<B>) -> Option<(String, SpiffeId)> {
    let uri = request.uri();
    let path = uri.path().strip_prefix('/')?;
    let (name, rest) = path.split_once('/').unwrap_or((path, ""));
    // A client that was given no name asks here for the card.
    let peer = roster.resolve(name).ok().filter(|_| name != ".well-known")?;
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let (name, rest) = (format!("/{name}"), format!("/{rest}{query}").parse().ok()?);
    *request.uri_mut() = rest;
    Some((name, peer))
}

/// The answer to a path that names no peer.
pub fn no_peer() -> Response<Body> {
    let problem = "the path must start with the name of a peer, as in /NAME/.well-known/agent-card.json";
    super::refusal(StatusCode::NOT_FOUND, "NOT_FOUND", problem)
}
