//! Picks a call up again after its connection broke. Connections end whenever a certificate expires, so
//! for long calls this is routine.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::StreamExt;
use tokio::time::Instant;

use super::{
    endpoint::{Endpoint, Exchange},
    remote::Repeat,
};
use crate::{
    Call, Error, ErrorKind, EventStream, Request, Response, SubscribeToTask, TaskState, Update, id_rule,
};

/// A try that lasted this long had reached the agent, so the outage before it is over.
const SETTLED_IN: Duration = Duration::from_secs(2);

pub(super) async fn call(
    endpoint: Endpoint,
    mut call: Call<()>,
    mut request: Request,
) -> Result<Response, Error> {
    if let Some(tenant) = request.tenant_mut() {
        tenant.clone_from(&endpoint.tenant);
    }
    if !endpoint.resumable && call.last_event_id.is_some() {
        return Err(Error::new(ErrorKind::UnsupportedOperation, "the agent cannot replay a task's events"));
    }
    call.idempotency_key.iter().try_for_each(|key| id_rule::check_id("Idempotency-Key", key))?;
    if endpoint.resumable && request.as_send().is_some() {
        call.idempotency_key.get_or_insert_with(|| uuid::Uuid::new_v4().to_string());
    }
    let mut attempt = Attempt { endpoint, call, request, outage: None };
    Ok(match attempt.until_answered().await? {
        Response::Stream(events) => Response::Stream(attempt.follow(events)),
        unary => unary,
    })
}

struct Attempt {
    endpoint: Endpoint,
    call: Call<()>,
    request: Request,
    outage: Option<Outage>,
}

struct Outage {
    began: Instant,
    cause: Error,
    pauses: ExponentialBackoff,
}

impl Attempt {
    async fn until_answered(&mut self) -> Result<Response, Error> {
        loop {
            let started = Instant::now();
            let repeat =
                if self.outage.is_some() { Repeat::Resuming } else { self.endpoint.repeat(&self.request) };
            match (Exchange { endpoint: &self.endpoint, call: &self.call, request: &self.request, repeat })
                .run()
                .await
            {
                Ok(response) => return Ok(response),
                Err(error) => self.pause_or_give_up(error, started).await?,
            }
        }
    }

    fn follow(mut self, mut events: EventStream) -> EventStream {
        let is_send = self.request.as_send().is_some();
        let ends_stream =
            move |state: TaskState| state.is_terminal() || is_send && state == TaskState::InputRequired;
        let resumed = async_stream::try_stream! {
            let mut opened = Instant::now();
            let mut state = None;
            let mut may_be_empty = !is_send && self.call.last_event_id.is_some();
            loop {
                let error = match events.next().await {
                    Some(Ok(event)) => {
                        self.outage = None;
                        may_be_empty = false;
                        if let (Some(task), Some(sequence)) = (event.update.task_id(), event.sequence) {
                            let tenant = self.endpoint.tenant.clone();
                            self.request = Request::SubscribeToTask(SubscribeToTask { id: task.clone(), tenant });
                            self.call.last_event_id = Some(sequence);
                        }
                        // Other servers may open a follow-up's stream with the state from before the message.
                        let is_current = self.endpoint.resumable || !matches!(event.update, Update::Task(_));
                        let is_direct = state.is_none() && matches!(event.update, Update::Message(_));
                        let is_last = is_direct || is_current && event.update.state().is_some_and(ends_stream);
                        state = event.update.state().or(state);
                        yield event;
                        if is_last {
                            return;
                        }
                        continue;
                    }
                    // A gateway ends a stream with its token. The next request may carry a new one.
                    Some(Err(error)) if error.kind() == ErrorKind::Unauthenticated && self.endpoint.resumable => {
                        Error::new(ErrorKind::ConnectionLost, error.message())
                    }
                    Some(Err(error)) => error,
                    // Nothing seen and a clean end: the subscription began after the task's last event.
                    None if may_be_empty => return,
                    None if !self.endpoint.resumable && state.is_some_and(TaskState::is_settled) => return,
                    None => Error::new(ErrorKind::ConnectionLost, "the stream ended before the task did"),
                };
                self.pause_or_give_up(error, opened).await?;
                let Response::Stream(next) = self.until_answered().await? else { return };
                (events, opened) = (next, Instant::now());
            }
        };
        resumed.boxed()
    }

    /// An agent that was never reached is reported at once; one that was gets the resume window.
    async fn pause_or_give_up(&mut self, error: Error, started: Instant) -> Result<(), Error> {
        let was_reached = self.outage.is_some() || self.call.last_event_id.is_some();
        let is_passing = match error.kind() {
            ErrorKind::ConnectionLost => true,
            ErrorKind::Unreachable | ErrorKind::Unavailable => was_reached,
            ErrorKind::RateLimited => self.outage.is_some(),
            _ => false,
        };
        if !is_passing || !self.endpoint.resumable || self.endpoint.repeat(&self.request) == Repeat::Unsafe {
            return Err(error);
        }
        if error.kind() == ErrorKind::ConnectionLost && started.elapsed() >= SETTLED_IN {
            self.outage = None;
        }
        let outage = self.outage.get_or_insert_with(|| Outage {
            began: Instant::now(),
            cause: error.clone(),
            pauses: ExponentialBuilder::new()
                .with_min_delay(Duration::from_millis(20))
                .with_max_delay(Duration::from_millis(500))
                .with_jitter()
                .without_max_times()
                .build(),
        });
        let asked = error.retry_after().unwrap_or_default();
        let fits = outage.began.elapsed() + asked < self.endpoint.link.settings.resume_window;
        let Some(pause) = outage.pauses.next().filter(|_| fits) else {
            // The latest failure may say that the agent got nothing, although an earlier try reached it.
            return Err(outage.cause.clone().with_source(error));
        };
        tracing::debug!(%error, operation = self.request.operation(), "resuming a call");
        tokio::time::sleep(asked + pause).await;
        Ok(())
    }
}
