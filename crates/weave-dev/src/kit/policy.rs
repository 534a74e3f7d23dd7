//! Assertions about a policy, on the input that the runtime would build.

use std::{fmt, fs, panic::Location, path::Path};

use serde_json::Value;
use weave::{
    Config, ConfigError,
    agent::Roster,
    authz::{Case, Demand, Direction, Finding, Judgment, Outcome, PolicyCheck, TrialCall},
};
use weave_id::{SpiffeId, User};

/// An agent's configured policy, with its mode, its peers' names and their standing. No agent runs.
///
/// The peer patterns of capabilities are in the agent's code, so only a [`Cluster`](super::Cluster) applies them.
#[derive(Debug, Clone)]
pub struct Policy {
    check: PolicyCheck,
    roster: Roster,
}

/// A call that is not made, to assert what policy says of it.
#[derive(Debug, Clone)]
#[must_use = "nothing is asked until an assertion is awaited"]
pub struct Question<'a> {
    policy: &'a Policy,
    call: TrialCall,
    asked_at: &'static Location<'static>,
}

impl Policy {
    /// The policy of the agent that this config file describes.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::of(&Config::from_file(path)?)
    }

    /// The policy of the agent that `config` describes.
    pub fn of(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self { check: config.policy_check()?, roster: config.roster() })
    }

    /// A call from `caller` to the agent's capability `action`.
    ///
    /// # Panics
    ///
    /// If `caller` is not a name or a SPIFFE ID.
    #[track_caller]
    pub fn inbound(&self, caller: &str, action: &str) -> Question<'_> {
        self.question(TrialCall::new(self.id(caller), self.roster.own_id().clone(), action))
    }

    /// A call from the agent to the capability `action` of `callee`.
    ///
    /// # Panics
    ///
    /// If `callee` is not a name or a SPIFFE ID.
    #[track_caller]
    pub fn outbound(&self, callee: &str, action: &str) -> Question<'_> {
        let call = TrialCall::new(self.roster.own_id().clone(), self.id(callee), action);
        self.question(call.with_direction(Direction::Outbound))
    }

    /// Runs a YAML table of cases, as `weave authz test` does.
    ///
    /// # Panics
    ///
    /// If the file is not such a table, or with every case that is not met.
    pub async fn assert_cases(&self, path: impl AsRef<Path>) {
        let file = path.as_ref().display();
        let cases = (fs::read_to_string(&path).map_err(anyhow::Error::from))
            .and_then(|table| Ok(Case::parse_table(&table)?))
            .unwrap_or_else(|error| fail(format_args!("{file}: {error}")));
        let mut unmet = Vec::new();
        for case in cases {
            let judgment = self.check.test(&case).await;
            if !case.is_met_by(&judgment) {
                unmet.push(format!(
                    "{file}:{}: {:?} is not met: {}",
                    case.line(),
                    case.name(),
                    Told(&judgment)
                ));
            }
        }
        assert!(unmet.is_empty(), "{}", unmet.join("\n"));
    }

    #[track_caller]
    fn question(&self, call: TrialCall) -> Question<'_> {
        Question { policy: self, call, asked_at: Location::caller() }
    }

    #[track_caller]
    fn id(&self, name: &str) -> SpiffeId {
        match self.roster.resolve(name) {
            Ok(id) => id,
            Err(error) => fail(error),
        }
    }
}

impl Question<'_> {
    /// The capability's input, which policy reads as `arguments`. A string is the message's text as well.
    pub fn data(self, data: impl Into<Value>) -> Self {
        Self { call: self.call.with_data(data), ..self }
    }

    /// The A2A 1.0 method. By default `SendMessage` and `SendStreamingMessage` must both meet the assertion.
    pub fn operation(self, operation: &str) -> Self {
        Self { call: self.call.with_operation(operation), ..self }
    }

    /// On whose behalf the caller acts, origin first, and who vouches for an origin that signed nothing.
    ///
    /// # Panics
    ///
    /// If any is not a name or a SPIFFE ID.
    #[track_caller]
    pub fn chain(self, chain: &[&str], attested_by: Option<&str>) -> Self {
        let id = |name: &str| self.policy.id(name);
        let call = self.call.with_chain(chain.iter().copied().map(id).collect(), attested_by.map(id));
        Self { call, ..self }
    }

    /// The signed-in person for whom the call is made.
    pub fn user(self, user: User) -> Self {
        Self { call: self.call.with_user(user), ..self }
    }

    /// What policy says, with the input that it read and the rules that decided.
    pub async fn judgment(&self) -> Judgment {
        self.policy.check.check(&self.call).await
    }

    /// Panics unless policy allows the call and demands no approval. Passing only because OPA is down is not that.
    pub async fn assert_allowed(self) {
        self.assert("allowed", |judgment| {
            judgment.outcome() == Outcome::Allow && judgment.demands().is_empty()
        })
        .await;
    }

    /// Panics unless policy allows the call, and one of its demands is for `quorum` approvals with `approver` listed.
    pub async fn assert_needs_approval(self, approver: &str, quorum: u32) {
        let fits = |demand: &Demand| {
            demand.quorum() == quorum && demand.approvers().iter().any(|listed| listed.as_str() == approver)
        };
        let expected = format!("held for {quorum} of {approver}");
        self.assert(&expected, |judgment| judgment.demands().iter().any(fits)).await;
    }

    /// Panics unless policy says no, or nothing. A policy that fails has denied nothing, though it refuses.
    pub async fn assert_denied(self) {
        self.assert("denied", is_denial).await;
    }

    /// Like [`assert_denied`](Self::assert_denied), and the reason must contain `text`.
    pub async fn assert_denied_because(self, text: &str) {
        let expected = format!("denied because {text:?}");
        self.assert(&expected, |judgment| is_denial(judgment) && judgment.reason().contains(text)).await;
    }

    async fn assert(self, expected: &str, holds: impl Fn(&Judgment) -> bool) {
        let (judgment, place) = (self.judgment().await, self.asked_at);
        assert!(holds(&judgment), "{place}: the call should be {expected}, but {}", Told(&judgment));
    }
}

/// A judgment as a failed test shows it.
struct Told<'a>(&'a Judgment);

impl fmt::Display for Told<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(judgment) = self;
        writeln!(f, "the outcome is {:?}: {}", judgment.outcome(), judgment.reason())?;
        judgment.detail().iter().try_for_each(|detail| writeln!(f, "  caused by: {detail}"))?;
        judgment.demands().iter().try_for_each(|demand| writeln!(f, "  needs approval by {demand}"))?;
        list(f, judgment.findings(), 1)?;
        write!(f, "  input: {}", judgment.input())
    }
}

fn list(f: &mut fmt::Formatter<'_>, findings: &[Finding], depth: usize) -> fmt::Result {
    findings.iter().try_for_each(|finding| {
        let place = finding.place().map(|(file, line)| format!(" {file}:{line}")).unwrap_or_default();
        writeln!(f, "{}{:?}{place}: {}", "  ".repeat(depth), finding.role(), finding.text())?;
        list(f, finding.causes(), depth + 1)
    })
}

fn is_denial(judgment: &Judgment) -> bool {
    matches!(judgment.outcome(), Outcome::Denied | Outcome::Undefined)
}

#[track_caller]
#[expect(clippy::panic, reason = "this is how a test fails")]
fn fail(problem: impl fmt::Display) -> ! {
    panic!("{problem}")
}
