//! The inbound guard: the only way from a verified peer to what serves it.

mod attachments;
mod backend;
mod chain;
mod operations;
mod policy;
mod stage;
mod target;

use std::{pin::pin, sync::Arc};

use futures::future::BoxFuture;
use tracing::{Instrument, field};
use weave_a2a::{Call, Error, Handler, Request, Response, async_trait};
use weave_identity::VerifiedPeer;

use self::operations::Methods;
pub use self::{
    attachments::Attachments,
    backend::{Backend, Permitted},
    operations::{Asker, DuplicateOperation, Operations},
    policy::{ANY_SKILL, InboundPolicy, SkillRule},
    stage::{Inbound, Stage},
    target::Target,
};
use crate::{
    CallerLimits, Owner,
    limits::Limiter,
    observe::{Exchange, TraceScope},
};

/// Checks each request of a verified peer, and gives those that pass to a [`Backend`].
pub struct Guard {
    limiter: Limiter,
    policy: Arc<InboundPolicy>,
    stages: Vec<Arc<dyn Stage>>,
    methods: Methods,
    backend: Arc<dyn Backend>,
}

impl Guard {
    /// Every check that a request passes, in order. The order is a security property, so it cannot be configured.
    pub async fn serve(
        &self,
        call: Call<VerifiedPeer>,
        request: Request,
        scope: &TraceScope,
    ) -> Result<Response, Error> {
        // 1. Limits. They come first, so that a flood costs no decisions and no audit records.
        let owner = Owner::of(call.caller.id(), call.user.as_ref())?;
        let open = self.limiter.admit(&owner, self.policy.roster(), &request, call.is_shed)?;
        // The public card is the one thing that any verified peer may have.
        if request == Request::GetAgentCard {
            return self.backend.card().await.map(Response::Card);
        }
        // 2. The target. A task is looked up under its caller and person, so another's looks exactly like none.
        //    Only a listed gateway may say who has signed in.
        self.check_person(&owner, &request).await?;
        let mut inbound = self.find_target(call, owner, request, scope).await?;
        // 3. The chain, which says on whose behalf the caller acts, and for which capabilities and how long.
        inbound.verify_chain().await?;
        // 4. What else the request must prove, such as a shared secret.
        for stage in &self.stages {
            stage.verify(&mut inbound).await?;
        }
        // 5. The target's own objection, peer patterns, suspensions, then policy. No permit exists before its
        //    decision is in the audit log. A demand for approval is a refusal, unless the backend waits for it.
        let mut decision = inbound.check_peer().await?.able_to_wait(self.backend.waits_for_approval());
        let permit = decision.decide(inbound.request()).await?;
        // 6. What only a permitted caller may learn or use up, such as input errors and one-shot tokens.
        for stage in &self.stages {
            stage.admit(&mut inbound, &decision).await?;
        }
        // 7. The backend, or one of the operations. Its answer is withheld as soon as policy stops allowing it.
        let answer = self.dispatch(inbound.into_permitted(permit, decision.take_demands()));
        let response = decision.keep(answer).await?;
        Ok(open.lasting_through(response))
    }

    /// A guard with the default limits and no stages.
    pub fn new(policy: Arc<InboundPolicy>, backend: Arc<dyn Backend>) -> Self {
        let limiter = Limiter::new(CallerLimits::default());
        Self { limiter, policy, stages: Vec::new(), methods: Methods::default(), backend }
    }

    /// Sets the limits on each caller's rate and concurrency.
    #[must_use]
    pub fn with_limits(self, limits: CallerLimits) -> Self {
        Self { limiter: Limiter::new(limits), ..self }
    }

    /// Adds a stage, after those that were added before.
    #[must_use]
    pub fn with_stage(mut self, stage: Arc<dyn Stage>) -> Self {
        self.stages.push(stage);
        self
    }

    /// Serves methods beside A2A's.
    pub fn with_operations(mut self, operations: Arc<dyn Operations>) -> Result<Self, DuplicateOperation> {
        self.methods.add(operations).map(|()| self)
    }

    /// The names of those methods, for [`Server::custom_methods`](weave_a2a::Server::custom_methods).
    pub fn methods(&self) -> Vec<&'static str> {
        self.methods.names()
    }

    fn dispatch<'a>(&'a self, permitted: Permitted<'a>) -> BoxFuture<'a, Result<Response, Error>> {
        match self.methods.serving(&permitted.request) {
            Some(operations) => Box::pin(operations::serve(operations, permitted)),
            None => self.backend.serve(permitted),
        }
    }
}

/// Gives each request its place in the trace and the logs, and tells the observers of it.
#[async_trait]
impl Handler<VerifiedPeer> for Guard {
    async fn handle(&self, call: Call<VerifiedPeer>, request: Request) -> Result<Response, Error> {
        let (observers, caller) = (self.policy.observers(), call.caller.id());
        let scope = TraceScope::of_request(&request, call.trace.as_ref(), observers.map(|all| &**all));
        let exchange = observers.map(|observers| Exchange::inbound(observers, caller, &request, &scope));
        let span = tracing::info_span!(
            target: "weave_agent",
            "request",
            agent = self.policy.identity().id().as_str(),
            task_id = field::Empty,
            trace_id = %scope.trace.trace_id(),
            span_id = %scope.trace.span_id(),
        );
        // Pinned here, since each wrapper would otherwise hold and copy the whole of it.
        let serving = pin!(self.serve(call, request, &scope));
        let answer = scope.clone().around(serving).instrument(span).await;
        match exchange {
            Some(exchange) => exchange.follow(answer),
            None => answer,
        }
    }
}

impl std::fmt::Debug for Guard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Guard").field("stages", &self.stages.len()).finish_non_exhaustive()
    }
}
