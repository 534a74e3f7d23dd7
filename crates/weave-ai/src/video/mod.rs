//! Videos from MiniMax: a job is paid for once, followed until it ends, and saved.

mod download;
mod job;
mod minimax;
mod order;

use std::{
    fmt,
    path::{Path, PathBuf},
};

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weave_agent::{Context, Result};

use self::{
    job::Work,
    order::{Order, Role},
};
use crate::{
    Ai, AiError,
    journal::{label, recorded},
    model::model_call,
    settings::of_minimax,
};

/// Enough for policy to judge its host. A `data:` URL may be megabytes long.
const MAX_SHOWN_URL: usize = 256;

/// An order for a video. Await it for the address of the result, or [`save`](Self::save) it.
///
/// In a durable capability the job is paid for once, and a restart goes on waiting for it.
#[must_use = "nothing is ordered until it is awaited"]
pub struct VideoCall {
    ctx: Context,
    model: Option<String>,
    order: Order,
}

/// A finished video.
#[derive(Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Video {
    /// The `provider/model` that made it.
    pub model: String,
    /// The provider's ID of the job.
    pub job_id: String,
    /// Where anyone can fetch it for a while.
    pub url: String,
    /// Where it was saved, if it was.
    pub path: Option<PathBuf>,
    /// What was charged, in millionths of a dollar.
    pub cost_micros: u64,
}

impl VideoCall {
    pub(crate) fn new(ctx: Context, prompt: String) -> Self {
        Self { ctx, model: None, order: Order { prompt, ..Order::default() } }
    }

    /// Asks this `minimax/MODEL`, in place of the agent's.
    pub fn model(self, model: impl Into<String>) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    /// Its length; six seconds by default.
    pub fn seconds(mut self, seconds: u32) -> Self {
        self.order.seconds = Some(seconds);
        self
    }

    /// Such as `1080p`, in either case.
    pub fn resolution(mut self, resolution: &str) -> Self {
        self.order.resolution = Some(resolution.trim().to_ascii_uppercase());
        self
    }

    /// Such as `16:9`.
    pub fn ratio(mut self, ratio: impl Into<String>) -> Self {
        self.order.ratio = Some(ratio.into());
        self
    }

    /// The URL of the picture that it starts with.
    pub fn first_frame(self, url: impl Into<String>) -> Self {
        self.with(Role::FirstFrame, url)
    }

    /// The URL of the picture that it ends with.
    pub fn last_frame(self, url: impl Into<String>) -> Self {
        self.with(Role::LastFrame, url)
    }

    /// Adds the URL of a picture to go by.
    pub fn reference_image(self, url: impl Into<String>) -> Self {
        self.with(Role::ReferenceImage, url)
    }

    /// Adds the URL of a video to go by.
    pub fn reference_video(self, url: impl Into<String>) -> Self {
        self.with(Role::ReferenceVideo, url)
    }

    /// Adds the URL of a sound to go by.
    pub fn reference_audio(self, url: impl Into<String>) -> Self {
        self.with(Role::ReferenceAudio, url)
    }

    /// Adds another of the provider's members to the request, such as `aigc_watermark`.
    pub fn option(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.order.options.insert(name.into(), value.into());
        self
    }

    /// Waits for the video and streams it to `path`, which appears only once it is whole.
    pub async fn save(self, path: impl AsRef<Path>) -> Result<Video> {
        let (mut work, path) = (self.work().map_err(AiError::raise)?, path.as_ref());
        let video = work.make().await?;
        recorded(&self.ctx, &format!("{} save", work.step), Box::pin(work.save(&video, path)))
            .await?
            .map_err(AiError::raise)?;
        Ok(Video { path: Some(path.into()), ..video })
    }

    fn with(mut self, role: Role, url: impl Into<String>) -> Self {
        self.order.media.push((role, url.into()));
        self
    }

    fn work(&self) -> Result<Work<'_>, AiError> {
        let (ctx, order, ai) = (&self.ctx, &self.order, Ai::of(&self.ctx)?);
        let model = of_minimax(self.model.as_ref().unwrap_or(&ai.video.model))?;
        let provider = ai.provider_of(&model)?;
        let body = order.body(&model.name)?;
        let media = order.media.iter().map(|(_, url)| url.chars().take(MAX_SHOWN_URL).collect::<String>());
        let about = json!({
            "kind": "video",
            "seconds": order.seconds(),
            "resolution": body["resolution"],
            "media": media.collect::<Vec<_>>(),
            "options": order.options,
        });
        let call = model_call(provider, &model, about)?.text(&order.prompt);
        let step = format!("video {}", label(&body.to_string()));
        Ok(Work { ctx, ai, provider, model, order, call, step })
    }
}

impl IntoFuture for VideoCall {
    type Output = Result<Video>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.work().map_err(AiError::raise)?.make().await })
    }
}

impl fmt::Debug for VideoCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VideoCall").field("model", &self.model).finish_non_exhaustive()
    }
}

/// The URL is left out, since it opens the video to whoever has it.
impl fmt::Debug for Video {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Video")
            .field("job_id", &self.job_id)
            .field("path", &self.path)
            .finish_non_exhaustive()
    }
}
