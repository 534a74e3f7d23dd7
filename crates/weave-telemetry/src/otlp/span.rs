//! A span that is over, with every text in it bounded.

use std::{
    fmt::Display,
    time::{Duration, SystemTime},
};

use opentelemetry::{
    InstrumentationScope, KeyValue,
    trace::{self, SpanContext, SpanId, Status, TraceFlags, TraceId, TraceState},
};
use opentelemetry_sdk::trace::SpanData;

const MAX_NAME_CHARACTERS: usize = 96;
const MAX_VALUE_CHARACTERS: usize = 256;

/// A span's part in a call between services.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum SpanKind {
    /// It serves one.
    Server,
    /// It makes one.
    Client,
    /// None.
    Internal,
}

/// A span to export.
#[derive(Debug, Clone)]
#[must_use]
pub struct FinishedSpan(pub(super) Box<SpanData>);

impl FinishedSpan {
    /// The name is cut at 96 characters, and `_` replaces all but ASCII letters, digits, `.`, `-` and `/`.
    pub fn new(name: &str, kind: SpanKind, trace_id: [u8; 16], span_id: [u8; 8]) -> Self {
        let plain = |c: char| if c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '/') { c } else { '_' };
        let (trace_id, span_id) = (TraceId::from_bytes(trace_id), SpanId::from_bytes(span_id));
        let now = SystemTime::now();
        Self(Box::new(SpanData {
            span_context: SpanContext::new(trace_id, span_id, TraceFlags::SAMPLED, false, TraceState::NONE),
            parent_span_id: SpanId::INVALID,
            parent_span_is_remote: false,
            span_kind: match kind {
                SpanKind::Server => trace::SpanKind::Server,
                SpanKind::Client => trace::SpanKind::Client,
                SpanKind::Internal => trace::SpanKind::Internal,
            },
            name: name.chars().take(MAX_NAME_CHARACTERS).map(plain).collect::<String>().into(),
            start_time: now,
            end_time: now,
            attributes: Vec::new(),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: InstrumentationScope::builder("weave")
                .with_version(env!("CARGO_PKG_VERSION"))
                .build(),
        }))
    }

    /// The span that led to it, if any did.
    pub fn parent(mut self, span_id: Option<[u8; 8]>) -> Self {
        self.0.parent_span_id = span_id.map_or(SpanId::INVALID, SpanId::from_bytes);
        self.0.parent_span_is_remote = span_id.is_some() && self.0.span_kind == trace::SpanKind::Server;
        self
    }

    /// When it began, and how long it took.
    pub fn timed(mut self, started: SystemTime, duration: Duration) -> Self {
        (self.0.start_time, self.0.end_time) = (started, started.checked_add(duration).unwrap_or(started));
        self
    }

    /// The value is cut at 256 characters, and U+FFFD replaces control characters.
    pub fn attribute(mut self, key: &'static str, value: impl Display) -> Self {
        self.0.attributes.push(KeyValue::new(key, inert(value)));
        self
    }

    /// The same, if there is a value.
    pub fn optional(self, key: &'static str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |span, value| span.attribute(key, value))
    }

    /// Marks it as an error, if there is one.
    pub fn failure(mut self, why: Option<impl Display>) -> Self {
        self.0.status = why.map_or(Status::Unset, |why| Status::error(inert(why)));
        self
    }
}

fn inert(value: impl Display) -> String {
    let shown = |c: char| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c };
    value.to_string().chars().take(MAX_VALUE_CHARACTERS).map(shown).collect()
}
