//! The outbound guard for what is not an agent: a model, or a server of tools.

use std::sync::Arc;

use serde_json::Value;
use weave_a2a::{Error, ErrorKind};
use weave_authz::{AuditLevel, Direction};
use weave_id::{ParseError, SpiffeId};

use super::{CallError, ExternalPeer, Outbound};
use crate::{
    delegation::{Acting, CAPABILITY_REFUSAL},
    observe::{Exchange, Outcome, Scope},
    vigil::{Subject, Vigil, patiently},
};

/// A use of something that does not speak A2A, as policy and audit see it. See [`Context::guarded`](crate::Context::guarded).
#[derive(Clone)]
#[must_use]
pub struct OutsideCall {
    operation: &'static str,
    callee: SpiffeId,
    url: String,
    action: Arc<str>,
    arguments: Arc<Value>,
    text: String,
    is_onward: bool,
}

impl OutsideCall {
    /// Policy sees `spiffe://external.invalid/KIND/NAME` as the callee.
    pub fn new(operation: &'static str, kind: &str, name: &str, action: &str) -> Result<Self, ParseError> {
        let callee = format!("spiffe://{}/{kind}/{name}", ExternalPeer::TRUST_DOMAIN).parse()?;
        Ok(Self::to(operation, callee, action))
    }

    /// For what does have an ID, such as an agent that a refused call was meant for.
    pub fn to(operation: &'static str, callee: SpiffeId, action: &str) -> Self {
        let (url, text) = Default::default();
        Self {
            operation,
            callee,
            url,
            action: action.into(),
            arguments: Arc::default(),
            text,
            is_onward: false,
        }
    }

    /// The policy's `target_agent.url`.
    pub fn url(self, url: impl Into<String>) -> Self {
        Self { url: url.into(), ..self }
    }

    /// The policy's `arguments`.
    pub fn arguments(self, arguments: Value) -> Self {
        Self { arguments: arguments.into(), ..self }
    }

    /// What the policy's `communication` describes.
    pub fn text(self, text: impl Into<String>) -> Self {
        Self { text: text.into(), ..self }
    }

    /// Counts it as acting for the task's caller: the chain must be fresh, and must allow the action.
    #[doc(hidden)]
    pub fn onward(self) -> Self {
        Self { is_onward: true, ..self }
    }
}

impl std::fmt::Debug for OutsideCall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OutsideCall").field("callee", &self.callee).finish_non_exhaustive()
    }
}

impl Outbound {
    pub(crate) async fn guard_outside<T, E>(
        &self,
        acting: &Acting,
        call: &OutsideCall,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<Result<T, E>, CallError> {
        let scope = self.outside_scope(acting, call);
        let exchange = self
            .observers()
            .map(|all| Exchange::call(all, &call.callee, call.operation, Some(&call.action), &scope));
        let answer = async {
            let mut vigil = self.admit_outside(acting, call, Some(scope)).await?;
            if call.is_onward {
                acting.confirm().await?;
            }
            // Policy allowed it to this identity, which may have been withdrawn.
            self.identity().svid().map_err(|error| Error::new(ErrorKind::Unreachable, error.to_string()))?;
            vigil.unless_refused(work).await
        }
        .await;
        if let Some(mut exchange) = exchange {
            let failed = Error::new(ErrorKind::Unavailable, "the call failed");
            exchange.end(match &answer {
                Ok(Ok(_)) => Outcome::Answered(None),
                Ok(Err(_)) => Outcome::Failed(&failed),
                Err(refusal) => Outcome::Failed(refusal),
            });
        }
        Ok(answer?)
    }

    pub(crate) async fn could_permit_outside(
        &self,
        acting: &Acting,
        call: &OutsideCall,
    ) -> Result<bool, CallError> {
        let vigil = self.outside_vigil(acting, call, acting.scope(), true);
        Ok(is_within_rights(acting, call) && patiently(|| vigil.could_allow()).await?)
    }

    pub(crate) async fn rehearse_outside(
        &self,
        acting: &Acting,
        call: &OutsideCall,
    ) -> Result<(), CallError> {
        let vigil = self.outside_vigil(acting, call, acting.scope(), true);
        if !is_within_rights(acting, call) || vigil.check_for_listing().await.is_err() {
            self.admit_outside(acting, call, acting.scope()).await?;
        }
        Ok(())
    }

    pub(crate) async fn refuse_outside(
        &self,
        acting: &Acting,
        call: &OutsideCall,
        reason: &str,
    ) -> CallError {
        self.outside_vigil(acting, call, acting.scope(), false).refuse(reason).await.into()
    }

    async fn admit_outside(
        &self,
        acting: &Acting,
        call: &OutsideCall,
        scope: Option<Arc<Scope>>,
    ) -> Result<Vigil, Error> {
        let vigil = self.outside_vigil(acting, call, scope, true);
        if !is_within_rights(acting, call) {
            return Err(vigil.refuse(CAPABILITY_REFUSAL).await);
        }
        Box::pin(patiently(|| vigil.check())).await?;
        Ok(vigil)
    }

    fn outside_scope(&self, acting: &Acting, call: &OutsideCall) -> Arc<Scope> {
        let scope = Scope::within(acting.scope().as_deref());
        scope.note_capability(&call.action);
        scope
    }

    /// `is_known` is false for an action that a model may have made up, which must name no metric.
    fn outside_vigil(
        &self,
        acting: &Acting,
        call: &OutsideCall,
        scope: Option<Arc<Scope>>,
        is_known: bool,
    ) -> Vigil {
        let (roster, own_id) = (&self.0.roster, self.id());
        let target = roster.describe(&call.callee);
        let target = if call.url.is_empty() { target } else { target.with_url(&call.url) };
        let input = (roster.input(Direction::Outbound, own_id.clone(), call.callee.clone(), call.operation))
            .with_agents(roster.describe(own_id), target)
            .with_message(&call.text);
        let subject = Subject {
            action: call.action.clone(),
            arguments: call.arguments.clone(),
            behalf: acting.behalf(own_id),
        };
        let mut witness = self.0.witness(scope);
        witness.is_known = is_known;
        Vigil::new(witness, &self.0.enforcer, roster, input, Some(&subject), AuditLevel::default())
    }
}

fn is_within_rights(acting: &Acting, call: &OutsideCall) -> bool {
    !call.is_onward || acting.mandate.iter().all(|mandate| mandate.delegation.rights.allows(&call.action))
}
