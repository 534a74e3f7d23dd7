//! Follows a peer's task until it ends, asks, or has waited for long enough.

use std::time::Duration;

use futures::StreamExt;
use tokio::time::{Instant, sleep, timeout_at};
use weave_agent::a2a::{Client, Error, ErrorKind, EventStream, GetTask, Task, TaskId, TaskState, Update};
use weave_tasks::awaits_person;

use super::outcome::{Wait, question_id, text_of};
use crate::mcp::{MAX_MESSAGE_BYTES, message::Progress};

/// A stream has no end to its size. Past this the task is read whole, which has one.
const MAX_STREAMED_BYTES: usize = 2 * MAX_MESSAGE_BYTES;
const POLL_PAUSES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(2));

pub(super) struct Following {
    client: Client,
    pub(super) task: Task,
    events: Option<EventStream>,
    may_subscribe: bool,
    /// The question that was just answered, which the first events may still show.
    pub(super) answered: Option<String>,
    room: usize,
    pause: Duration,
}

impl Following {
    pub(super) fn new(client: Client, task: Task, events: Option<EventStream>) -> Self {
        let may_subscribe = events.is_none();
        Self {
            client,
            task,
            events,
            may_subscribe,
            answered: None,
            room: MAX_STREAMED_BYTES,
            pause: POLL_PAUSES.0,
        }
    }

    pub(super) async fn follow(&mut self, wait: &Wait) -> Result<(), Error> {
        let (leave_at, mut waits_until, mut last_note) =
            (wait.for_work.map(|it| Instant::now() + it), None, None);
        loop {
            let status = &self.task.status;
            if status.state.is_terminal() {
                self.task = self.client.with_answer(self.task.clone()).await?;
                return Ok(());
            }
            if status.state == TaskState::InputRequired {
                if self.answered != Some(question_id(&self.task)) {
                    return Ok(());
                }
            } else if let Some(progress) = wait.progress.as_ref().filter(|_| status.message != last_note) {
                last_note.clone_from(&status.message);
                let message = Some(text_of(status)).filter(|text| !text.is_empty());
                message.map(|text| {
                    progress.try_send(Progress { progress: 0.0, total: None, message: Some(text) })
                });
            }
            waits_until =
                awaits_person(status).then(|| waits_until.unwrap_or(Instant::now() + wait.for_person));
            let update = match waits_until.or(leave_at) {
                Some(until) => timeout_at(until, self.next_update()).await.ok(),
                None => Some(self.next_update().await),
            };
            match update {
                Some(Ok(update)) => self.task.apply(update),
                // An approval that is under way should not be lost with a failed read.
                Some(Err(error)) if waits_until.is_none() => return Err(error),
                _ => return Ok(()),
            }
            self.task.history.clear();
        }
    }

    /// From the task's stream for as long as that lasts, and then by asking.
    async fn next_update(&mut self) -> Result<Update, Error> {
        if std::mem::take(&mut self.may_subscribe) {
            self.events = self.client.subscribe(self.task.id.clone()).await.ok();
        }
        if let Some(events) = &mut self.events
            && let Some(Ok(event)) = events.next().await
            && let Some(room) =
                self.room.checked_sub(serde_json::to_vec(&event.update).map_err(Error::internal)?.len())
        {
            self.room = room;
            return Ok(event.update);
        }
        (self.events, self.answered) = (None, None);
        loop {
            sleep(self.pause).await;
            self.pause = (self.pause * 3 / 2).min(POLL_PAUSES.1);
            use ErrorKind::{ConnectionLost, RateLimited, Unavailable, Unreachable};
            match read(&self.client, &self.task.id).await {
                Err(error)
                    if matches!(error.kind(), ConnectionLost | RateLimited | Unavailable | Unreachable) => {}
                task => return task.map(Update::Task),
            }
        }
    }
}

pub(super) async fn read(client: &Client, task: &TaskId) -> Result<Task, Error> {
    let mut get = GetTask::from(task.clone());
    get.history_length = Some(0);
    client.with_answer(client.get_task(get).await?).await
}
