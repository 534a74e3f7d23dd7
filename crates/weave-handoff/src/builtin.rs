use std::{fmt, sync::Arc, time::Duration};

use weave_a2a::{BoxError, async_trait};
use weave_authz::{Authorizer, Outcome, PolicyInput, Verdict};
use weave_client::handoff::{Authority, HandoffCase, HandoffTerms, HandoffToken, builtin_did};
use weave_id::SpiffeId;
use weave_identity::Identity;
use weave_tasks::StoreError;

use crate::{
    score::{self, Conduct},
    token::{self, Use},
};

/// An authority that needs no service. Tokens are signed with the requester's SVID, standing comes from the
/// [`Roster`](weave_guard::Roster), and used tokens and trust scores are kept in the executor's records.
pub struct BuiltinAuthority {
    policy: Arc<dyn Authorizer>,
    token_lifetime: Duration,
}

impl BuiltinAuthority {
    /// An authority whose two decisions are `policy`'s.
    pub fn new(policy: Arc<dyn Authorizer>) -> Self {
        Self { policy, token_lifetime: HandoffToken::LIFETIME }
    }

    /// Makes the tokens that it mints last less than the usual minute.
    #[must_use]
    pub fn token_lifetime(self, lifetime: Duration) -> Self {
        Self { token_lifetime: lifetime.min(HandoffToken::LIFETIME), ..self }
    }

    async fn requester(
        &self,
        case: &HandoffCase,
        input: &PolicyInput,
        token: &str,
    ) -> Result<Verdict, StoreError> {
        let refused = |fault: &str| Ok(Verdict::denied().with_reason(format!("the handoff token {fault}")));
        let token = match HandoffToken::verify(case, input.caller(), token) {
            Ok(token) => token,
            Err(fault) => return refused(&fault),
        };
        // Read first, so that replays of a token cannot count against its one true use.
        let input = score::scored(case, input.caller(), input).await?;
        let usage = token::use_up(&token, case).await?;
        if matches!(usage, Use::Replay) {
            score::record(case, &input, Conduct::Replay).await;
            return refused("was already used");
        }
        let verdict = self.policy.decide(&input).await;
        if matches!((usage, verdict.outcome()), (Use::First, Outcome::Denied)) {
            score::record(case, &input, Conduct::Denial).await;
        }
        Ok(verdict)
    }

    async fn executor(&self, case: &HandoffCase, input: &PolicyInput) -> Result<Verdict, StoreError> {
        let verdict = self.policy.decide(&score::scored(case, input.callee(), input).await?).await;
        if verdict.outcome() == Outcome::Allow {
            score::record(case, input, Conduct::Success).await;
        }
        Ok(verdict)
    }
}

#[async_trait]
impl Authority for BuiltinAuthority {
    fn did(&self, agent: &SpiffeId) -> Option<String> {
        Some(builtin_did(agent))
    }

    async fn mint(&self, identity: &Identity, terms: &HandoffTerms) -> Result<String, BoxError> {
        Ok(HandoffToken::mint(identity, terms, self.token_lifetime)?)
    }

    async fn decide_requester(&self, case: &HandoffCase, input: &PolicyInput, token: &str) -> Verdict {
        self.requester(case, input, token).await.unwrap_or_else(unrecorded)
    }

    async fn decide_executor(&self, case: &HandoffCase, input: &PolicyInput) -> Verdict {
        self.executor(case, input).await.unwrap_or_else(unrecorded)
    }
}

impl fmt::Debug for BuiltinAuthority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BuiltinAuthority").finish_non_exhaustive()
    }
}

fn unrecorded(error: StoreError) -> Verdict {
    Verdict::failed(error.to_string()).with_reason("the records of handoffs cannot be read or written")
}
