//! The outbound guard: our own policy decides before anything is sent.

use std::sync::Arc;

use futures::StreamExt;
use moka::sync::Cache;
use serde_json::Value;
use weave_a2a::{
    Call, Client, Error, Handler, Remote, Reply, Request, Response, TaskId, TaskState, TraceContext, Update,
    async_trait,
};
use weave_authz::{Direction, Permit};
use weave_guard::{
    LiveDecision, PossibleSkills, Subject, card,
    chain::Rights,
    is_both_data_and_text,
    observe::{Exchange, Outcome, TraceScope},
};
use weave_id::SpiffeId;

use super::{CallOptions, Route, Shared, demands::withheld};
use crate::{WithheldCall, exchange::EXCHANGE_TOKEN};

const REMEMBERED_BYTES: u64 = 8 << 20;

#[derive(Clone)]
pub(super) struct OutboundGuard {
    pub(super) outbound: Arc<Shared>,
    pub(super) route: Route,
    pub(super) remote: Remote,
    pub(super) options: CallOptions,
}

/// What our recent tasks at other agents were started for, so that policy sees it on later operations.
#[derive(Clone)]
pub(super) struct Subjects(Cache<SubjectKey, Subject>);

/// The agent, its task, and at a gateway the person, to whom another's task must look like none.
type SubjectKey = (SpiffeId, TaskId, Option<SpiffeId>);

#[async_trait]
impl Handler<()> for OutboundGuard {
    async fn handle(&self, call: Call<()>, request: Request) -> Result<Response, Error> {
        if request == Request::GetAgentCard {
            return self.remote.handle(call, request).await;
        }
        let blocks = matches!(&request, Request::SendMessage(send) if !send.configuration.return_immediately);
        let response = self.decide_and_send(call, request).await?;
        match response {
            // A task's own calls renew as they follow their child, where they can park while their caller is asked.
            response if self.options.renews_by_itself => Ok(response),
            // A person who looks at their task has returned.
            Response::Task(task) if self.options.signed_in.is_some() => {
                Ok(Response::Task(self.renewed(task).await))
            }
            response => self.renewing(response, blocks).await,
        }
    }
}

impl OutboundGuard {
    pub(super) async fn decide(&self, request: &Request) -> Result<(), Error> {
        self.decide_in(self.options.scope(), self.subject(request).await?, request).await.map(drop)
    }

    async fn decide_in(
        &self,
        scope: Option<Arc<TraceScope>>,
        mut subject: Option<Subject>,
        request: &Request,
    ) -> Result<(LiveDecision, Permit, Option<Subject>, Option<Rights>), Error> {
        let is_for_another = self.options.parent_task.is_some() || self.options.signed_in.is_some();
        if let Some(subject) = subject.as_mut().filter(|_| is_for_another) {
            subject.behalf = self.options.behalf(self.outbound.policy.identity().id());
        }
        let mut live =
            (self.outbound.decision(&self.route.target, request.operation(), subject.as_ref(), scope))
                .for_user(self.user(None, request).filter(|_| subject.is_none()))
                .able_to_wait(self.options.parent_task.is_some())
                .covering(self.possible_skills(subject.as_ref(), request).await?);
        let rights = match subject.as_ref().filter(|_| request.as_send().is_some()) {
            // A follow-up belongs to its task's capability, which the chain allowed at the start.
            Some(subject) => {
                match self.options.rights(request.task_id().is_none().then_some(&subject.action)) {
                    Ok(rights) => Some(rights),
                    Err(reason) => return Err(live.refuse(reason).await),
                }
            }
            None => None,
        };
        let permit = live.decide(request).await?;
        Ok((live, permit, subject, rights))
    }

    pub(super) async fn decide_and_send(
        &self,
        mut call: Call<()>,
        request: Request,
    ) -> Result<Response, Error> {
        let (observers, target) = (self.outbound.policy.observers(), &self.route.target);
        let scope = self.scope_of(call.trace.take(), &request);
        // What vendors keep in `tracestate` stays within the fleet.
        call.trace = Some(match self.outbound.policy.roster().external(target) {
            Some(_) => scope.trace.clone().with_state(""),
            None => scope.trace.clone(),
        });
        let exchange = observers.map(|observers| Exchange::outbound(observers, target, &request, &scope));
        let answer = self.send_in(scope, call, request).await;
        match exchange {
            Some(mut exchange)
                if answer.as_ref().is_err_and(|error| WithheldCall::in_error(error).is_some()) =>
            {
                exchange.end(Outcome::Answered(Some(TaskState::AuthRequired)));
                answer
            }
            Some(exchange) => exchange.follow(answer),
            None => answer,
        }
    }

