//! The words of a request, in any provider's format. They are the client's claim, and may be of any shape.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::members::Members;
use crate::model::estimated_tokens;

/// Where the formats have their turns, or a bare prompt.
const PROMPTS: [&str; 4] = ["messages", "contents", "input", "prompt"];
/// No word is this long, so such a run of bytes is a file in base64.
const SHORTEST_FILE_BYTES: usize = 8 << 10;

#[derive(Deserialize)]
struct Turn<'a> {
    #[serde(borrow)]
    role: Option<Text<'a>>,
    #[serde(borrow, alias = "parts")]
    content: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Part<'a> {
    #[serde(borrow)]
    text: Option<Text<'a>>,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// The last thing that the user said, or nothing.
pub(super) fn question<'a>(request: &'a Members<'_>) -> Cow<'a, str> {
    let Some(prompt) = PROMPTS.iter().find_map(|name| request.raw(name)) else { return "".into() };
    if prompt.get().starts_with('"') {
        return text_of(prompt).unwrap_or_default();
    }
    let turns = Vec::<Turn<'_>>::deserialize(prompt).unwrap_or_default();
    let of_user = turns.iter().rev().filter(|turn| turn.role.as_ref().is_none_or(|role| role.0 == "user"));
    of_user.filter_map(|turn| text_of(turn.content?)).find(|text| !text.is_empty()).unwrap_or_default()
}

fn text_of(content: &RawValue) -> Option<Cow<'_, str>> {
    if content.get().starts_with('"') {
        return Text::deserialize(content).ok().map(|text| text.0);
    }
    let parts = Vec::<Part<'_>>::deserialize(content).ok()?;
    Some(Vec::from_iter(parts.into_iter().filter_map(|part| Some(part.text?.0))).join("\n").into())
}

/// A file costs far fewer tokens than its bytes would as text.
pub(super) fn tokens_in(body: &[u8]) -> u64 {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte);
    let files =
        body.split(|byte| !is_base64(byte)).map(<[u8]>::len).filter(|run| *run >= SHORTEST_FILE_BYTES);
    let (count, bytes) = files.fold((0, 0), |(count, bytes), run| (count + 1, bytes + run));
    estimated_tokens(body.len() - bytes, count)
}
