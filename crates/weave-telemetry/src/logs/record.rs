use std::{
    fmt::{self, Write},
    str::FromStr,
    time::SystemTime,
};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Map, Value};

/// The keys that tie a record to its work, in the order of [`LogRecord::ties`].
pub(super) const TIES: [&str; 4] = ["agent", "task_id", "trace_id", "span_id"];
/// The record's other keys.
pub(super) const OWN_KEYS: [&str; 5] = ["timestamp", "level", "target", "message", "truncated"];

/// One thing that was logged. It serializes as the object of a JSON line, and displays as a text line.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogRecord {
    /// When.
    #[serde(serialize_with = "write_time", deserialize_with = "read_time")]
    pub timestamp: SystemTime,
    /// How much it matters.
    pub level: LogLevel,
    /// The module that logged it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub target: String,
    /// What happened.
    pub message: String,
    /// The SPIFFE ID of the agent that was at work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The task that it was at work on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task_id: Option<String>,
    /// The W3C trace, in hex.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    /// The span within that trace, in hex.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub span_id: Option<String>,
    /// The fields of the event and of the spans around it. One named as a key above has `field.` before its name.
    #[serde(flatten)]
    pub fields: Map<String, Value>,
    /// Whether something was cut or left out to keep the line limit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
}

/// How much a record matters, least first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum LogLevel {
    /// Detail for finding a fault.
    Debug,
    /// The ordinary course of things.
    Info,
    /// Something is amiss, and work goes on.
    Warn,
    /// Something failed.
    Error,
}

/// A word that names no [`LogLevel`].
#[derive(Debug, thiserror::Error)]
#[error("expected debug, info, warning, error or critical")]
#[non_exhaustive]
pub struct UnknownLogLevel;

impl LogRecord {
    pub(super) fn now(level: LogLevel, target: &str) -> Self {
        Self {
            timestamp: SystemTime::now(),
            level,
            target: target.to_owned(),
            message: String::new(),
            agent: None,
            task_id: None,
            trace_id: None,
            span_id: None,
            fields: Map::new(),
            truncated: false,
        }
    }

    pub(super) fn ties(&mut self) -> [&mut Option<String>; 4] {
        [&mut self.agent, &mut self.task_id, &mut self.trace_id, &mut self.span_id]
    }
}

/// One line, with nothing that steers a terminal, and no longer than the JSON. The ties come before the message,
/// so that no message can pass for them.
impl fmt::Display for LogRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = Inert(f);
        write!(line, "{:.6} {:5} {}", time(self.timestamp), self.level.as_str(), self.target)?;
        for (key, tie) in TIES.iter().zip([&self.agent, &self.task_id, &self.trace_id, &self.span_id]) {
            tie.iter().try_for_each(|tie| write!(line, " {key}={tie}"))?;
        }
        write!(line, ": {}", self.message)?;
        self.fields.iter().try_for_each(|(key, value)| write!(line, " {key}={value}"))?;
        line.write_str(if self.truncated { " truncated=true" } else { "" })
    }
}

impl LogLevel {
    /// As a line has it: `DEBUG`, `INFO`, `WARN` or `ERROR`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Debug => "DEBUG",
            Self::Info => "INFO",
            Self::Warn => "WARN",
            Self::Error => "ERROR",
        }
    }
}

/// Takes any case, `warning` for `warn`, and `critical` for `error`.
impl FromStr for LogLevel {
    type Err = UnknownLogLevel;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        match word.to_ascii_lowercase().as_str() {
            "debug" => Ok(Self::Debug),
            "info" => Ok(Self::Info),
            "warn" | "warning" => Ok(Self::Warn),
            "error" | "critical" => Ok(Self::Error),
            _ => Err(UnknownLogLevel),
        }
    }
}

impl Serialize for LogLevel {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for LogLevel {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// Whether a character could end a line, command a terminal or reorder what a reader sees.
pub(super) fn steers(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Writes the characters that [steer](steers) as JSON escapes them.
pub(super) struct Inert<W>(pub(super) W);

impl<W: Write> Write for Inert<W> {
    fn write_str(&mut self, mut text: &str) -> fmt::Result {
        while let Some((at, character)) = text.char_indices().find(|(_, character)| steers(*character)) {
            self.0.write_str(&text[..at])?;
            match character {
                '\n' => self.0.write_str("\\n"),
                '\r' => self.0.write_str("\\r"),
                '\t' => self.0.write_str("\\t"),
                '\u{8}' => self.0.write_str("\\b"),
                '\u{c}' => self.0.write_str("\\f"),
                _ => write!(self.0, "\\u{:04x}", u32::from(character)),
            }?;
            text = &text[at + character.len_utf8()..];
        }
        self.0.write_str(text)
    }
}

fn time(time: SystemTime) -> Timestamp {
    Timestamp::try_from(time).unwrap_or(Timestamp::UNIX_EPOCH)
}

fn write_time<S: Serializer>(at: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{:.6}", time(*at)))
}

fn read_time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
    Timestamp::deserialize(deserializer).map(SystemTime::from)
}
