//! The inbound guard's part in a handoff. No mode skips or softens any of it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use serde_json::{Map, Value};
use weave_a2a::{Error, ErrorKind, IRONBOOK_EXTENSION, IronBookData, Secret, TaskId, Timestamp, async_trait};
use weave_authz::{Authorizer, Direction, Enforcer, Mode, PolicyInput, Verdict};
use weave_client::{
    Account, BudgetError, Ledger,
    handoff::{Authority, DELEGATE, HandoffCase, HandoffTerms},
};
use weave_guard::{Inbound, LiveDecision, Stage, jws};
use weave_tasks::Records;

use super::{AdmissionGuard, Granted, Handoff, charge::TURN};

const COST: &str = "estimated_cost_cents";
const TURN_PAUSE: Duration = Duration::from_millis(25);

/// Admits the sends that start a capability which takes handoffs. It attaches an `Arc<Granted>` and an
/// [`AdmissionGuard`].
pub(crate) struct HandoffStage {
    /// By the name of their capability.
    pub(crate) handoffs: HashMap<String, Arc<Handoff>>,
    pub(crate) authority: Arc<dyn Authority>,
    pub(crate) records: Arc<dyn Records>,
    pub(crate) ledger: Ledger,
}

/// One of the two decisions, in the shape that an [`Enforcer`] bounds and audits.
struct HandoffAuthorizer {
    authority: Arc<dyn Authority>,
    case: Arc<HandoffCase>,
    /// The requester's; the executor's decision has none.
    token: Option<Secret>,
}

#[async_trait]
impl Authorizer for HandoffAuthorizer {
    async fn decide(&self, input: &PolicyInput) -> Verdict {
        match &self.token {
            Some(token) => self.authority.decide_requester(&self.case, input, token.expose()).await,
            None => self.authority.decide_executor(&self.case, input).await,
        }
    }
}

#[async_trait]
impl Stage for HandoffStage {
    async fn admit(&self, inbound: &mut Inbound<'_>, usual: &LiveDecision) -> Result<(), Error> {
        let declared = inbound.first_send().and_then(|_| self.handoffs.get(usual.input().action()));
        let Some(handoff) = declared else { return Ok(()) };
        let (case, token) = self.take_case(handoff, inbound, usual).await?;

        let mut guard = AdmissionGuard::new(self.records.clone());
        if is_repeat(inbound, &mut guard).await? {
            inbound.allow_only_repeat();
            return Ok(());
        }
        let granted = self.decide(handoff, Arc::new(case), token, inbound, usual).await?;
        let guard = match guard.reserve(self.ledger.clone(), &granted).await {
            Ok(guard) => guard,
            Err(BudgetError::Exhausted { .. }) => {
                return Err(refuse(usual, "its cost is over what is left today").await);
            }
            Err(error) => return Err(ledger_failure(error)),
        };
        inbound.attach(Arc::new(granted));
        inbound.attach(guard);
        Ok(())
    }
}

impl HandoffStage {
    /// Takes the extension's data out of the send, and gives it with the requester's token.
    async fn take_case(
        &self,
        handoff: &Handoff,
        inbound: &mut Inbound<'_>,
        usual: &LiveDecision,
    ) -> Result<(HandoffCase, Secret), Error> {
        if !inbound.call().extensions.activate(IRONBOOK_EXTENSION) {
            return Err(refuse(usual, &format!("A2A-Extensions does not name {IRONBOOK_EXTENSION}")).await);
        }
        let data = match IronBookData::take_with(|key| inbound.take_metadata(key)) {
            Ok(data) => data,
            Err(error) => return Err(refuse(usual, &error.to_string()).await),
        };
        if self.authority.did(inbound.caller()).is_none_or(|did| did != data.agent_did) {
            return Err(refuse(usual, "its DID is not that of the caller").await);
        }
        let identity = inbound.policy().identity().clone();
        let send = inbound.first_send().ok_or_else(|| Error::unsupported(inbound.request()))?;
        let terms = HandoffTerms::new(
            identity.id().clone(),
            &handoff.resource,
            data.context,
            send,
            inbound.sent_key(),
        );
        // The context is content: under one idempotency key, another context is another request.
        inbound.add_metadata(IRONBOOK_EXTENSION, terms.context_digest().into());
        let (retry_key, records) = (inbound.call().idempotency_key.clone(), self.records.clone());
        Ok((
            HandoffCase { terms, requester_did: data.agent_did, retry_key, identity, records },
            data.auth_token,
        ))
    }

