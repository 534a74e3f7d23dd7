//! From `tracing`'s events and spans to records.

use std::fmt::{self, Write};

use serde_json::Value;
use tracing::{
    Event, Level, Metadata, Subscriber,
    field::{Field, Visit},
    span,
};
use tracing_subscriber::{Layer, filter::filter_fn, layer::Context, registry::LookupSpan};

use super::{
    LogLevel, LogRecord, Logs,
    line::size_marker,
    record::{OWN_KEYS, TIES},
};

/// Turns off what a log at `least` has no use for, so that it costs nothing.
pub(super) fn filter<S: Subscriber>(least: LogLevel) -> impl Layer<S> {
    let most_verbose = if least == LogLevel::Debug { Level::DEBUG } else { Level::INFO };
    // The runtime's spans stay on at every level: an error needs its task as much as a note does.
    filter_fn(move |about| {
        level(about, least).is_some()
            || about.is_span() && is_the_runtimes(about) && *about.level() <= Level::INFO
    })
    .with_max_level_hint(most_verbose)
}

pub(super) struct Capture(pub(super) Logs);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Capture {
    fn on_new_span(&self, attributes: &span::Attributes<'_>, id: &span::Id, context: Context<'_, S>) {
        let mut fields = self.no_fields();
        fields.values.reserve_exact(attributes.fields().len());
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().replace(fields);
        }
    }

    fn on_record(&self, id: &span::Id, values: &span::Record<'_>, context: Context<'_, S>) {
        // Formatted before the span is locked, since a value's `Debug` may log.
        let mut late = self.no_fields();
        values.record(&mut late);
        let Some(span) = context.span(id) else { return };
        if let Some(fields) = span.extensions_mut().get_mut::<Fields>() {
            fields.values.retain(|(name, _)| late.values.iter().all(|(again, _)| again != name));
            fields.values.extend(late.values);
            fields.is_cut |= late.is_cut;
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let Some(level) = level(event.metadata(), self.0.0.settings.level) else { return };
        let mut record = LogRecord::now(level, event.metadata().target());
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            if let Some(fields) = span.extensions().get::<Fields>() {
                add_span(&mut record, fields, is_the_runtimes(span.metadata()));
            }
        }
        let mut fields = self.no_fields();
        event.record(&mut fields);
        add_event(&mut record, fields);
        self.0.publish(record);
    }
}

impl Capture {
    fn no_fields(&self) -> Fields {
        Fields { values: Vec::new(), is_cut: false, limit: self.0.0.settings.max_line_bytes }
    }
}

/// The level of what is to be logged, if it is.
fn level(about: &Metadata<'_>, least: LogLevel) -> Option<LogLevel> {
    let level = match *about.level() {
        Level::ERROR => LogLevel::Error,
        Level::WARN => LogLevel::Warn,
        Level::INFO => LogLevel::Info,
        // h2 logs every frame, which would bury the rest.
        Level::DEBUG if about.target().split("::").next() != Some("h2") => LogLevel::Debug,
        _ => return None,
    };
    (level >= least).then_some(level)
}

/// Only these spans say whose a record is. A capability's own `agent` field may well hold what a caller sent.
fn is_the_runtimes(about: &Metadata<'_>) -> bool {
    matches!(about.target().split("::").next(), Some("weave_agent" | "weave_tasks"))
}

fn add_span(record: &mut LogRecord, fields: &Fields, ties: bool) {
    record.truncated |= fields.is_cut;
    for (name, value) in &fields.values {
        match TIES.iter().position(|tie| ties && tie == name) {
            Some(tie) => *record.ties()[tie] = Some(text(value.clone())),
            None => add_field(record, name, value.clone()),
        }
    }
}

fn add_event(record: &mut LogRecord, fields: Fields) {
    record.truncated |= fields.is_cut;
    for (name, value) in fields.values {
        match name {
            "message" => record.message = text(value),
            // These come with a record of the `log` crate.
            "log.target" => record.target = text(value),
            "log.module_path" | "log.file" | "log.line" => {}
            "task_id" if record.task_id.is_none() => record.task_id = Some(text(value)),
            _ => add_field(record, name, value),
        }
    }
}

fn add_field(record: &mut LogRecord, name: &str, value: Value) {
    let tie = TIES.iter().position(|tie| *tie == name);
    if tie.is_some_and(|tie| record.ties()[tie].as_deref().is_some_and(|own| value == own)) {
        return;
    }
    let is_taken = tie.is_some() || OWN_KEYS.contains(&name);
    record.fields.insert(if is_taken { format!("field.{name}") } else { name.to_owned() }, value);
}

fn text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// The values of an event or a span, none longer than a line.
struct Fields {
    values: Vec<(&'static str, Value)>,
    is_cut: bool,
    limit: usize,
}

impl Fields {
    fn add(&mut self, field: &Field, value: impl Into<Value>) {
        self.values.push((field.name().trim_start_matches("r#"), value.into()));
    }

    fn add_text(&mut self, field: &Field, text: fmt::Arguments<'_>) {
        let mut start = Start { text: String::new(), offered: 0, limit: self.limit };
        // A value that fails to format has still said something.
        start.write_fmt(text).ok();
        let is_cut = start.offered > self.limit;
        self.is_cut |= is_cut;
        match is_cut && field.name() != "message" {
            true => self.add(field, size_marker(start.offered)),
            false => self.add(field, start.text),
        }
    }
}

impl Visit for Fields {
    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        if value.is_finite() { self.add(field, value) } else { self.add(field, value.to_string()) }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match value.len() <= self.limit {
            true => self.add(field, value),
            false => self.add_text(field, format_args!("{value}")),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.add_text(field, format_args!("{value:?}"));
    }
}

/// Keeps the first `limit` bytes of a text, and counts them all.
struct Start {
    text: String,
    offered: usize,
    limit: usize,
}

impl Write for Start {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let room = self.limit.saturating_sub(self.offered);
        self.text.push_str(&piece[..piece.floor_char_boundary(room)]);
        self.offered = self.offered.saturating_add(piece.len());
        Ok(())
    }
}
