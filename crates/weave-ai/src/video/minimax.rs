//! MiniMax's jobs, in both versions of its API.

use std::fmt;

use http::Method;
use reqwest::RequestBuilder;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::{AiError, AiErrorKind, fault::Fault, web::Line};

const MAX_ANSWER_BYTES: usize = 1 << 20;
/// MiniMax asks for a retry after these. Its time-out and its unknown error leave open whether a job started.
const TRY_AGAIN: [u16; 2] = [1024, 1033];

pub(super) struct MiniMax {
    line: Line,
    base_url: Url,
    is_v2: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Progress {
    At(Stage),
    /// With the video's URL.
    Done(String),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    Queued,
    Running,
}

pub(super) fn speaks_v2(model: &str) -> bool {
    model.eq_ignore_ascii_case("MiniMax-H3")
}

impl MiniMax {
    /// The model picks the version, whichever the base URL ends in.
    pub(super) fn new(line: Line, model: &str) -> Result<Self, AiError> {
        let is_v2 = speaks_v2(model);
        let has_version = ["/v1/", "/v2/"].iter().any(|end| line.base_url.path().ends_with(end));
        let version = format!("{}{}/", if has_version { "../" } else { "" }, if is_v2 { "v2" } else { "v1" });
        let base_url = line.base_url.join(&version).map_err(|error| AiError::invalid(error.to_string()))?;
        Ok(Self { line, base_url, is_v2 })
    }

    /// Gives the job's ID.
    pub(super) async fn create(&self, body: &Value) -> Result<String, AiError> {
        let answer = self.ask(self.request(Method::POST, "video_generation", None).json(body)).await?;
        identifier(&answer["task_id"]).ok_or_else(|| lacking("a job ID"))
    }

    pub(super) async fn poll(&self, job: &str) -> Result<Progress, AiError> {
        let task = match self.is_v2 {
            true => self.get(&format!("query/video_generation/{job}"), None).await?["task"].clone(),
            false => self.get("query/video_generation", Some(("task_id", job))).await?,
        };
        match status(&task).as_str() {
            "" => Err(lacking("a status")),
            "preparing" | "queueing" | "queued" => Ok(Progress::At(Stage::Queued)),
            "success" | "succeeded" => self.url_of(&task).await.map(Progress::Done),
            ended @ ("fail" | "failed" | "cancelled" | "expired") => {
                let reasons =
                    [&task["error"]["message"], &task["error_message"], &task["base_resp"]["status_msg"]];
                let reason = reasons.into_iter().filter_map(Value::as_str).find(|reason| !reason.is_empty());
                let error =
                    AiError::new(AiErrorKind::Failed, format!("the video job {job} ended as `{ended}`"));
                Err(self.line.quoting(error, reason.unwrap_or_default()))
            }
            _ => Ok(Progress::At(Stage::Running)),
        }
    }

    async fn url_of(&self, task: &Value) -> Result<String, AiError> {
        let url = match self.is_v2 {
            true => task["content"]["url"].clone(),
            false => {
                let file = identifier(&task["file_id"]).ok_or_else(|| lacking("a file ID"))?;
                self.get("files/retrieve", Some(("file_id", &file))).await?["file"]["download_url"].clone()
            }
        };
        url.as_str().filter(|url| !url.is_empty()).map(Into::into).ok_or_else(|| lacking("the video's URL"))
    }

    async fn get(&self, path: &str, query: Option<(&str, &str)>) -> Result<Value, AiError> {
        self.ask(self.request(Method::GET, path, query)).await
    }

    fn request(&self, method: Method, path: &str, query: Option<(&str, &str)>) -> RequestBuilder {
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}{path}", url.path()));
        if let Some((name, value)) = query {
            url.query_pairs_mut().append_pair(name, value);
        }
        self.line.request(method, url)
    }

    /// Version 1 reports errors inside HTTP 200.
    async fn ask(&self, request: RequestBuilder) -> Result<Value, AiError> {
        let body = self.line.read(self.line.send(request).await?, MAX_ANSWER_BYTES).await?;
        let answer: Value = serde_json::from_slice(&body).map_err(|_| lacking("JSON"))?;
        // A job that failed has a code too, and is no failure of the request.
        let Some(fault) = Fault::of(&answer).filter(|_| !status(&answer).starts_with("fail")) else {
            return Ok(answer);
        };
        let code = fault.number().unwrap_or_default();
        if TRY_AGAIN.contains(&code) && identifier(&answer["task_id"]).is_none() {
            let error =
                AiError::new(AiErrorKind::Unavailable, format!("`minimax` started nothing (code {code})"));
            return Err(self.line.quoting(error, fault.words));
        }
        let refused =
            AiError::new(AiErrorKind::Refused, format!("`minimax` refused the request (code {code})"));
        Err(self.line.reported(&fault, refused.answered(200, None)))
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Queued => "queued",
            Self::Running => "being made",
        })
    }
}

fn status(task: &Value) -> String {
    task["status"].as_str().unwrap_or_default().to_ascii_lowercase()
}

/// MiniMax writes one as text here and as a number there. It goes into paths and messages, so it must be plain.
fn identifier(value: &Value) -> Option<String> {
    let text = value.as_u64().map(|number| number.to_string()).or_else(|| value.as_str().map(Into::into))?;
    crate::provider::is_plain_name(&text).then_some(text)
}

fn lacking(what: &str) -> AiError {
    AiError::bad_output(format!("the answer of `minimax` lacks {what}"))
}
