use std::{panic::AssertUnwindSafe, time::Duration};

use async_trait::async_trait;
use futures::FutureExt;
use serde_json::Value;

use crate::{Changes, Finding, Mode, PolicyInput, Verdict};

pub(crate) const DEFAULT_RECHECK_INTERVAL: Duration = Duration::from_secs(5);

/// A source of policy decisions.
#[async_trait]
pub trait Authorizer: std::any::Any + Send + Sync {
    /// Judges one operation. It must not block the thread.
    async fn decide(&self, input: &PolicyInput) -> Verdict;

    /// When open streams should ask again. By default, every five seconds.
    fn changes(&self) -> Changes {
        Changes::every(DEFAULT_RECHECK_INTERVAL)
    }

    /// Whether decisions can be had and follow the policy as configured; if not, why.
    async fn health(&self) -> Result<(), String> {
        Ok(())
    }

    /// How long an enforcer waits for an answer before it counts as failed. By default, ten seconds.
    fn patience(&self) -> Duration {
        Duration::from_secs(10)
    }

    /// The version of the policy in force, as its verdicts name it. By default it has none.
    fn current_revision(&self) -> Option<String> {
        None
    }

    /// Judges any document as the input, to test a policy. By default this fails.
    async fn decide_document(&self, _input: &Value) -> Verdict {
        Verdict::failed("this provider judges only calls, not bare inputs")
    }

    /// Judges a call of the past, though the parts `unknown` of its input, such as `input.arguments`, are
    /// lost. The error lists what the outcome may depend on: by default, all of them.
    async fn decide_without(&self, input: &PolicyInput, unknown: &[&str]) -> Result<Verdict, Vec<String>> {
        match unknown {
            [] => Ok(self.decide(input).await),
            _ => Err(unknown.iter().map(|&path| path.to_owned()).collect()),
        }
    }

    /// Whether `input`, which was refused, might be allowed with other `arguments`. By default it would not.
    ///
    /// It chooses what is listed, and lets nothing pass.
    async fn might_allow_other_arguments(&self, _input: &PolicyInput) -> bool {
        false
    }

    /// Which rules decide `input`, of which the parts `unknown` are lost. By default it cannot say.
    ///
    /// It is for tools, and may be slow.
    async fn findings(&self, _input: &Value, _unknown: &[&str]) -> Vec<Finding> {
        Vec::new()
    }
}

/// Allows everything. For development only.
#[derive(Clone, Copy, Debug, Default)]
pub struct AllowAll;

#[async_trait]
impl Authorizer for AllowAll {
    async fn decide(&self, _: &PolicyInput) -> Verdict {
        Verdict::allow().with_fixed_reason("every call is allowed")
    }

    fn changes(&self) -> Changes {
        Changes::never()
    }

    async fn decide_without(&self, input: &PolicyInput, _: &[&str]) -> Result<Verdict, Vec<String>> {
        Ok(self.decide(input).await)
    }
}

/// Keeps an authorizer's panic or endless wait from becoming its caller's.
pub(crate) async fn contained<T>(
    authorizer: &dyn Authorizer,
    work: impl Future<Output = T>,
) -> Result<T, String> {
    let patience = authorizer.patience();
    match tokio::time::timeout(patience, AssertUnwindSafe(work).catch_unwind()).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(_)) => Err("the authorizer panicked".to_owned()),
        Err(_) => Err(format!("the authorizer gave no answer within {patience:?}")),
    }
}

pub(crate) async fn verdict_in(mode: Mode, authorizer: &dyn Authorizer, input: &PolicyInput) -> Verdict {
    match mode {
        Mode::Disabled => Verdict::allow().with_fixed_reason("policy is disabled"),
        Mode::Strict | Mode::Permissive => contained(authorizer, async { authorizer.decide(input).await })
            .await
            .unwrap_or_else(Verdict::failed)
            .on(input.operation()),
    }
}
