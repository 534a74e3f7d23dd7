//! Keeps another program's call open while its callee is away, for longer than the connection tries by itself.
//!
//! That program would take an error for the end of its call, and fail its task, whose end cancels the child.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep};
use weave_a2a::{
    ArtifactUpdate, Call, Client, Error, ErrorKind, Event, EventStream, GetTask, Handler, Request, Response,
    StatusUpdate, Task, TaskState, Update,
};

use super::{following::MAX_STREAMED_BYTES, guard::OutboundGuard};
use crate::error::started_nothing;

/// As long as a task waits for anything else by default.
const LONGEST_OUTAGE: Duration = Duration::from_secs(24 * 60 * 60);
const PAUSES: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(10));
/// An agent whose code has raised an error may break its stream and leave the task at work for ever.
const STANDSTILL: Duration = Duration::from_secs(60);

/// The time for which an agent, or a policy, has given no answer.
#[derive(Default)]
pub(super) struct Outage(Option<(Instant, Error)>);

impl Outage {
    /// Waits for the next try, or gives the error that ends the call.
    pub(super) async fn pause(&mut self, error: Error) -> Result<(), Error> {
        use ErrorKind::{ConnectionLost, RateLimited, Unavailable, Unreachable};
        if !matches!(error.kind(), ConnectionLost | RateLimited | Unavailable | Unreachable) {
            return Err(error);
        }
        let asked = error.retry_after().unwrap_or_default();
        let (began, first) = self.0.get_or_insert((Instant::now(), error));
        let pause = pause_since(*began).max(asked);
        if began.elapsed() + pause > LONGEST_OUTAGE {
            // The latest failure may say that the agent got nothing, although the first try reached it.
            return Err(first.clone());
        }
        sleep(pause).await;
        Ok(())
    }
}

impl OutboundGuard {
    /// Makes a request. A subscription, and a send that may have arrived, are made again until they are answered.
    pub(super) async fn through_outages(
        &self,
        mut call: Call<()>,
        request: Request,
    ) -> Result<Response, Error> {
        if request.as_send().is_some() {
            call.idempotency_key.get_or_insert_with(|| weave_a2a::TaskId::generate().to_string());
        } else if !request.is_streaming() {
            return self.handle(call, request).await;
        }
        self.until_answered(call, request, false).await
    }

    /// The same for a send that has arrived before, under the same key.
    pub(super) async fn repeat_through_outages(
        &self,
        call: Call<()>,
        send: Request,
    ) -> Result<Response, Error> {
        self.until_answered(call, send, true).await
    }

    async fn until_answered(
        &self,
        call: Call<()>,
        request: Request,
        mut is_under_way: bool,
    ) -> Result<Response, Error> {
        let (is_send, mut outage) = (request.as_send().is_some(), Outage::default());
        loop {
            let answer = match self.handle(call.clone(), request.clone()).await {
                Ok(response) if is_send => opened(response).await,
                other => other,
            };
            let error = match answer {
                Ok(response) => return Ok(self.lasting(call, &request, response)),
                Err(error) => error,
            };
            is_under_way |=
                if is_send { !started_nothing(&error) } else { error.kind() != ErrorKind::RateLimited };
            // Only an agent that knows the key takes a repeated send for the first.
            if !is_under_way || is_send && !self.remote.is_resumable() {
                return Err(error);
            }
            outage.pause(error).await?;
        }
    }

