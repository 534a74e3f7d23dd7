//! A record as a line that keeps the limit.

use std::{fmt::Write, mem};

use serde::Serialize;
use serde_json::Value;

use super::{
    LogFormat, LogRecord,
    record::{Inert, steers},
};

/// Gives a record whose JSON and a line break fit in `limit` bytes, and that JSON.
pub(super) fn fit(mut record: LogRecord, limit: usize) -> (LogRecord, String) {
    let whole = json(&record);
    if whole.len() < limit {
        return (record, whole);
    }
    record.truncated = true;
    let mut message = mem::take(&mut record.message);
    // The rest gives way until the message has a quarter of the line, or all that it needs.
    let room = limit - message.chars().map(width).sum::<usize>().min(limit / 4);
    while json(&record).len() >= room && shrink(&mut record) {}

    let mut left = limit.saturating_sub(json(&record).len() + 1);
    let too_much = message
        .char_indices()
        .find(|(_, character)| left.checked_sub(width(*character)).map(|rest| left = rest).is_none());
    message.truncate(too_much.map_or(message.len(), |(at, _)| at));
    record.message = message;
    let line = json(&record);
    (record, line)
}

/// The line for the output, with its line break.
pub(super) fn formatted(record: &LogRecord, json: String, format: LogFormat) -> String {
    match format {
        LogFormat::Json => json + "\n",
        LogFormat::Text => format!("{record}\n"),
    }
}

/// What stands for a value that there is no room for.
pub(super) fn size_marker(bytes: usize) -> Value {
    format!("[{bytes} bytes]").into()
}

/// Gives up the least useful thing that is left. False if nothing is.
fn shrink(record: &mut LogRecord) -> bool {
    let biggest = record.fields.iter().map(|(key, value)| (json(value).len(), key.clone())).max();
    if let Some((size, key)) = biggest {
        let marker = size_marker(record.fields[&key].as_str().map_or(size, str::len));
        // No marker is this long, so none is swapped for another.
        if size > 32 {
            record.fields.insert(key, marker);
        } else {
            record.fields.remove(&key);
        }
        return true;
    }
    !mem::take(&mut record.target).is_empty()
        || [&mut record.span_id, &mut record.agent, &mut record.trace_id, &mut record.task_id]
            .into_iter()
            .any(|tie| tie.take().is_some())
}

fn json(value: &impl Serialize) -> String {
    // Neither step can fail: the keys are strings, and the line is in memory.
    let plain = serde_json::to_string(value).unwrap_or_default();
    if !plain.contains(steers) {
        return plain;
    }
    // JSON lets some that steer stand in strings, such as CSI. Compact JSON has none anywhere else.
    let mut inert = Inert(String::with_capacity(plain.len()));
    inert.write_str(&plain).ok();
    inert.0
}

/// The bytes that a character takes in [`json`].
fn width(character: char) -> usize {
    match character {
        '"' | '\\' | '\n' | '\r' | '\t' | '\u{8}' | '\u{c}' => 2,
        _ if steers(character) => 6,
        _ => character.len_utf8(),
    }
}
