//! The lines of a stream as they pass. Only those at its two ends are parsed, since they say how it went.

use std::collections::VecDeque;

use bytes::Bytes;
use memchr::memmem;
use serde_json::Value;

use super::endpoint::Format;
use crate::{model::Ending, web::Line};

/// Providers send up to three events after the one with the reason for stopping.
const LAST_EVENTS: usize = 6;
const DONE: &[u8] = b"[DONE]";

pub(super) struct Events {
    first: Option<Bytes>,
    last: VecDeque<Bytes>,
    /// Clients that have not asked for usage read `choices[0]` of every event, and the one with usage has none.
    hides_usage: bool,
    /// What comes before the JSON in a line that has some.
    prefix: &'static [u8],
}

impl Events {
    pub(super) fn new(format: Format, hides_usage: bool) -> Self {
        let prefix: &[u8] = if format == Format::Ollama { b"" } else { b"data:" };
        Self { first: None, last: VecDeque::with_capacity(LAST_EVENTS), hides_usage, prefix }
    }

    /// Takes whole lines, and gives what the client is to have of them.
    pub(super) fn pass(&mut self, lines: Bytes) -> Bytes {
        let (mut start, mut hidden) = (0, None);
        for end in memchr::memchr_iter(b'\n', &lines).chain([lines.len()]) {
            let range = std::mem::replace(&mut start, end + 1).min(end)..end;
            let data = lines[range.clone()].strip_prefix(self.prefix).map(<[u8]>::trim_ascii);
            let Some(data) = data.filter(|data| !data.is_empty()) else { continue };
            if self.hides_usage && is_only_usage(data) {
                hidden = Some(range);
            }
            self.keep(lines.slice_ref(data));
        }
        hidden.map_or(lines.clone(), |it| [&lines[..it.start], &lines[it.end..]].concat().into())
    }

    /// After this event OpenAI's client reads no more.
    pub(super) fn is_done(&self) -> bool {
        self.last.back().is_some_and(|data| data == DONE)
    }

    pub(super) fn ending(&self, line: &Line) -> Ending {
        let mut ending = Ending::default();
        let events = self.first.iter().chain(&self.last).filter_map(|data| serde_json::from_slice(data).ok());
        events.for_each(|event| ending.note(&event, line));
        ending.is_stated |= self.is_done();
        ending
    }

    fn keep(&mut self, data: Bytes) {
        if self.first.is_none() && data != DONE {
            // A copy, or the connection's whole buffer would stay for as long as the stream does.
            self.first = Some(Bytes::copy_from_slice(&data));
            return;
        }
        if self.last.len() == LAST_EVENTS {
            self.last.pop_front();
        }
        self.last.push_back(data);
    }
}

fn is_only_usage(data: &[u8]) -> bool {
    let has_no_choice = |event: Value| event["usage"].is_object() && event["choices"][0].is_null();
    memmem::find(data, b"\"prompt_tokens\"").is_some()
        && serde_json::from_slice(data).is_ok_and(has_no_choice)
}
