//! A mixed load, and the promises that must hold for it whatever happens to the agent.

use std::{cell::Cell, time::Duration};

use futures::{StreamExt, TryStreamExt, future::join_all};
use serde_json::json;
use weave::a2a::{
    Client, ContextId, Error, ErrorKind, Event, EventStream, ListTasks, Message, SendMessage, Task, TaskId,
    TaskState, Timestamp, Update,
};

use crate::fleet::{PATIENCE, eventually, in_time};

pub(crate) const INTERRUPTED: &str =
    "the agent stopped while the task was running, and its work is not durable";
const SKILLS: [&str; 5] = ["echo", "count", "greet", "chat", "relay"];
const CALLERS_PER_SKILL: usize = 2;
const CHAT_MESSAGES: usize = 3;

/// A task that was acknowledged, and all that its caller was told about it.
pub(crate) struct Followed {
    pub(crate) task: Task,
    pub(crate) skill: String,
    acknowledged: Timestamp,
    events: Vec<Event>,
    stream: EventStream,
}

pub(crate) fn count(to: u64, delay_ms: u64) -> Message {
    Message::user(json!({"to": to, "delay_ms": delay_ms})).with_skill("count")
}

/// Has the agent `back` count.
pub(crate) fn relayed_count(to: u64, delay_ms: u64) -> Message {
    let relay = json!({"target": "back", "capability": "count", "input": {"to": to, "delay_ms": delay_ms}});
    Message::user(relay).with_skill("relay")
}

pub(crate) fn counted(to: u64) -> String {
    (1..=to).map(|number| number.to_string()).collect()
}

pub(crate) async fn stored_tasks(client: &Client) -> usize {
    until_answered(|| client.list_tasks(ListTasks::default())).await.total_size.try_into().unwrap()
}

/// Keeps `client`'s agent busy while `faults` run, then checks every task against the store.
pub(crate) async fn under_load(
    client: &Client,
    seed: u64,
    faults: impl Future<Output = ()>,
) -> Vec<Followed> {
    let (context, is_over) = (ContextId::generate(), Cell::new(false));
    let mut seeds = fastrand::Rng::with_seed(seed);
    let callers = SKILLS.repeat(CALLERS_PER_SKILL).into_iter().map(|skill| {
        let (mut random, context, is_over) = (seeds.fork(), &context, &is_over);
        async move {
            let mut done = Vec::new();
            while !is_over.get() {
                done.push(one_task(client, skill, context, &mut random).await);
                tokio::time::sleep(Duration::from_millis(random.u64(..200))).await;
            }
            done
        }
    });
    let (done, ()) = tokio::join!(join_all(callers), async {
        faults.await;
        is_over.set(true);
    });
    let done: Vec<_> = done.into_iter().flatten().collect();

    for batch in done.chunks(16) {
        join_all(batch.iter().map(|followed| followed.check_against_store(client))).await;
    }
    let mut ours = ListTasks::default();
    ours.context_id = Some(context);
    let stored = until_answered(|| client.list_tasks(ours.clone())).await.total_size;
    assert_eq!(usize::try_from(stored).unwrap(), done.len(), "a repeated send made a second task");
    done
}

async fn one_task(client: &Client, skill: &str, context: &ContextId, random: &mut fastrand::Rng) -> Followed {
    let (to, word) = (random.u64(5..30), format!("word {}", random.u32(..)));
    let (message, output) = match skill {
        "count" => (count(to, 15), counted(to)),
        "relay" => (relayed_count(to, 15), counted(to)),
        "greet" => (Message::user(json!({})), format!("Hello, {word}")),
        _ => (Message::user(word.as_str()), word.clone()),
    };
    let mut followed = Followed::send(client, message.with_skill(skill).with_context(context.clone())).await;
    match skill {
        "greet" => followed.answer(client, &word).await,
        "chat" => {
            followed.chat(client).await;
            return followed;
        }
        _ => {}
    }
    let task = followed.end().await;
    if task.status.state == TaskState::Failed && matches!(skill, "echo" | "count") {
        assert_eq!(task.status.text(), INTERRUPTED);
        assert!(output.starts_with(task.output().as_str().unwrap_or_default()), "{task:?}");
    } else {
        assert_eq!((task.status.state, task.output()), (TaskState::Completed, output.into()), "{task:?}");
    }
    followed
}

impl Followed {
    /// Repeats the send under one key until it is acknowledged. From then on the client must cope by itself.
    pub(crate) async fn send(client: &Client, message: Message) -> Self {
        let (first, stream) = open(client, &message).await;
        let skill = message.skill().unwrap().unwrap_or("echo").to_owned();
        let mut followed =
            Self { task: Task::default(), skill, acknowledged: Timestamp::now(), events: Vec::new(), stream };
        followed.take(first);
        followed
    }

