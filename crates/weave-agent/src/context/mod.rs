mod approval;
mod budget;
mod discovery;
mod durable;
mod handoff;
mod memory;
mod non_agent;

use std::sync::{Arc, atomic::AtomicBool};

use serde::{Serialize, de::DeserializeOwned};
use weave_a2a::{Artifact, Client, ContextId, Extension, Message, Part, TaskId, TraceContext};
use weave_client::{CallError, FollowedTask, Outbound, ParentTask, PendingCall, children::Children};
use weave_id::SpiffeId;
use weave_tasks::{Records, Run};

use self::durable::StepKind;
pub(crate) use self::memory::{ErasedTask, Storage as MemoryStorage};
pub use self::memory::{Memory, Scope, State};
use crate::{Result, admission::Admission};

/// The ID of the artifact that holds a task's output.
pub const OUTPUT_ARTIFACT: &str = "output";

/// A capability's view of its task: who asked, and ways to answer, to wait and to call others.
///
/// When the task is canceled, the capability's future is dropped.
#[derive(Clone)]
pub struct Context(Arc<Shared>);

struct Shared {
    admission: Admission,
    capability: Arc<str>,
    run: Run,
    services: Arc<Services>,
    /// Whether the task has written its state. A replay sets it again.
    has_state: AtomicBool,
    memory: memory::Known,
}

/// What all of an agent's tasks share.
pub(crate) struct Services {
    pub(crate) outbound: Outbound,
    pub(crate) records: Arc<dyn Records>,
    pub(crate) requests: Arc<crate::approvals::Requests>,
    pub(crate) svid_holders: crate::approvals::SvidHolders,
    pub(crate) memory: MemoryStorage,
    pub(crate) ledger: weave_client::Ledger,
    pub(crate) children: Children,
    pub(crate) provided: http::Extensions,
}

impl Services {
    pub(crate) fn parent_task(&self, admission: &Admission, run: Run) -> Arc<ParentTask> {
        let (caller, delegation) = (admission.owner.caller().clone(), admission.stored.delegation.clone());
        let scope = admission.scope(run.task_id());
        let (ledger, children) = (self.ledger.clone(), self.children.clone());
        Arc::new(ParentTask {
            run,
            caller,
            delegation,
            ledger,
            children,
            scope,
            requests: self.requests.clone(),
        })
    }
}

impl Context {
    pub(crate) fn new(admission: Admission, capability: Arc<str>, run: Run, services: Arc<Services>) -> Self {
        Self(Arc::new(Shared {
            admission,
            capability,
            run,
            services,
            has_state: false.into(),
            memory: Default::default(),
        }))
    }

    /// Who called, as its certificate says.
    pub fn caller(&self) -> &SpiffeId {
        self.0.admission.owner.caller()
    }

    /// On whose behalf the caller acts, origin first, as the signatures of its chain prove. Empty if it acts as itself.
    pub fn chain(&self) -> &[SpiffeId] {
        &self.0.admission.stored.delegation.behalf.chain
    }

    /// Who vouches for an origin that signed nothing.
    pub fn chain_attested_by(&self) -> Option<&SpiffeId> {
        self.0.admission.stored.delegation.behalf.attested_by.as_ref()
    }

    /// The person who asked, on the word of a listed gateway, with the claims that they had when the task began.
    pub fn user(&self) -> Option<&weave_id::User> {
        self.behalf().user.as_ref()
    }

    /// With whom the work began: the person's [ID](weave_id::User::id), or the first of the chain, or else the caller.
    pub fn origin(&self) -> &SpiffeId {
        self.behalf().origin().unwrap_or(self.caller())
    }

    pub(crate) fn behalf(&self) -> &weave_guard::chain::Behalf {
        &self.0.admission.stored.delegation.behalf
    }

    pub(crate) fn parent_task(&self) -> Arc<ParentTask> {
        self.0.services.parent_task(&self.0.admission, self.0.run.clone())
    }

    /// Who we are.
    pub fn agent_id(&self) -> &SpiffeId {
        self.0.services.outbound.id()
    }

    /// The audit ID of the decision that let this run of the task start.
    pub fn decision_id(&self) -> &str {
        self.0.admission.permit.decision_id()
    }