    /// A call stays in the trace of the task that it is made for, even if the program behind a sidecar names another.
    fn scope_of(&self, named: Option<TraceContext>, request: &Request) -> Arc<TraceScope> {
        let (around, task) = (self.options.scope(), self.options.parent_task.as_ref());
        let named =
            named.filter(|named| task.is_none_or(|task| task.scope.trace.trace_id() == named.trace_id()));
        let parent = named.as_ref().or(around.as_ref().map(|scope| &scope.trace));
        let scope =
            TraceScope::of_request(request, parent, self.outbound.policy.observers().map(|all| &**all));
        if let Some(task) = task {
            scope.note_task(task.run.task_id());
        }
        scope
    }

    async fn send_in(
        &self,
        scope: Arc<TraceScope>,
        call: Call<()>,
        request: Request,
    ) -> Result<Response, Error> {
        let subject = self.subject(&request).await?;
        if let Some(subject) = &subject {
            scope.note_capability(&subject.action);
        }
        let (mut subject, mut waited) = (subject, None);
        let (live, permit, rights) = loop {
            let (mut live, permit, decided, rights) =
                self.decide_in(Some(scope.clone()), subject, &request).await?;
            subject = decided;
            let demands = live.take_demands();
            let Some((about, send)) = subject.as_ref().zip(request.as_send()).filter(|_| !demands.is_empty())
            else {
                break (live, permit, rights);
            };
            let send = Box::new(withheld(&live, &permit, demands, about, send));
            let (approved, own_key) = &mut **waited
                .get_or_insert_with(|| Box::new((self.options.approved.clone(), TaskId::generate())));
            if send.is_among(approved) {
                break (live, permit, rights);
            }
            Box::pin(self.await_approval(&call, &send, own_key)).await?;
            approved.push(*send);
        };
        let our_task = self.options.parent_task.as_ref().map(|parent_task| parent_task.run.task_id());
        let denials = self.outbound.denials.watch(live.input(), permit.cause().clone(), our_task);
        let user = self.user(subject.as_ref(), &request).cloned();
        let subject = subject.filter(|_| request.task_id().is_none());
        let answer = async {
            let (mut call, mut request) = (call, request);
            // Whatever a proxy's client has put there is dropped.
            call.user = self.user_header(user.as_ref(), &request).await?;
            if let Some(handoff) = &self.options.handoff {
                let (authority, us) = (self.outbound.settings.authority.as_deref(), &self.outbound.transport);
                handoff.attach(authority, us.identity(), &self.route.target, &mut call, &mut request).await?;
            }
            let detour = self.outbound.detour(&self.route, &self.remote).await?;
            let remote = detour.as_ref().unwrap_or(&self.remote);
            let personal = self.personal_remote(remote, &request).await?;
            let remote = personal.as_ref().unwrap_or(remote);
            let answer = self.sign_and_forward(remote, call, request, rights).await;
            denials.over(
                answer.map_err(|error| if user.is_some() { self.too_old_for_people(error) } else { error }),
            )
        };
        let response = live.keep(Box::pin(answer)).await?;
        Ok(match subject {
            Some(subject) => self.remember(subject, response),
            None => response,
        })
    }

    pub(super) async fn subject(&self, request: &Request) -> Result<Option<Subject>, Error> {
        if request.operation() == EXCHANGE_TOKEN {
            return Ok(self.options.subject.clone());
        }
        let known = request.task_id().and_then(|task| {
            let remembered = self.outbound.subjects.0.get(&self.subject_key(task));
            remembered.or_else(|| self.options.subject.clone())
        });
        let Some(message) = request.as_send().map(|send| &send.message) else { return Ok(known) };
        if let Some(known) = known {
            message.check_follow_up(&known.action)?;
            return Ok(Some(known));
        }
        let skill = message.skill()?;
        let mut subject = Subject {
            action: skill.unwrap_or(request.operation()).into(),
            arguments: weave_guard::arguments_of(message),
            behalf: Default::default(),
        };
        // Neither leaving the name out nor adding a decoy part may be a way round a rule, so where the
        // message leaves room for doubt, the card says how the callee will read it.
        if message.task_id.is_none() && (skill.is_none() || is_both_data_and_text(message)) {
            let card = Client::new(self.remote.clone()).card().await?;
            if let Some(default) = card::default_skill(&card).filter(|_| skill.is_none()) {
                subject.action = default.into();
            }
            if is_both_data_and_text(message) && card::takes_text(&card, &subject.action) {
                subject.arguments = Value::from(message.text()).into();
            }
        }
        Ok(Some(subject))
    }

