//! Takes a client's SDP offer to the provider, with the key that the client never sees.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use http::{Method, header::LOCATION};
use reqwest::{
    RequestBuilder,
    multipart::{Form, Part},
};
use serde_json::Value;
use weave_agent::Context;

use crate::{AiError, provider::is_plain_name, web::Line};

const MAX_ANSWER_BYTES: usize = 64 << 10;
const HANGUP_TIMEOUT: Duration = Duration::from_secs(10);

/// Ends the call when it is dropped, so that a cancel or a change of policy stops the sound too.
pub(super) struct Hangup(Option<(Line, RequestBuilder)>);

/// Gives the SDP answer.
pub(super) async fn relay(
    line: &Line,
    ctx: &Context,
    offer: &str,
    settings: &Value,
) -> Result<(String, Hangup), AiError> {
    let part = |text: String, kind| Part::text(text).mime_str(kind).map_err(|error| line.broken(error));
    let form = Form::new()
        .part("sdp", part(offer.into(), "application/sdp")?)
        .part("session", part(settings.to_string(), "application/json")?);
    let request = post(line, "realtime/calls").header("openai-safety-identifier", pseudonym(ctx));
    let response = line.send(request.multipart(form)).await?;

    let location = response.headers().get(LOCATION).and_then(|location| location.to_str().ok());
    let id = location.and_then(|location| location.rsplit('/').next()).filter(|id| is_plain_name(id));
    let id = id
        .ok_or_else(|| AiError::bad_output("the provider did not name the call, so it could not be ended"))?;
    let hangup = Hangup(Some((line.clone(), post(line, &format!("realtime/calls/{id}/hangup")))));
    let answer = String::from_utf8(line.read(response, MAX_ANSWER_BYTES).await?.into()).ok();
    let answer = answer.filter(|answer| answer.starts_with("v=0"));
    Ok((
        line.mask.text(&answer.ok_or_else(|| AiError::bad_output("the provider's answer is not SDP"))?),
        hangup,
    ))
}

fn post(line: &Line, path: &str) -> RequestBuilder {
    let mut url = line.base_url.clone();
    url.set_path(&format!("{}{path}", url.path()));
    line.request(Method::POST, url)
}

/// Lets the provider tell one person's sessions from another's, without their IDs.
fn pseudonym(ctx: &Context) -> String {
    hex::encode(&digest(&SHA256, ctx.origin().as_str().as_bytes()).as_ref()[..16])
}

impl Drop for Hangup {
    fn drop(&mut self) {
        let (Some((line, request)), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        runtime.spawn(async move {
            // A call that the client has ended is not found.
            match line.send(request.timeout(HANGUP_TIMEOUT)).await {
                Err(error) if error.status() != Some(404) => {
                    tracing::warn!(%error, "a session was not hung up")
                }
                _ => {}
            }
        });
    }
}
