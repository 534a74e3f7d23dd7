//! W3C trace context: the `traceparent` and `tracestate` headers.

use std::{fmt, sync::Arc};

use http::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};
use uuid::Uuid;

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
const SAMPLED: u8 = 1;
const RANDOM: u8 = 2;
/// The least that the standard asks a vendor to pass on.
const MAX_STATE_BYTES: usize = 512;
const MAX_STATE_MEMBERS: usize = 32;

/// Names a trace. It is shown as 32 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TraceId(u128);

/// Names a span within its trace. It is shown as 16 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SpanId(u64);

/// A span of a trace, as one process tells the next of it. From a caller, all of it is a claim.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TraceContext {
    trace_id: TraceId,
    span_id: SpanId,
    flags: u8,
    state: Option<Arc<str>>,
}

impl TraceId {
    /// The ID, most significant byte first.
    pub fn to_bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }
}

impl SpanId {
    /// A random one.
    pub fn generate() -> Self {
        // Each half has a few fixed bits, in different places.
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Self((high ^ low).max(1))
    }

    /// Reads what `Display` writes.
    pub fn parse(text: &str) -> Option<Self> {
        hex(text, 16).and_then(|id| id.try_into().ok()).filter(|id| *id != 0).map(Self)
    }

    /// The ID, most significant byte first.
    pub fn to_bytes(self) -> [u8; 8] {
        self.0.to_be_bytes()
    }
}

impl TraceContext {
    /// The first span of a new trace, which is sampled.
    pub fn generate() -> Self {
        let trace_id = TraceId(Uuid::new_v4().as_u128());
        Self { trace_id, span_id: SpanId::generate(), flags: SAMPLED, state: None }
    }

    /// Reads a `traceparent` value. `None` if it is malformed.
    pub fn parse(traceparent: &str) -> Option<Self> {
        let mut fields = traceparent.trim_matches([' ', '\t']).split('-');
        let mut field = || fields.next().unwrap_or_default();
        let version = hex(field(), 2).filter(|version| *version != 0xff)?;
        let trace_id = TraceId(hex(field(), 32).filter(|id| *id != 0)?);
        let span_id = SpanId::parse(field())?;
        let flags = u8::try_from(hex(field(), 2)?).ok()? & (SAMPLED | RANDOM);
        // A later version may add fields.
        (version > 0 || fields.next().is_none()).then_some(Self { trace_id, span_id, flags, state: None })
    }

    /// Takes a `tracestate` value in place of its own. Members past 32, or past 512 bytes, are left out, and all
    /// are if one of the others is malformed.
    #[must_use]
    pub fn with_state(self, tracestate: &str) -> Self {
        Self { state: bounded_state(tracestate.split(',')), ..self }
    }

    /// A new span of the same trace.
    #[must_use]
    pub fn child(&self) -> Self {
        Self { span_id: SpanId::generate(), ..self.clone() }
    }

    /// The same span, marked as not worth exporting.
    #[must_use]
    pub fn unsampled(self) -> Self {
        Self { flags: self.flags & !SAMPLED, ..self }
    }

    /// The trace.
    pub fn trace_id(&self) -> TraceId {
        self.trace_id
    }

    /// The span.
    pub fn span_id(&self) -> SpanId {
        self.span_id
    }

    /// Whether the trace is worth exporting.
    pub fn is_sampled(&self) -> bool {
        self.flags & SAMPLED != 0
    }

    /// The value for a `traceparent` header.
    pub fn traceparent(&self) -> String {
        let [trace, rest] = &mut [[0; 32]; 2];
        let rest = in_hex(u128::from(self.span_id.0) << 8 | u128::from(self.flags), rest);
        ["00", in_hex(self.trace_id.0, trace), &rest[14..30], &rest[30..]].join("-")
    }

    /// The value for a `tracestate` header.
    pub fn tracestate(&self) -> Option<&str> {
        self.state.as_deref()
    }

    pub(crate) fn read(headers: &HeaderMap) -> Option<Self> {
        let mut parents = headers.get_all(TRACEPARENT).iter();
        let only = parents.next().filter(|_| parents.next().is_none())?;
        let context = Self::parse(only.to_str().ok()?)?;
        // A value that is not text stands as a malformed member.
        let lists = headers.get_all(TRACESTATE).iter().map(|list| list.to_str().unwrap_or("?"));
        Some(Self { state: bounded_state(lists.flat_map(|list| list.split(','))), ..context })
    }

    pub(crate) fn write(&self, headers: &mut HeaderMap) {
        headers.extend(HeaderValue::try_from(self.traceparent()).ok().map(|value| (TRACEPARENT, value)));
        let state = self.tracestate().and_then(|state| HeaderValue::try_from(state).ok());
        headers.extend(state.map(|value| (TRACESTATE, value)));
    }
}

/// Each request shows its IDs several times, and `{:032x}` is slow.
fn in_hex(number: u128, digits: &mut [u8; 32]) -> &str {
    Uuid::from_u128(number).simple().encode_lower(digits)
}

/// Exactly so many lower-case digits.
fn hex(text: &str, digits: usize) -> Option<u128> {
    let is_hex = text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    is_hex.then(|| u128::from_str_radix(text, 16).ok())?
}

fn bounded_state<'a>(members: impl Iterator<Item = &'a str>) -> Option<Arc<str>> {
    let members = members.map(|member| member.trim_matches([' ', '\t'])).filter(|member| !member.is_empty());
    let mut state = String::new();
    for member in members.take(MAX_STATE_MEMBERS) {
        let comma = if state.is_empty() { "" } else { "," };
        if state.len() + comma.len() + member.len() > MAX_STATE_BYTES {
            break;
        }
        if !is_member(member) {
            return None;
        }
        state.extend([comma, member]);
    }
    (!state.is_empty()).then(|| state.into())
}

fn is_member(member: &str) -> bool {
    let Some((key, value)) = member.split_once('=') else { return false };
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    key.bytes().next().is_some_and(is_plain)
        && key.bytes().all(|byte| is_plain(byte) || b"_-*/@".contains(&byte))
        && !value.is_empty()
        && value.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'=')
}

/// The two header values, with a space between.
impl Serialize for TraceContext {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut text = self.traceparent();
        text.extend(self.tracestate().into_iter().flat_map(|state| [" ", state]));
        serializer.serialize_str(&text)
    }
}

impl<'de> Deserialize<'de> for TraceContext {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let (parent, state) = text.split_once(' ').unwrap_or((&text, ""));
        Ok(Self::parse(parent).ok_or_else(|| D::Error::custom("expected a traceparent"))?.with_state(state))
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(in_hex(self.0, &mut [0; 32]))
    }
}

impl fmt::Debug for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for SpanId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&in_hex(self.0.into(), &mut [0; 32])[16..])
    }
}

impl fmt::Debug for SpanId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
