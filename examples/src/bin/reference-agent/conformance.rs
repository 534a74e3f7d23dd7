//! What the A2A conformance kit expects of an agent. It picks a behaviour by the start of a message's ID.

use std::time::Duration;

use serde_json::json;
use weave::{a2a::Content, prelude::*};

const PREFIX: &str = "tck-";

/// `echo`, which the kit reaches as the default capability.
pub(crate) fn echo() -> Capability {
    Capability::new("echo", |ctx: Context, text: String| async move {
        match ctx.message().message_id.starts_with(PREFIX) {
            true => behave(&ctx, text).await.map(|()| None),
            false => Ok(Some(text)),
        }
    })
    .description("Answers with the same text.")
    // The kit sends a file of an unknown type and expects success.
    .input_modes(["text/plain", "*/*"])
    .output_modes(["text/plain"])
    .as_default()
    .direct_reply(|message| {
        message
            .message_id
            .starts_with("tck-message-response")
            .then(|| Message::agent("Direct message response"))
    })
}

async fn behave(ctx: &Context, text: String) -> Result<()> {
    let mut id = ctx.message().message_id.clone();
    while id.starts_with("tck-input-required") {
        id = ctx.ask("More input, please").await?.message_id;
    }
    let is = |name| id.strip_prefix(PREFIX).is_some_and(|rest| rest.starts_with(name));
    let file = |content| Part::new(content).with_file("output.txt", "text/plain");
    let output = if is("artifact-text") {
        "Generated text content".into()
    } else if is("artifact-file-url") {
        file(Content::Url("https://example.com/output.txt".into()))
    } else if is("artifact-file") || is("stream-artifact-file") {
        file(Content::Raw("tck".into()))
    } else if is("artifact-data") {
        json!({"key": "value", "count": 42}).into()
    } else if is("stream-001") {
        "Stream hello from TCK".into()
    } else if is("stream-003") {
        "Stream task lifecycle".into()
    } else if is("stream-ordering-001") {
        "Ordered output".into()
    } else if is("stream-artifact-text") {
        "Streamed text content".into()
    } else if is("stream-artifact-chunked") {
        ctx.chunk("chunk-1 ", false).await?;
        "chunk-2".into()
    } else if is("reject-task") {
        return Err(Error::failed("rejected"));
    } else if is("complete-task") {
        return ctx.progress("Hello from TCK").await;
    } else if is("delayed-complete") {
        tokio::time::sleep(Duration::from_secs(2)).await;
        return Ok(());
    } else {
        Part::from(text)
    };
    ctx.chunk(output, true).await
}
