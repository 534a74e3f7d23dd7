//! Names and bodies that the HTTP bindings share.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, header::CONTENT_TYPE};
use http_body_util::Full;

use crate::Body;

/// Where an agent's public card is.
pub const CARD_PATH: &str = "/.well-known/agent-card.json";

/// The extension by which a card promises to honour `Idempotency-Key` and `Last-Event-ID`.
/// Its parameters give the agent's SPIFFE ID and each skill's schemas.
pub const WEAVE_EXTENSION: &str = "urn:weave:a2a:extension:agent:v1";

/// A caller that asks for this extension finds the ID of a task's trace under this key of the task's metadata.
pub const TRACE_ID_EXTENSION: &str = "urn:weave:a2a:extension:trace-id:v1";

pub(crate) const VERSION: HeaderName = HeaderName::from_static("a2a-version");
pub(crate) const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
pub(crate) const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
pub(crate) const USER: HeaderName = HeaderName::from_static("weave-user");
/// Ends the version of a request that has that header. An older agent would ignore the header, and refuses the version.
pub(crate) const USER_VERSION_SUFFIX: &str = "+user";
pub(crate) const JSON: &str = "application/json";
pub(crate) const A2A_JSON: &str = "application/a2a+json";
pub(crate) const EVENT_STREAM: &str = "text/event-stream";

pub(crate) fn whole(bytes: impl Into<Bytes>) -> Body {
    Body::new(Full::new(bytes.into()))
}

pub(crate) fn has_media_type(headers: &HeaderMap, wanted: &str) -> bool {
    let declared = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    declared.is_some_and(|declared| declared.trim().eq_ignore_ascii_case(wanted))
}

/// `1.0.1` speaks `1.0`: a patch number plays no part.
pub(crate) fn major_minor(version: &str) -> &str {
    version.match_indices('.').nth(1).map_or(version, |(patch, _)| &version[..patch])
}
