//! The caller's further messages, which are entries of the log like any other.

use weave_a2a::{Message, TaskState};

use super::{Run, RunError, Step, Wait, activity::Awaited};
use crate::{hold::Hold, record::Record, tasks::Cursor};

pub(super) struct Inbox {
    cursor: Cursor,
    /// How many messages lie behind the cursor, the first included.
    passed: u64,
    latest: Option<Message>,
    /// How many the executor has been given.
    taken: u64,
}

impl Run {
    /// Goes to INPUT_REQUIRED with `question`, and gives the caller's next message.
    pub async fn ask(&self, question: Message) -> Result<Message, RunError> {
        let mut inbox = self.0.inbox.lock().await;
        let (asking, taken) = (self.step("question"), inbox.taken);
        // A message that is already here would never move the task out of INPUT_REQUIRED.
        let state = |head: &crate::log::Head| {
            if head.messages > taken { head.state } else { TaskState::InputRequired }
        };
        asking.output(|head| Record::status(head, state(head), Some(question.clone()))).await?;
        self.take(asking.then("answer"), &mut inbox).await
    }

    /// Gives the caller's next message, in order and once each. The task stays WORKING meanwhile.
    pub async fn next_message(&self) -> Result<Message, RunError> {
        let mut inbox = self.0.inbox.lock().await;
        self.take(self.step("message"), &mut inbox).await
    }

    /// The step records which message came, or that none did in time.
    async fn take(&self, step: Step, inbox: &mut Inbox) -> Result<Message, RunError> {
        let hold = &self.0.hold;
        let number = match step.recorded::<Option<u64>>().await {
            Some(number) => number,
            None => {
                let until = hold.watch().current().await?.entry_time.after(hold.tasks.limits.input_timeout);
                let came = step.wait_for(Wait { awaited: Awaited::MessagesOver(inbox.taken), until }).await?;
                step.record(came.map(|_| inbox.taken + 1)).await?
            }
        };
        inbox.take(hold, number.ok_or(RunError::InputTimeout)?).await
    }
}

impl Inbox {
    /// `cursor` stands after the first message.
    pub(super) fn new(cursor: Cursor) -> Self {
        Self { cursor, passed: 1, latest: None, taken: 1 }
    }

    async fn take(&mut self, hold: &Hold, number: u64) -> Result<Message, RunError> {
        while self.passed < number {
            match self.cursor.next().await.map(|entry| entry.record) {
                Ok(Record::Message(message)) => (self.passed, self.latest) = (self.passed + 1, Some(message)),
                Ok(_) => {}
                Err(error) => hold.pause(error).await?,
            }
        }
        self.taken = number;
        self.latest.clone().ok_or(RunError::Ended)
    }
}
