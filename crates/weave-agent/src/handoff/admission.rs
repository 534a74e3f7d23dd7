//! The inbound guard's part in a handoff. No mode skips or softens any of it.

use std::{sync::Arc, time::Duration};

use serde_json::{Map, Value};
use weave_a2a::{
    Call, Error, ErrorKind, IRONBOOK_EXTENSION, IronBookData, Secret, SendMessage, TaskId, Timestamp,
    async_trait,
};
use weave_authz::{Authorizer, Direction, Enforcer, Mode, PolicyInput, Verdict};
use weave_identity::VerifiedPeer;
use weave_tasks::Records;

use super::{
    Authority, Granted, Handoff, HandoffCase, HandoffTerms, Hold, authority::DELEGATE, charge::TURN, token,
};
use crate::{
    Account, BudgetError, Ledger,
    inbound::Guard,
    seal,
    vigil::{Vigil, refused},
};

const COST: &str = "estimated_cost_cents";
const TURN_PAUSE: Duration = Duration::from_millis(25);

/// What an agent needs to take handoffs.
pub(crate) struct Handoffs {
    pub(crate) authority: Arc<dyn Authority>,
    pub(crate) records: Arc<dyn Records>,
    pub(crate) ledger: Ledger,
}

pub(crate) enum Admission {
    /// The send starts no capability that takes handoffs.
    NotNeeded,
    /// Its idempotency key has a task already, so it must start nothing.
    Repeat,
    Granted(Arc<Granted>, Hold),
}

/// One of the two decisions, in the shape that an [`Enforcer`] bounds and audits.
struct Hearing {
    authority: Arc<dyn Authority>,
    case: Arc<HandoffCase>,
    /// The requester's; the executor's decision has none.
    token: Option<Secret>,
}

#[async_trait]
impl Authorizer for Hearing {
    async fn decide(&self, input: &PolicyInput) -> Verdict {
        match &self.token {
            Some(token) => self.authority.decide_requester(&self.case, input, token.expose()).await,
            None => self.authority.decide_executor(&self.case, input).await,
        }
    }
}

impl Guard {
    /// Takes the extension's data out of any send, and admits one that starts a handoff.
    ///
    /// `vigil` has made the usual decision. `sent_key` is the idempotency key as it came, before the chain scoped it.
    pub(crate) async fn admit_handoff(
        &self,
        call: &Call<VerifiedPeer>,
        sent_key: Option<&str>,
        send: &mut SendMessage,
        vigil: &Vigil,
        chain_budget: Option<u32>,
    ) -> Result<Admission, Error> {
        let data = IronBookData::take(send);
        let usual = vigil.input();
        let declared = (self.checkpoint.registry.get(usual.action()))
            .and_then(|found| found.capability.handoff.as_ref())
            .filter(|_| send.message.task_id.is_none());
        let Some(handoff) = declared else { return Ok(Admission::NotNeeded) };
        let handoffs = self.handoffs.as_ref().ok_or_else(|| Error::internal("there is no authority"))?;
        let refuse = async |problem: &str| vigil.refuse(&format!("the handoff is refused: {problem}")).await;

        if !call.extensions.activate(IRONBOOK_EXTENSION) {
            return Err(refuse(&format!("A2A-Extensions does not name {IRONBOOK_EXTENSION}")).await);
        }
        let data = match data {
            Ok(data) => data,
            Err(error) => return Err(refuse(&error.to_string()).await),
        };
        if handoffs.authority.did(usual.caller()).is_none_or(|did| did != data.agent_did) {
            return Err(refuse("its DID is not that of the caller").await);
        }
        let terms =
            HandoffTerms::new(usual.callee().clone(), &handoff.resource, data.context, send, sent_key);
        // The context is content: under one idempotency key, another context is another request.
        send.metadata.insert(IRONBOOK_EXTENSION.into(), token::context_digest(&terms).into());

        let mut hold = Hold::new(handoffs.records.clone());
        if let Some(key) = &call.idempotency_key
            && self.is_repeat(usual, key, &mut hold).await?
        {
            return Ok(Admission::Repeat);
        }
        let case = HandoffCase {
            terms,
            requester_did: data.agent_did,
            retry_key: call.idempotency_key.clone(),
            identity: self.card.identity.clone(),
            records: handoffs.records.clone(),
        };
        let name = format!("handoff {} {}", usual.callee(), usual.action());
        let account = Account::daily(name, handoff.daily_budget_cents);
        let remaining = match handoffs.ledger.remaining(&account).await {
            Ok(remaining) => remaining,
            Err(error) => return Err(ledger_failure(error)),
        };
        let context = handoff.context(&case, usual, remaining);
        let estimate = context.get(COST).and_then(whole_cents);

        let case = Arc::new(case);
        let hearing = |token| Hearing { authority: handoffs.authority.clone(), case: case.clone(), token };
        let level = self.checkpoint.audit_level(usual.action());
        let decide = async |hearing: Hearing, input: PolicyInput| {
            let audit = self.checkpoint.enforcer.audit().clone();
            let enforcer = Enforcer::new(Arc::new(hearing), Mode::Strict, audit);
            let input = input.with_resource(handoff.resource.clone());
            vigil.witness().check(&enforcer, &input, level).await.map_err(refused)
        };
        let asking = usual.clone().with_action(DELEGATE).with_context(in_role(&context, "requester"));
        decide(hearing(Some(data.auth_token)), asking).await?;

        let Some(estimate) = estimate else {
            return Err(refuse(&format!("{COST} must be a whole number, and not negative")).await);
        };
        if let Some(remaining) = chain_budget.filter(|budget| estimate > u64::from(*budget)) {
            return Err(
                refuse(&format!("its cost is over the {remaining} cents that the chain allows")).await
            );
        }
        let context = in_role(&context, "executor");
        let us = usual.callee();
        let own = self.checkpoint.roster.input(Direction::Inbound, us.clone(), us.clone(), usual.operation());
        let acting = (usual.clone().with_action(&handoff.action).with_context(context.clone()))
            .with_standing(own.capabilities().to_vec(), own.trust());
        decide(hearing(None), acting).await?;

        let key = TaskId::generate().to_string();
        let granted = Granted { context, account, key, estimate, real_cost: Arc::default() };
        match hold.reserve(handoffs.ledger.clone(), &granted).await {
            Ok(hold) => Ok(Admission::Granted(Arc::new(granted), hold)),
            Err(BudgetError::Exhausted { .. }) => Err(refuse("its cost is over what is left today").await),
            Err(error) => Err(ledger_failure(error)),
        }
    }