    pub(crate) fn id(&self) -> TaskId {
        self.task.id.clone()
    }

    /// Reads events until the task is as wanted.
    pub(crate) async fn until(&mut self, is_wanted: impl Fn(&Task) -> bool) -> &Task {
        while !is_wanted(&self.task) {
            match tokio::time::timeout(PATIENCE, self.stream.next()).await {
                Ok(Some(Ok(event))) => self.take(event),
                other => panic!("the {} stream gave {other:?} after {:?}", self.skill, self.task),
            }
        }
        &self.task
    }

    pub(crate) async fn end(&mut self) -> &Task {
        self.until(|task| task.status.state.is_terminal()).await
    }

    /// Waits for the task's question, and follows it on from the answer.
    pub(crate) async fn answer(&mut self, client: &Client, text: &str) {
        self.until(|task| task.status.state == TaskState::InputRequired).await;
        let (first, stream) = open(client, &Message::user(text).with_task(self.id())).await;
        self.stream = stream;
        self.take(first);
    }

    /// Whether the task was acknowledged before `moment` and ended after it.
    pub(crate) fn spans(&self, moment: Timestamp) -> bool {
        self.acknowledged < moment && Some(moment) < self.task.status.timestamp
    }

    /// The store must hold what the caller was told, and nothing more.
    pub(crate) async fn check_against_store(&self, client: &Client) {
        let stored = until_answered(|| client.get_task(self.id())).await;
        assert_eq!((&stored.status, &stored.artifacts), (&self.task.status, &self.task.artifacts));

        let replay = until_answered(|| client.subscribe_after(self.id(), 0)).await;
        let replay: Vec<_> = in_time(replay.try_collect()).await.unwrap();
        assert_eq!(replay.len(), self.events.len(), "{replay:?}");
        for (stored, told) in replay.iter().zip(&self.events) {
            match &told.update {
                Update::Task(snapshot) => assert_eq!(stored.update.state(), Some(snapshot.status.state)),
                _ => assert_eq!(stored, told),
            }
        }
        let is_past_the_end = until_answered(|| async {
            match client.subscribe_after(self.id(), self.events.len() as u64 + 1).await {
                Err(error) if error.kind() == ErrorKind::InvalidParams => Ok(true),
                other => other.map(|_| false),
            }
        });
        assert!(is_past_the_end.await, "{} has events after its last", self.task.id);
    }

    async fn chat(&mut self, client: &Client) {
        let expected: Vec<_> = (1..=CHAT_MESSAGES).map(|messages| format!("history: {messages}")).collect();
        for (turn, reply) in expected.iter().enumerate() {
            if turn > 0 {
                let more =
                    SendMessage::from(Message::user("more").with_task(self.id())).returning_immediately();
                let keyed = client.with_idempotency_key(&more.message.message_id);
                until_answered(|| keyed.send_message(more.clone())).await;
            }
            self.until(|task| task.status.text() == *reply).await;
        }
        let id = self.id();
        until_answered(|| async {
            match client.cancel_task(id.clone()).await {
                // The answer to an earlier try was lost.
                Err(error) if error.kind() == ErrorKind::TaskNotCancelable => Ok(()),
                other => other.map(drop),
            }
        })
        .await;
        assert_eq!(self.end().await.status.state, TaskState::Canceled);
        let replies = self.task.history.iter().map(Message::text).filter(|text| text.starts_with("history"));
        assert_eq!(replies.collect::<Vec<_>>(), expected, "each message is handled once");
    }

    fn take(&mut self, event: Event) {
        assert_eq!(event.sequence, Some(self.events.len() as u64 + 1), "a gap or a repeat: {event:?}");
        self.task.apply(event.update.clone());
        self.events.push(event);
    }
}

async fn open(client: &Client, message: &Message) -> (Event, EventStream) {
    let keyed = client.with_idempotency_key(&message.message_id);
    until_answered(|| async {
        let mut stream = keyed.send_streaming_message(message.clone()).await?;
        Ok((stream.next().await.unwrap()?, stream))
    })
    .await
}

/// Tries again after the errors that invite it. Any other fails the test.
pub(crate) async fn until_answered<T, F: Future<Output = Result<T, Error>>>(request: impl Fn() -> F) -> T {
    use ErrorKind::{ConnectionLost, Unavailable, Unreachable};
    eventually(async || match request().await {
        Ok(answer) => Some(answer),
        Err(error) if matches!(error.kind(), Unreachable | Unavailable | ConnectionLost) => None,
        Err(error) => panic!("an error that is not retryable: {error:?}"),
    })
    .await
}