    /// Makes the requester's decision, then the executor's.
    async fn decide(
        &self,
        handoff: &Handoff,
        case: Arc<HandoffCase>,
        token: Secret,
        inbound: &Inbound<'_>,
        usual: &LiveDecision,
    ) -> Result<Granted, Error> {
        let (input, policy) = (usual.input(), inbound.policy());
        let name = format!("handoff {} {}", input.callee(), input.action());
        let account = Account::daily(name, handoff.daily_budget_cents);
        let context =
            handoff.context(&case, input, self.ledger.remaining(&account).await.map_err(ledger_failure)?);
        let enforcer = |token| {
            let authorizer =
                HandoffAuthorizer { authority: self.authority.clone(), case: case.clone(), token };
            Enforcer::new(Arc::new(authorizer), Mode::Strict, policy.enforcer().audit().clone())
        };
        let input_as = |action: &str, context| {
            input.clone().with_action(action).with_context(context).with_resource(handoff.resource.clone())
        };
        usual.check_with(&enforcer(Some(token)), &input_as(DELEGATE, in_role(&context, "requester"))).await?;

        let Some(estimate) = context.get(COST).and_then(whole_cents) else {
            return Err(refuse(usual, &format!("{COST} must be a whole number, and not negative")).await);
        };
        if let Some(remaining) =
            inbound.delegation().rights.budget.filter(|budget| estimate > u64::from(*budget))
        {
            return Err(refuse(
                usual,
                &format!("its cost is over the {remaining} cents that the chain allows"),
            )
            .await);
        }
        let (context, own) = (
            in_role(&context, "executor"),
            policy.input(Direction::Inbound, input.callee(), input.operation()),
        );
        let acting = input_as(&handoff.action, context.clone())
            .with_standing(own.capabilities().to_vec(), own.trust());
        usual.check_with(&enforcer(None), &acting).await?;
        Ok(Granted {
            context,
            account,
            key: TaskId::generate().to_string(),
            estimate,
            real_cost: Arc::default(),
        })
    }
}

/// Tries of one send take turns. Else a retry could find its token, or the budget, used up by a try whose
/// task is not stored yet.
async fn is_repeat(inbound: &Inbound<'_>, guard: &mut AdmissionGuard) -> Result<bool, Error> {
    let Some(key) = &inbound.call().idempotency_key else { return Ok(false) };
    let name = format!("{} {} {key}", inbound.policy().identity().id(), inbound.caller());
    let turn = format!("handoff/v1/turn/{}", jws::digest(name.as_bytes()));
    let (deadline, mut has_turn) = (Timestamp::now().after(TURN), false);
    while !inbound.is_repeat().await? {
        if has_turn {
            return Ok(false);
        }
        if deadline.remaining().is_zero() {
            return Err(Error::new(ErrorKind::Unavailable, "the same send is under way; try again"));
        }
        has_turn = guard.take_turn(&turn).await?;
        if !has_turn {
            tokio::time::sleep(TURN_PAUSE).await;
        }
    }
    Ok(true)
}

async fn refuse(usual: &LiveDecision, problem: &str) -> Error {
    usual.refuse(&format!("the handoff is refused: {problem}")).await
}

impl Handoff {
    fn context(&self, case: &HandoffCase, usual: &PolicyInput, remaining: u64) -> Map<String, Value> {
        let mut context = case.terms.context().clone();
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