    fn lasting(&self, mut call: Call<()>, request: &Request, response: Response) -> Response {
        let Response::Stream(mut events) = response else { return response };
        let (guard, mut task, is_send) =
            (self.clone(), request.task_id().cloned(), request.as_send().is_some());
        call.idempotency_key = None;
        Response::Stream(Box::pin(async_stream::try_stream! {
            let (mut outage, mut is_picked_up) = (Outage::default(), false);
            // What the events add up to, for an agent that cannot replay them.
            let (is_replayable, mut shown, mut bytes) = (guard.remote.is_resumable(), None, 0);
            while let Some(next) = events.next().await {
                match next {
                    Ok(event) => {
                        outage = Outage::default();
                        task = task.or_else(|| event.update.task_id().cloned());
                        if is_replayable {
                            call.last_event_id = event.sequence.or(call.last_event_id);
                        } else if bytes <= MAX_STREAMED_BYTES {
                            bytes += serde_json::to_vec(&event.update).map_err(Error::internal)?.len();
                            shown.get_or_insert_with(Task::default).apply(event.update.clone());
                        }
                        let is_last = is_picked_up && event.update.state().is_some_and(|it| ends(it, is_send));
                        yield event;
                        if is_last {
                            return;
                        }
                    }
                    Err(error) => {
                        let id = task.clone().filter(|_| bytes <= MAX_STREAMED_BYTES).ok_or(error.clone())?;
                        if let Some(shown) = shown.take() {
                            let mut news = guard.clone().polled(id.into(), shown, is_send, error);
                            while let Some(event) = news.next().await {
                                yield event?;
                            }
                            return;
                        }
                        outage.pause(error).await?;
                        let subscribe = Request::SubscribeToTask(id.into());
                        is_picked_up = true;
                        events = match Box::pin(guard.handle(call.clone(), subscribe)).await {
                            Ok(Response::Stream(rest)) => rest,
                            Ok(_) => Err(Error::internal("a subscription was answered with something else"))?,
                            Err(error) => stream::iter([Err(error)]).boxed(),
                        };
                    }
                }
            }
        }))
    }

    /// The rest of a stream that `broke`, as the changes from one read of its task to the next.
    fn polled(self, get: GetTask, mut shown: Task, is_send: bool, broke: Error) -> EventStream {
        let client = Client::new(self);
        Box::pin(async_stream::try_stream! {
            let (began, mut outage) = (Instant::now(), Outage::default());
            outage.pause(broke.clone()).await?;
            let (mut first_answer, mut has_shown_life) = (None, false);
            loop {
                let reading = async { client.with_answer(client.get_task(get.clone()).await?).await };
                let now = match Box::pin(reading).await {
                    Ok(now) => now,
                    Err(error) => {
                        outage.pause(error).await?;
                        continue;
                    }
                };
                outage = Outage::default();
                let (news, state) = (changes(&shown, &now), now.status.state);
                let is_last = state.is_terminal() || ends(state, is_send) && now.status != shown.status;
                has_shown_life |= !news.is_empty() || state.is_settled();
                for update in news {
                    yield Event::new(None, update);
                }
                if is_last {
                    return;
                }
                if !has_shown_life && first_answer.get_or_insert_with(Instant::now).elapsed() > STANDSTILL {
                    Err(broke.clone())?;
                }
                shown = now;
                sleep(pause_since(began)).await;
            }
        })
    }
}

/// Waits for the first event of a stream, so that a stream that never began counts as a failed request.
pub(super) async fn opened(response: Response) -> Result<Response, Error> {
    let Response::Stream(mut events) = response else { return Ok(response) };
    let first = events.next().await.transpose()?;
    Ok(Response::Stream(stream::iter(first.map(Ok)).chain(events).boxed()))
}

/// Events, and no second snapshot, which some clients refuse in the middle of a stream.
fn changes(before: &Task, now: &Task) -> Vec<Update> {
    let mut news = Vec::new();
    for artifact in &now.artifacts {
        let known = before.artifacts.iter().rfind(|known| known.artifact_id == artifact.artifact_id);
        let sent = known.map(|known| &known.parts).filter(|sent| artifact.parts.starts_with(sent));
        let mut chunk = ArtifactUpdate::new(now.id.clone(), now.context_id.clone(), artifact.clone());
        chunk.artifact.parts.drain(..sent.map_or(0, Vec::len));
        (chunk.append, chunk.last_chunk) = (sent.is_some(), now.status.state.is_terminal());
        if !chunk.artifact.parts.is_empty() {
            news.push(Update::ArtifactUpdate(chunk));
        }
    }
    if now.status != before.status {
        let status = StatusUpdate::new(now.id.clone(), now.context_id.clone(), now.status.clone());
        news.push(Update::StatusUpdate(status));
    }
    news
}

fn ends(state: TaskState, is_send: bool) -> bool {
    state.is_terminal() || is_send && state == TaskState::InputRequired
}

fn pause_since(began: Instant) -> Duration {
    (began.elapsed() / 20).clamp(PAUSES.0, PAUSES.1)
}