    /// Tries of one send take turns. Else a retry could find its token, or the budget, used up by a try whose
    /// task is not stored yet.
    async fn is_repeat(&self, usual: &PolicyInput, key: &str, hold: &mut Hold) -> Result<bool, Error> {
        let name = format!("{} {} {key}", usual.callee(), usual.caller());
        let turn = format!("handoff/v1/turn/{}", seal::digest(name.as_bytes()));
        let (deadline, mut has_turn) = (Timestamp::now().after(TURN), false);
        while self.engine.task_of_key(usual.caller().as_str(), key).await?.is_none() {
            if has_turn {
                return Ok(false);
            }
            if deadline.remaining().is_zero() {
                return Err(Error::new(ErrorKind::Unavailable, "the same send is under way; try again"));
            }
            has_turn = hold.take_turn(&turn).await?;
            if !has_turn {
                tokio::time::sleep(TURN_PAUSE).await;
            }
        }
        Ok(true)
    }
}

impl Handoff {
    fn context(&self, case: &HandoffCase, usual: &PolicyInput, remaining: u64) -> Map<String, Value> {
        let mut context = case.terms.context.clone();
        for knows in &self.knows {
            knows(usual.arguments().unwrap_or(&Value::Null), &mut context);
        }
        context.insert("requester_agent_did".into(), case.requester_did.as_str().into());
        context.insert("daily_budget_remaining_cents".into(), remaining.into());
        context
    }
}

fn ledger_failure(error: BudgetError) -> Error {
    Error::new(ErrorKind::Unavailable, error.to_string())
        .with_retry_after(Duration::from_secs(1))
        .with_source(error)
}

fn in_role(context: &Map<String, Value>, role: &str) -> Map<String, Value> {
    let mut context = context.clone();
    context.insert("role".into(), role.into());
    context
}

/// Clients built on protobuf write 15 as `15.0`.
fn whole_cents(cost: &Value) -> Option<u64> {
    let is_whole = |cents: &f64| *cents >= 0.0 && cents.fract() == 0.0;
    cost.as_u64().or_else(|| cost.as_f64().filter(is_whole).map(|cents| cents as u64))
}
