//! One job at the provider: ordered once, followed, and saved.

use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weave_agent::{Context, NonAgentCall, Result};

use super::{
    Video, download,
    minimax::{MiniMax, Progress},
    order::Order,
};
use crate::{
    Ai, AiError, AiErrorKind, Provider,
    demands::{Approved, Next},
    journal::{at_most_once, recorded},
    model::Tab,
    provider::ModelName,
    web::{retrying, retrying_if, within},
};

/// A job that the provider took.
#[derive(Serialize, Deserialize)]
struct Job {
    id: String,
    began: Timestamp,
    cost_micros: u64,
}

pub(super) struct Work<'a> {
    pub(super) ctx: &'a Context,
    pub(super) ai: &'a Ai,
    pub(super) provider: &'a Provider,
    pub(super) model: ModelName,
    pub(super) order: &'a Order,
    pub(super) call: NonAgentCall,
    /// Starts the names of its steps.
    pub(super) step: String,
}

impl Work<'_> {
    pub(super) async fn make(&mut self) -> Result<Video> {
        let lost = || {
            AiError::new(
                AiErrorKind::Interrupted,
                "the agent restarted while a video was ordered; it is not ordered again",
            )
        };
        let mut approved = Approved::default();
        let job = loop {
            // What is approved of the order holds for following the job and for the download too.
            self.call = self.call.clone().after_approval(&approved.0);
            let tried = at_most_once(self.ctx, &self.step, Box::pin(self.order())).await?;
            if let Next::Done(job) =
                approved.after(self.ctx, &self.step, tried.unwrap_or_else(|| Err(lost()))).await?
            {
                break job.map_err(AiError::raise)?;
            }
        };
        let url = self.follow(&job).await?;
        Ok(Video {
            model: self.model.to_string(),
            job_id: job.id,
            url,
            path: None,
            cost_micros: job.cost_micros,
        })
    }

    async fn order(&self) -> Result<Job, AiError> {
        let mut tab = Tab::new(self.ctx, self.ai, 0, self.ai.max_cost_cents);
        let body = self.order.body(&self.model.name)?;
        let at_resolution = body["resolution"].as_str().map(|resolution| ModelName {
            name: format!("{}:{resolution}", self.model.name),
            ..self.model.clone()
        });
        let price = at_resolution.iter().chain([&self.model]).find_map(|model| self.ai.prices.get(model));
        let price = price.and_then(|price| price.micros_of_seconds(self.order.seconds()));
        self.guarded(async {
            let api = self.api().await?;
            let hold = tab.set_aside(&self.model, price).await?;
            let id = retrying_if(started_nothing, self.ai.retries, || {
                within(self.ai.timeout, "ordering the video", api.create(&body))
            })
            .await;
            if id.as_ref().is_err_and(AiError::cost_nothing) {
                tab.charge(hold, 0).await;
            }
            Ok(Job { id: id?, began: Timestamp::now(), cost_micros: price.unwrap_or(0) })
        })
        .await
    }

    /// The job is paid for, so only an answer that will not change ends the wait early.
    async fn follow(&self, job: &Job) -> Result<String> {
        let (settings, mut shown) = (&self.ai.video, None);
        let mut pause = settings.poll_interval;
        loop {
            self.ctx.sleep(pause).await?;
            let looking = async {
                let is_late = Timestamp::now().duration_since(job.began).unsigned_abs() >= settings.timeout;
                (self.poll(&job.id).await, is_late)
            };
            let (seen, is_late) =
                recorded(self.ctx, &format!("{} poll", self.step), Box::pin(looking)).await?;
            pause = settings.poll_interval;
            let late =
                AiError::new(AiErrorKind::TimedOut, format!("the video job {} was not done in time", job.id));
            match seen {
                Ok(Progress::Done(url)) => return Ok(url),
                Ok(_) if is_late => return Err(late.raise()),
                Ok(Progress::At(stage)) if shown != Some(stage) => {
                    self.ctx.progress(format!("the video is {stage}")).await?;
                    shown = Some(stage);
                }
                Ok(Progress::At(_)) => {}
                Err(error) if !may_pass(&error) => return Err(error.raise()),
                Err(error) if is_late => return Err(late.with_detail(error).raise()),
                Err(error) => {
                    pause = pause.max(error.retry_after().unwrap_or_default().min(settings.timeout))
                }
            }
        }
    }

    async fn poll(&self, job: &str) -> Result<Progress, AiError> {
        let polling = async { self.api().await?.poll(job).await };
        let seen = self.guarded(within(self.ai.timeout, "asking about the video", polling)).await;
        seen.inspect_err(|error| tracing::warn!(job, %error, "a video job could not be followed"))
    }

    pub(super) async fn save(&self, video: &Video, path: &Path) -> Result<(), AiError> {
        let settings = &self.ai.video;
        let saving =
            retrying(self.ai.retries, || download::save(self.provider, video, path, settings.max_bytes));
        self.guarded(within(settings.timeout, "the video's download", saving)).await
    }

    async fn api(&self) -> Result<MiniMax, AiError> {
        MiniMax::new(self.provider.line().await?, &self.model.name)
    }

    async fn guarded<T>(&self, work: impl Future<Output = Result<T, AiError>>) -> Result<T, AiError> {
        let refused = |refusal| AiError::of_guard(&format!("the call to {}", self.model), refusal);
        self.ctx.guarded(&self.call, work).await.map_err(refused)?
    }
}

/// A server that failed, or its gateway, may have started the job all the same.
fn started_nothing(error: &AiError) -> bool {
    error.kind() == AiErrorKind::RateLimited || (error.is_transient() && error.status().is_none())
}

fn may_pass(error: &AiError) -> bool {
    !matches!(error.kind(), AiErrorKind::Failed | AiErrorKind::Refused)
}
