//! The outbound guard for what is not an agent: a model, or a server of tools.

use std::{pin::pin, sync::Arc};

use bytes::Bytes;
use serde_json::{Value, json};
use weave_a2a::Error;
use weave_authz::{Demand, Direction, Permit};
use weave_guard::{
    ExternalPeer, LiveDecision, Subject,
    chain::CAPABILITY_REFUSAL,
    jws,
    observe::{Exchange, TraceScope},
    patiently,
};
use weave_id::{ParseError, SpiffeId};

use super::{
    CallError, CallOptions, Outbound,
    open_call::{Observed, OpenCall},
};
use crate::{ParentTask, WithheldCall};

/// A prompt may be far larger than an approval request.
const MAX_SHOWN_CHARACTERS: usize = 4_000;

/// A use of something that does not speak A2A, as policy and audit see it. See `Context::guarded`.
#[derive(Clone)]
#[must_use]
pub struct NonAgentCall {
    operation: &'static str,
    callee: SpiffeId,
    url: String,
    action: Arc<str>,
    arguments: weave_authz::Arguments,
    text: String,
    body: Option<Bytes>,
    is_onward: bool,
    is_known: bool,
    /// `None` if nobody would wait for an approval.
    approved: Option<Vec<WithheldCall>>,
}

impl NonAgentCall {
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
            arguments: Default::default(),
            text,
            body: None,
            is_onward: false,
            is_known: true,
            approved: None,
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

    /// All that is sent, if that is more than policy sees. An approval then serves only a call with the same body.
    pub fn body(self, body: Bytes) -> Self {
        Self { body: Some(body), ..self }
    }

    /// Counts it as acting for the task's caller: the chain must be fresh, and must allow the action.
    pub fn onward(self) -> Self {
        Self { is_onward: true, ..self }
    }

    /// Says whether the operator has named the action. Any other is kept out of the names of metrics.
    pub fn known_action(self, is_known: bool) -> Self {
        Self { is_known, ..self }
    }

    /// Says that its maker can wait for the approvals that policy demands, and has had these. Any others then give
    /// [`CallError::NeedsApproval`]. Without this, a demand refuses the call.
    pub fn after_approval(self, approved: &[WithheldCall]) -> Self {
        Self { approved: Some(approved.to_vec()), ..self }
    }

    pub(super) fn is_onward(&self) -> bool {
        self.is_onward
    }

    fn withheld(&self, live: &LiveDecision, permit: &Permit, demands: Vec<Demand>) -> WithheldCall {
        let mut shown = json!({"arguments": self.arguments});
        if !self.text.is_empty() {
            shown["text"] = self.text.chars().take(MAX_SHOWN_CHARACTERS).collect::<String>().into();
            shown["textLength"] = self.text.chars().count().into();
        }
        if let Some(body) = &self.body {
            shown["requestDigest"] = jws::digest(body).into();
        }
        WithheldCall::new(live.input(), shown, demands, permit)
    }
}

impl std::fmt::Debug for NonAgentCall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NonAgentCall").field("callee", &self.callee).finish_non_exhaustive()
    }
}

