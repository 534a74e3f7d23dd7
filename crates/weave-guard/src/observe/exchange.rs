//! Follows one request, in or out, to its end.

use std::{
    sync::Arc,
    task::{Poll, ready},
    time::{Instant, SystemTime},
};

use futures::StreamExt;
use weave_a2a::{Error, EventStream, Reply, Request, Response, TaskId, TaskState, Update};
use weave_authz::Direction;
use weave_id::SpiffeId;

use super::{CallBegan, CallEnded, Observers, Outcome, RequestBegan, RequestEnded, Span, TraceScope};

/// One request. It tells the observers of its end exactly once, at the latest when it is dropped.
pub struct Exchange {
    observers: Arc<Observers>,
    direction: Direction,
    peer: SpiffeId,
    operation: &'static str,
    scope: Arc<TraceScope>,
    span: Span,
    began: Instant,
    /// The task at the callee.
    task: Option<TaskId>,
    state: Option<TaskState>,
    /// Whether whoever asked has all that it waited for, and so may hang up.
    is_answered: bool,
    has_ended: bool,
}

impl Exchange {
    pub(crate) fn inbound(
        observers: &Arc<Observers>,
        caller: &SpiffeId,
        request: &Request,
        scope: &Arc<TraceScope>,
    ) -> Box<Self> {
        let event = RequestBegan { agent: &observers.agent, caller, operation: request.operation() };
        observers.each(|observer| observer.request_began(&event));
        Self::new(observers, Direction::Inbound, caller, request.operation(), scope)
    }

    /// Begins a request to another agent.
    pub fn outbound(
        observers: &Arc<Observers>,
        callee: &SpiffeId,
        request: &Request,
        scope: &Arc<TraceScope>,
    ) -> Box<Self> {
        let capability = request.as_send().and_then(|send| send.message.skill().ok()?);
        let mut exchange = Self::call(observers, callee, request.operation(), capability, scope);
        exchange.task = request.task_id().cloned();
        exchange
    }

    /// Begins any call, also one that is no A2A request.
    pub fn call(
        observers: &Arc<Observers>,
        callee: &SpiffeId,
        operation: &'static str,
        capability: Option<&str>,
        scope: &Arc<TraceScope>,
    ) -> Box<Self> {
        let exchange = Self::new(observers, Direction::Outbound, callee, operation, scope);
        let event = CallBegan {
            agent: &observers.agent,
            callee,
            operation,
            capability,
            task_id: scope.task.get(),
            span: exchange.span,
        };
        observers.each(|observer| observer.call_began(&event));
        exchange
    }

    /// Ends with the answer, or with its stream, and passes it on unchanged.
    pub fn follow(mut self: Box<Self>, answer: Result<Response, Error>) -> Result<Response, Error> {
        match answer {
            Ok(Response::Stream(events)) => return Ok(Response::Stream(self.follow_stream(events))),
            Ok(Response::Reply(Reply::Task(ref task)) | Response::Task(ref task)) => {
                self.task.get_or_insert_with(|| task.id.clone());
                self.end(Outcome::Answered(Some(task.status.state)));
            }
            Ok(_) => self.end(Outcome::Answered(None)),
            Err(ref error) => self.end(Outcome::Failed(error)),
        }
        answer
    }

    fn new(
        observers: &Arc<Observers>,
        direction: Direction,
        peer: &SpiffeId,
        operation: &'static str,
        scope: &Arc<TraceScope>,
    ) -> Box<Self> {
        Box::new(Self {
            observers: observers.clone(),
            direction,
            peer: peer.clone(),
            operation,
            scope: scope.clone(),
            span: scope.span(SystemTime::now()),
            began: Instant::now(),
            task: None,
            state: None,
            is_answered: false,
            has_ended: false,
        })
    }

    fn follow_stream(mut self: Box<Self>, mut events: EventStream) -> EventStream {
        Box::pin(futures::stream::poll_fn(move |cx| {
            let next = ready!(events.poll_next_unpin(cx));
            match &next {
                Some(Ok(event)) => self.see(&event.update),
                Some(Err(error)) => self.end(Outcome::Failed(error)),
                None => self.end(Outcome::Answered(self.state)),
            }
            Poll::Ready(next)
        }))
    }

    fn see(&mut self, update: &Update) {
        if self.task.is_none() {
            self.task = update.task_id().cloned();
        }
        self.state = update.state().or(self.state);
        self.is_answered = self.state.map_or(matches!(update, Update::Message(_)), TaskState::is_settled);
        if self.state.is_some_and(TaskState::is_terminal) {
            self.end(Outcome::Answered(self.state));
        }
    }

    /// Ends now, unless it has ended.
    pub fn end(&mut self, outcome: Outcome<'_>) {
        if std::mem::replace(&mut self.has_ended, true) {
            return;
        }
        let (agent, operation, span) = (&self.observers.agent, self.operation, self.span);
        let (capability, duration) = (self.scope.capability.get().map(|name| &**name), self.began.elapsed());
        let (ours, shown) = (self.scope.task.get(), self.task.as_ref());
        if self.direction == Direction::Inbound {
            let (caller, task_id) = (&self.peer, ours.or(shown));
            let event =
                RequestEnded { agent, caller, operation, capability, task_id, outcome, duration, span };
            self.observers.each(|observer| observer.request_ended(&event));
        } else {
            let event = CallEnded {
                agent,
                callee: &self.peer,
                operation,
                capability,
                task_id: ours,
                callee_task_id: shown,
                outcome,
                duration,
                span,
            };
            self.observers.each(|observer| observer.call_ended(&event));
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.end(if self.is_answered { Outcome::Answered(self.state) } else { Outcome::Abandoned });
    }
}
