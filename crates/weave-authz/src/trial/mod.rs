//! Asking policy about calls that are not being made: imagined ones, and recorded ones.

mod call;
#[cfg(feature = "rego")]
mod cases;
mod judgment;

use std::{fmt, sync::Arc};

use serde_json::{Value, json};
use weave_id::SpiffeId;

use crate::{
    Authorizer, Decider, Demand, Direction, Finding, Mode, Outcome, PolicyInput, RecordedDecision,
    authorizer::{contained, verdict_in},
};

#[cfg(feature = "rego")]
pub use self::cases::{Case, InvalidCases};
pub use self::{call::TrialCall, judgment::Judgment};

const SEND: &str = "SendMessage";
const STREAMED_SEND: &str = "SendStreamingMessage";

/// Asks a policy what it would decide, and why. Nothing is audited or permitted. Cheap to clone.
///
/// ```
/// use std::sync::Arc;
/// use weave_authz::{PolicyCheck, Rule, Rules, TrialCall};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let rules = Rules::new(vec![Rule::allow(["spiffe://example.org/agent/*".parse()?])]);
/// let caller = "spiffe://partner.example/agent/planner".parse()?;
/// let call = TrialCall::new(caller, "spiffe://example.org/agent/worker".parse()?, "search");
/// let judgment = PolicyCheck::new(Arc::new(rules)).check(&call).await;
/// assert_eq!((judgment.is_allowed(), judgment.reason()), (false, "no rule allows this call"));
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct PolicyCheck {
    policy: Arc<dyn Authorizer>,
    mode: Mode,
    inputs: Arc<call::Inputs>,
}

/// Why a recorded decision cannot be made again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unjudged {
    /// It was not the policy for calls that made it: another check did, or the policy was away or too slow.
    #[error("the policy for calls did not make this decision")]
    NotPolicy,
    /// The outcome may depend on these, such as `input.arguments`.
    #[error("the policy may need {}, which the log does not keep", .0.join(", "))]
    NotKept(Vec<String>),
    /// The policy could not be asked.
    #[error("{0}")]
    Unavailable(String),
}

impl PolicyCheck {
    /// Asks `policy`, in strict mode. An agent's name is its whole ID, and nobody has standing.
    pub fn new(policy: Arc<dyn Authorizer>) -> Self {
        let inputs = |direction, caller, callee, operation: &str| {
            PolicyInput::new(direction, caller, callee, operation)
        };
        Self { policy, mode: Mode::Strict, inputs: Arc::new(inputs) }
    }

    /// The mode that [`check`](Self::check) applies.
    #[must_use]
    pub fn with_mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Starts each input from the direction, the caller, the callee and the operation, as a roster does.
    #[must_use]
    pub fn with_inputs(
        self,
        inputs: impl Fn(Direction, SpiffeId, SpiffeId, &str) -> PolicyInput + Send + Sync + 'static,
    ) -> Self {
        Self { inputs: Arc::new(inputs), ..self }
    }

    /// What an enforcer would decide, with the rules that decide it.
    ///
    /// It fails if the call has no one answer: its operation is not spelled as operations are, or it names none
    /// and policy allows only one of the two ways to send.
    pub async fn check(&self, call: &TrialCall) -> Judgment {
        let judgment = self.ask(call, self.mode).await;
        if self.mode == Mode::Disabled { judgment } else { self.explained(judgment).await }
    }

    /// What the policy says of a recorded call, whatever the mode. The judgment has no findings.
    pub async fn replay(&self, recorded: &RecordedDecision) -> Result<Judgment, Unjudged> {
        if recorded.decided_by() != Decider::Policy || recorded.outcome() == "unavailable" {
            return Err(Unjudged::NotPolicy);
        }
        let (policy, input, unknown) = (&*self.policy, recorded.input(), recorded.unknown());
        let verdict = contained(policy, async { policy.decide_without(&input, &unknown).await })
            .await
            .map_err(Unjudged::Unavailable)?
            .map_err(Unjudged::NotKept)?;
        if verdict.outcome() == Outcome::Unavailable {
            return Err(Unjudged::Unavailable(verdict.detail().unwrap_or_default().to_owned()));
        }
        // A failure that passes without any change to the policy was an outage or a time-out.
        let is_other_policy = recorded.policy_revision().is_some_and(|then| verdict.revision() != Some(then));
        if recorded.outcome() == "failed" && verdict.outcome() == Outcome::Allow && !is_other_policy {
            return Err(Unjudged::NotPolicy);
        }
        Ok(Judgment::strict(verdict.on(input.operation()), json!(input)))
    }

    /// What the policy's rules do with a recorded call, as far as the record tells.
    pub async fn explain(&self, recorded: &RecordedDecision) -> Vec<Finding> {
        if recorded.decided_by() != Decider::Policy {
            return Vec::new();
        }
        self.findings(&json!(recorded.input()), &recorded.unknown()).await
    }

    /// The version of the policy, if it has one.
    pub fn revision(&self) -> Option<String> {
        self.policy.current_revision()
    }

    async fn ask(&self, call: &TrialCall, mode: Mode) -> Judgment {
        let ask_as = async |operation| {
            let input = call.input(&*self.inputs, operation).stamped(self.mode);
            Judgment::new(verdict_in(mode, &*self.policy, &input).await, mode, json!(input))
        };
        match call.operation() {
            Some(operation) if is_operation_name(operation) => ask_as(operation).await,
            Some(operation) => ask_as(operation).await.void(format!(
                "no call has the operation {operation:?}; policy sees A2A 1.0 names, such as CancelTask, \
                 whatever the dialect"
            )),
            None => {
                let (plain, streamed) = (ask_as(SEND).await, ask_as(STREAMED_SEND).await);
                let split = |allowed, refused| {
                    format!(
                        "the policy allows {allowed} but not {refused}, and callers use both; name an operation"
                    )
                };
                match (plain.is_allowed(), streamed.is_allowed()) {
                    (true, false) => streamed.void(split(SEND, STREAMED_SEND)),
                    (false, true) => plain.void(split(STREAMED_SEND, SEND)),
                    _ if !Demand::all_ask_same(plain.demands(), streamed.demands()) => plain.void(format!(
                        "the policy demands other approvals of {SEND} than of {STREAMED_SEND}, and callers use both; \
                         name an operation"
                    )),
                    _ => plain,
                }
            }
        }
    }

    async fn explained(&self, mut judgment: Judgment) -> Judgment {
        judgment.findings = self.findings(&judgment.input, &[]).await;
        judgment
    }

    async fn findings(&self, input: &Value, unknown: &[&str]) -> Vec<Finding> {
        let policy = &*self.policy;
        contained(policy, async { policy.findings(input, unknown).await }).await.unwrap_or_default()
    }
}

/// Agents add operations of their own, so only the style can be checked.
fn is_operation_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_uppercase()) && name.chars().all(|c| c.is_ascii_alphanumeric())
}

impl fmt::Debug for PolicyCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PolicyCheck").field("mode", &self.mode).finish_non_exhaustive()
    }
}