impl Outbound {
    /// Runs `work` if outbound policy allows `call`, and drops it when policy stops allowing it.
    pub async fn guard_non_agent<T, E>(
        &self,
        parent: Arc<ParentTask>,
        call: &NonAgentCall,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<Result<T, E>, CallError> {
        let options = &CallOptions::unjournaled(Some(parent));
        let mut open = self.open_non_agent(options, call, call.approved.as_deref()).await?;
        if call.is_onward {
            options.confirm().await.map_err(|error| open.exchange.refused(error))?;
        }
        let answer = open.watch(pin!(work)).await?;
        open.end(answer.is_ok());
        Ok(answer)
    }

    /// Whether `call` would be allowed now, or might be with other arguments. The decision is audited.
    pub async fn could_permit_non_agent(
        &self,
        parent: Arc<ParentTask>,
        call: &NonAgentCall,
    ) -> Result<bool, CallError> {
        self.could_permit_as(&CallOptions::unjournaled(Some(parent)), call).await
    }

    /// Finds out whether `call` would be refused. A refusal is audited as an attempt.
    pub async fn precheck_non_agent(
        &self,
        parent: Arc<ParentTask>,
        call: &NonAgentCall,
    ) -> Result<(), CallError> {
        let options = &CallOptions::unjournaled(Some(parent));
        let live = self.non_agent_decision(options, call, options.scope(), true);
        if !is_within_rights(options, call) || live.check_for_listing().await.is_err() {
            self.admit_non_agent(options, call, call.approved.as_deref(), options.scope()).await?;
        }
        Ok(())
    }

    /// Audits `call` as denied for `reason`, without asking policy.
    pub async fn refuse_non_agent(
        &self,
        parent: Arc<ParentTask>,
        call: &NonAgentCall,
        reason: &str,
    ) -> CallError {
        self.refuse_as(&CallOptions::unjournaled(Some(parent)), call, reason).await
    }

    pub(super) async fn could_permit_as(
        &self,
        options: &CallOptions,
        call: &NonAgentCall,
    ) -> Result<bool, CallError> {
        let live = self.non_agent_decision(options, call, options.scope(), true);
        Ok(is_within_rights(options, call) && patiently(|| live.could_allow()).await?)
    }

    pub(super) async fn refuse_as(
        &self,
        options: &CallOptions,
        call: &NonAgentCall,
        reason: &str,
    ) -> CallError {
        self.non_agent_decision(options, call, options.scope(), false).refuse(reason).await.into()
    }

    /// `approved` is `None` if nobody would wait for an approval.
    pub(super) async fn open_non_agent(
        &self,
        options: &CallOptions,
        call: &NonAgentCall,
        approved: Option<&[WithheldCall]>,
    ) -> Result<OpenCall, CallError> {
        let scope = TraceScope::within(options.scope().as_deref());
        if call.is_known {
            scope.note_capability(&call.action);
        }
        let action = call.is_known.then_some(&*call.action);
        let observers = self.0.policy.observers();
        let mut exchange =
            Observed(observers.map(|all| Exchange::call(all, &call.callee, call.operation, action, &scope)));
        let admitted = self.admit_non_agent(options, call, approved, Some(scope)).await;
        let live = admitted.map_err(|refusal| exchange.refused(refusal))?;
        Ok(OpenCall { live, exchange, identity: self.identity().clone() })
    }

    async fn admit_non_agent(
        &self,
        options: &CallOptions,
        call: &NonAgentCall,
        approved: Option<&[WithheldCall]>,
        scope: Option<Arc<TraceScope>>,
    ) -> Result<LiveDecision, Error> {
        let mut live = self.non_agent_decision(options, call, scope, true).able_to_wait(approved.is_some());
        if !is_within_rights(options, call) {
            return Err(Box::pin(live.refuse(CAPABILITY_REFUSAL)).await);
        }
        let permit = Box::pin(patiently(|| live.check())).await?;
        let demands = live.take_demands();
        let withheld = (!demands.is_empty()).then(|| call.withheld(&live, &permit, demands));
        match withheld.filter(|it| !it.is_among(approved.unwrap_or_default())) {
            Some(withheld) => Err(withheld.into_error()),
            None => Ok(live),
        }
    }

    /// `is_known` is false for an action that a model may have made up, which must name no metric.
    fn non_agent_decision(
        &self,
        options: &CallOptions,
        call: &NonAgentCall,
        scope: Option<Arc<TraceScope>>,
        is_known: bool,
    ) -> LiveDecision {
        let (roster, own_id) = (self.roster(), self.id());
        let target = roster.describe(&call.callee);
        let target = if call.url.is_empty() { target } else { target.with_url(&call.url) };
        let input = (roster.input(Direction::Outbound, own_id.clone(), call.callee.clone(), call.operation))
            .with_agents(roster.describe(own_id), target)
            .with_message(&call.text);
        let subject = Subject {
            action: call.action.clone(),
            arguments: call.arguments.clone(),
            behalf: options.behalf(own_id),
        };
        LiveDecision::new(&self.0.policy, input, Some(&subject), scope)
            .with_known_action(is_known && call.is_known)
    }
}

fn is_within_rights(options: &CallOptions, call: &NonAgentCall) -> bool {
    !call.is_onward
        || options.parent_task.iter().all(|parent_task| parent_task.delegation.rights.allows(&call.action))
}