    /// The task's span, to pass on to services that are not agents. Calls to agents carry it by themselves.
    pub fn trace(&self) -> &TraceContext {
        &self.0.admission.stored.trace
    }

    /// The task.
    pub fn task_id(&self) -> &TaskId {
        self.0.run.task_id()
    }

    /// Its conversation. Callers choose these, so it is unique only together with [`caller`](Self::caller).
    pub fn context_id(&self) -> &ContextId {
        self.0.run.context_id()
    }

    /// The message that started the task. All of it is the caller's claim.
    pub fn message(&self) -> &Message {
        self.0.run.message()
    }

    /// Whether the send that started the task activated this extension.
    pub fn is_active<E: Extension>(&self) -> bool {
        self.0.admission.stored.extensions.iter().any(|uri| uri == E::URI)
    }

    /// An extension's data on the first message. Data of an inactive one was never checked, and is not given.
    pub fn extension_data<E: Extension>(&self) -> Option<E::Data> {
        // The guard has refused data that does not fit.
        self.is_active::<E>().then(|| self.message().extension_data::<E>().ok()?)?
    }

    /// Tells the caller how the work is going.
    pub async fn progress(&self, note: impl Into<Part>) -> Result<()> {
        Ok(self.0.run.report(Message::agent(note)).await?)
    }

    /// Streams the next chunk of the output. A capability that does this returns `()`.
    pub async fn chunk(&self, chunk: impl Into<Part>, last: bool) -> Result<()> {
        self.artifact(Artifact::new(OUTPUT_ARTIFACT, chunk), last).await
    }

    /// Adds an artifact beside the output, or the next chunk of the one with that ID.
    pub async fn artifact(&self, artifact: Artifact, last: bool) -> Result<()> {
        Ok(self.0.run.artifact(artifact, last).await?)
    }

    /// Asks the caller a question, and waits in INPUT_REQUIRED for the answer.
    pub async fn ask(&self, question: impl Into<Part>) -> Result<Message> {
        Ok(self.0.run.ask(Message::agent(question)).await?)
    }

    /// Waits, still WORKING, for the caller's next message. Each comes once, in order.
    pub async fn next_message(&self) -> Result<Message> {
        Ok(self.0.run.next_message().await?)
    }

    /// What the agent remembers in that scope.
    pub fn memory(&self, scope: Scope) -> Memory {
        Memory::new(self.clone(), scope)
    }

    /// The task's state. A task has one, so ask for the same type each time.
    pub fn state<T: Serialize + DeserializeOwned + Default>(&self) -> State<T> {
        State::new(self.clone())
    }

    /// Calls a capability of another agent, by its name, its SPIFFE ID or [`tag:TAG`](Outbound::choose).
    ///
    /// The call waits while its task waits for approval, and cancels that task if it times out, is dropped or if
    /// ours ends first, unless it is [detached](PendingCall::detach). In a durable capability it is journaled, and a
    /// replay attaches to the same task.
    pub fn call<I: Serialize + ?Sized, O: DeserializeOwned>(
        &self,
        target: &str,
        capability: &str,
        input: &I,
    ) -> PendingCall<O> {
        self.0.services.outbound.call(target, capability, input).under(self.parent_task())
    }

    /// A task at `target` that this task, or an earlier one of the same caller and chain, has
    /// [detached](PendingCall::detach). Any other is not found.
    pub fn follow(&self, target: &str, task_id: impl Into<TaskId>) -> FollowedTask {
        self.0.services.outbound.follow(target, task_id.into(), self.parent_task())
    }

    /// Every A2A operation on another agent, under the same outbound policy. These are not journaled.
    pub fn client(&self, target: &str) -> Result<Client, CallError> {
        self.0.services.outbound.client_under(target, self.parent_task())
    }

    fn memory_storage(&self) -> &memory::Storage {
        &self.0.services.memory
    }

    fn memory_known(&self) -> &memory::Known {
        &self.0.memory
    }

    fn has_state(&self) -> &AtomicBool {
        &self.0.has_state
    }
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Context")
            .field("caller", self.caller())
            .field("task", self.task_id())
            .finish_non_exhaustive()
    }
}
