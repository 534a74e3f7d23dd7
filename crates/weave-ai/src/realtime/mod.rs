//! Spoken sessions. Sound flows between the client and the provider; the key and the tools stay with the agent.

mod calls;
mod offer;

use std::{convert::Infallible, time::Duration};

use futures::future::BoxFuture;
use serde_json::{Value, json};
use weave_agent::{Context, Result};

use crate::{
    Ai, AiError, AiErrorKind, Session,
    journal::at_most_once,
    model::{Tab, model_call},
    provider::ModelName,
    tools::Catalogue,
    web::{retrying, within},
};

const MAX_OFFER_BYTES: usize = 64 << 10;
/// The agent does not see the sound, so it charges for time: this much at once, in advance.
const CHARGED_SECONDS: u32 = 60;

impl Session {
    /// A connection does not outlast the process, so a replay does not open another.
    pub(crate) fn hold(self, ctx: Context, offer: String) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let lost =
                || Err(AiError::new(AiErrorKind::Interrupted, "the agent restarted during the session"));
            let ended = at_most_once(&ctx, "realtime", Box::pin(self.run(&ctx, &offer))).await?;
            ended.unwrap_or_else(lost).map_err(AiError::raise)
        })
    }

    async fn run(&self, ctx: &Context, offer: &str) -> Result<(), AiError> {
        let failed = |error| AiError::new(AiErrorKind::Failed, "the session broke off").with_detail(error);
        if !offer.starts_with("v=0") || offer.len() > MAX_OFFER_BYTES {
            return Err(AiError::invalid("the input must be an SDP offer, of 64 KiB at most"));
        }
        let ai = Ai::of(ctx)?;
        let model = self.check(ai)?;
        let provider = ai.provider_of(&model)?;
        let catalogue = match &self.tools {
            Some(tools) => Catalogue::gather(ctx, ai, tools, "realtime").await.map_err(failed)?,
            None => Catalogue(Vec::new()),
        };
        let names: Vec<_> = catalogue.0.iter().map(|tool| &tool.offer.name).collect();
        let call = model_call(provider, &model, json!({"kind": "realtime", "tools": names}))?;
        let talking = async {
            let (line, settings) = (provider.line().await?, self.settings(&model, &catalogue));
            let price = ai.prices.get(&model).and_then(|price| price.micros_of_seconds(CHARGED_SECONDS));
            let mut tab = Tab::new(ctx, ai, 0, ai.max_cost_cents);
            let first = tab.set_aside(&model, price).await?;
            let opening =
                || within(ai.timeout, "opening the session", offer::relay(&line, ctx, offer, &settings));
            let opened = retrying(ai.retries, opening).await;
            if opened.as_ref().is_err_and(AiError::cost_nothing) {
                tab.charge(first, 0).await;
            }
            let (answer, _hangs_up) = opened?;
            let tools = self.tools.clone().unwrap_or_default();
            tokio::select! {
                ended = Box::pin(calls::serve(ctx, ai, &tools, &catalogue, answer)) => ended.map_err(failed),
                Err(error) = keep_paying(tab, &model, price) => Err(error),
                () = tokio::time::sleep(self.max_duration) => ctx.progress("the session's time is up").await.map_err(failed),
            }
        };
        ctx.guarded(&call, Box::pin(talking))
            .await
            .map_err(|refusal| AiError::of_guard(&format!("the call to {model}"), refusal))?
    }

    fn settings(&self, model: &ModelName, catalogue: &Catalogue) -> Value {
        let tools = catalogue.specs().into_iter().map(|tool| {
            json!({"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.schema})
        });
        let mut settings = json!({
            "type": "realtime",
            "model": model.name,
            "output_modalities": [if self.is_spoken { "audio" } else { "text" }],
            "audio": {"input": {"turn_detection": self.turn_detection}, "output": {"voice": self.voice}},
            "tools": tools.collect::<Vec<_>>(),
            "tool_choice": "auto",
        });
        if !self.instructions.is_empty() {
            settings["instructions"] = self.instructions.as_str().into();
        }
        settings
    }
}

async fn keep_paying(mut tab: Tab, model: &ModelName, price: Option<u64>) -> Result<Infallible, AiError> {
    loop {
        tokio::time::sleep(Duration::from_secs(CHARGED_SECONDS.into())).await;
        tab.set_aside(model, price).await?;
    }
}