    /// What the callee may choose from, if a message starts or continues a task that names no skill.
    async fn possible_skills(
        &self,
        subject: Option<&Subject>,
        request: &Request,
    ) -> Result<Option<PossibleSkills>, Error> {
        let is_unnamed =
            |subject: &Subject| matches!(&*subject.action, "SendMessage" | "SendStreamingMessage");
        // A task that another process started has such an action only because we do not know its skill.
        let is_known = |task: &TaskId| self.outbound.subjects.0.contains_key(&self.subject_key(task));
        if request.as_send().is_none()
            || !subject.is_some_and(is_unnamed)
            || !request.task_id().is_none_or(is_known)
        {
            return Ok(None);
        }
        let card = Client::new(self.remote.clone()).card().await?;
        Ok(Some(PossibleSkills::fixed(card.skills.iter().map(|skill| skill.id.clone()).collect())))
    }

    fn signed_in_id(&self) -> Option<SpiffeId> {
        self.options.signed_in.as_ref().map(|signed_in| signed_in.user.id().clone())
    }

    fn subject_key(&self, task: &TaskId) -> SubjectKey {
        (self.route.target.clone(), task.clone(), self.signed_in_id())
    }

    fn remember(&self, subject: Subject, response: Response) -> Response {
        let (subjects, target) = (self.outbound.subjects.clone(), self.route.target.clone());
        let person = self.signed_in_id();
        let remember = move |task: &TaskId| {
            subjects.0.insert((target.clone(), task.clone(), person.clone()), subject.clone());
        };
        match response {
            Response::Reply(Reply::Task(ref task)) => {
                remember(&task.id);
                response
            }
            Response::Stream(events) => Response::Stream(Box::pin(events.inspect(move |event| {
                if let Ok(Update::Task(task)) = event.as_ref().map(|event| &event.update) {
                    remember(&task.id);
                }
            }))),
            other => other,
        }
    }
}

impl Shared {
    pub(super) fn decision(
        &self,
        callee: &SpiffeId,
        operation: &str,
        subject: Option<&Subject>,
        scope: Option<Arc<TraceScope>>,
    ) -> LiveDecision {
        LiveDecision::new(
            &self.policy,
            self.policy.input(Direction::Outbound, callee, operation),
            subject,
            scope,
        )
    }
}

impl Subjects {
    /// For a task that an earlier process started. What this one knows already stands.
    pub(super) fn remember(&self, target: &SpiffeId, task: &TaskId, subject: Subject) {
        self.0.entry((target.clone(), task.clone(), None)).or_insert(subject);
    }

    /// Like [`remember`](Self::remember), but the chain is that of `subject` in any case.
    pub(super) fn remember_chain(&self, target: &SpiffeId, task: &TaskId, mut subject: Subject) {
        let key = (target.clone(), task.clone(), None);
        if let Some(known) = self.0.get(&key).filter(|known| !known.arguments.is_null()) {
            subject.arguments = known.arguments;
        }
        self.0.insert(key, subject);
    }
}

impl Default for Subjects {
    fn default() -> Self {
        let cache = Cache::builder()
            .max_capacity(REMEMBERED_BYTES)
            .eviction_policy(moka::policy::EvictionPolicy::lru())
            .weigher(|(_, task, _): &SubjectKey, subject: &Subject| {
                let arguments = &subject.arguments;
                let bytes =
                    arguments.json().map_or_else(|| weight(&arguments.to_value()), |json| json.get().len());
                let groups = subject.behalf.user.iter().flat_map(|user| user.groups());
                let groups: usize = groups.map(|group| size_of::<String>() + group.len()).sum();
                (256 + task.as_str().len() + bytes + groups).try_into().unwrap_or(u32::MAX)
            });
        Self(cache.build())
    }
}

/// Roughly the bytes that a value holds.
fn weight(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(members) => members.iter().map(|(name, member)| name.len() + weight(member)).sum(),
            _ => 0,
        }
}
