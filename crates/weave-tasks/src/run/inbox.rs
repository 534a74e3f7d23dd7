//! The caller's further messages, which are entries of the log like any other.

use std::collections::VecDeque;

use weave_a2a::{Message, TaskState};

use super::{Run, RunError, Step, Wait, activity::Awaited};
use crate::{leased::LeasedTask, log::entry::Record, tasks::Cursor};

pub(super) struct Inbox {
    cursor: Cursor,
    /// Those that lie behind the cursor and are not yet taken.
    waiting: VecDeque<Message>,
    /// How many the executor has been given, the first included.
    taken: u64,
}

impl Run {
    /// Goes to INPUT_REQUIRED with `question`, and gives the caller's next message.
    pub async fn ask(&self, question: Message) -> Result<Message, RunError> {
        let mut inbox = self.0.inbox.lock().await;
        let (asking, taken) = (self.step("question"), self.last_spent(&inbox));
        // A message that is already here would never move the task out of INPUT_REQUIRED.
        let state = |head: &crate::log::Head| {
            if head.messages > taken { head.state } else { TaskState::InputRequired }
        };
        Box::pin(asking.output(|head| Record::status(head, state(head), Some(question.clone())))).await?;
        Box::pin(self.take(asking.then("answer"), &mut inbox)).await
    }

    /// Gives the caller's next message, in order and once each. The task stays WORKING meanwhile.
    pub async fn next_message(&self) -> Result<Message, RunError> {
        let mut inbox = self.0.inbox.lock().await;
        Box::pin(self.take(self.step("message"), &mut inbox)).await
    }

    /// The number of the last message that is taken, or that answered a question which a rerun has discarded.
    fn last_spent(&self, inbox: &Inbox) -> u64 {
        if !self.0.is_durable {
            return inbox.taken;
        }
        let discarded = &self.0.journal.borrow().discarded_answers;
        inbox.taken + (inbox.taken + 1..).take_while(|number| discarded.contains(number)).count() as u64
    }

    /// The step records which message came, or that none did in time.
    async fn take(&self, step: Step, inbox: &mut Inbox) -> Result<Message, RunError> {
        let leased = &self.0.leased;
        let number = match step.recorded::<Option<u64>>().await {
            Some(number) => number,
            None => {
                let spent = self.last_spent(inbox);
                if spent > inbox.taken {
                    inbox.take(spent);
                }
                let until =
                    leased.watch().current().await?.entry_time.after(leased.tasks.limits.input_timeout);
                let wait = Wait { awaited: Awaited::MessagesOver(inbox.taken), until };
                let (head, number) = (step.wait_for(wait).await?, inbox.taken + 1);
                if let Some(head) = &head {
                    inbox.fill(leased).await?;
                    if let Some(message) = inbox.waiting.front().filter(|_| head.withheld.contains(&number)) {
                        Box::pin(step.release(number, message)).await?;
                    }
                }
                step.record(head.map(|_| number)).await?
            }
        };
        inbox.take(number.ok_or(RunError::InputTimeout)?).ok_or(RunError::Ended)
    }
}

impl Inbox {
    pub(super) fn new(cursor: Cursor, waiting: VecDeque<Message>) -> Self {
        Self { cursor, waiting, taken: 1 }
    }

    async fn fill(&mut self, leased: &LeasedTask) -> Result<(), RunError> {
        while self.waiting.is_empty() {
            match self.cursor.next().await.map(|entry| entry.record) {
                Ok(Record::Message(message)) => self.waiting.push_back(message),
                Ok(_) => {}
                Err(error) => leased.pause(error).await?,
            }
        }
        Ok(())
    }

    /// Passes over any that were taken inside a step, which a replay does not enter.
    fn take(&mut self, number: u64) -> Option<Message> {
        let count = number.saturating_sub(self.taken).max(1);
        self.taken += count;
        self.waiting.drain(..self.waiting.len().min(count as usize)).next_back()
    }
}
