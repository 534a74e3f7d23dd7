//! One run of a sidecar's task: the caller's messages go to the upstream, and its news come back.

mod delivery;
mod detach;
mod mirror;

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use weave_a2a::{
    Artifact, Client, Error, Message, Metadata, Part, Task, TaskId, TaskState, TaskStatus, Update,
};
use weave_agent::worker::OUTPUT_ARTIFACT;
use weave_guard::ANY_SKILL;
use weave_tasks::{Outcome, Run};

use self::{
    delivery::{Delivery, question},
    detach::detach_on_drop,
    mirror::{Mirror, without_ids},
};
use crate::{
    errors::{lost, screened, stopped},
    feed::{self, Feed, Manner, OUTAGE},
    forward::{Envelope, Opening},
    offer::Offer,
    owners::{Link, OurTask, Owners, message_id, mixed_up},
};

/// A task that ends this soon never saves its link by itself, and never looks for a follow-up.
const QUICK_TASK_TIME: Duration = Duration::from_millis(20);
/// If the task ends this soon after a whole artifact, the two are saved in one write.
const END_TIME: Duration = Duration::from_millis(2);

pub(crate) struct Relay<'a> {
    pub(crate) owners: &'a Owners,
    pub(crate) run: &'a Run,
    pub(crate) ours: Arc<OurTask>,
    pub(crate) action: &'a str,
    pub(crate) client: Client,
    /// Those that the task's first message activated.
    pub(crate) extensions: &'a [String],
    pub(crate) offer: &'a Offer,
    pub(crate) link: Link,
    pub(crate) halted: &'a CancellationToken,
}

impl Relay<'_> {
    pub(crate) async fn begin(
        &mut self,
        Opening { envelope, instead, .. }: Opening,
    ) -> Result<Outcome, Error> {
        let ours = self.run.context_id().clone();
        match self.start_task(envelope).await {
            Ok((Update::Message(reply), _)) => {
                let mut artifact = Artifact::default();
                (artifact.artifact_id, artifact.parts) = (OUTPUT_ARTIFACT.into(), reply.parts.clone());
                (artifact.metadata, artifact.extensions) = (reply.metadata.clone(), reply.extensions.clone());
                instead.send(Ok(without_ids(reply).with_context(ours))).ok();
                let done = TaskStatus::new(TaskState::Completed, None);
                Ok(Outcome::mirroring(done, Metadata::default()).with_artifact(artifact))
            }
            Ok((first, rest)) => {
                drop(instead);
                let shown =
                    Task::new(self.run.task_id().clone(), ours, TaskStatus::new(TaskState::Working, None));
                let feed = self.feed_of(
                    stream::iter([Ok(first)]).chain(rest).boxed(),
                    self.link.task.clone().ok_or_else(lost)?,
                );
                self.follow(shown, Some(feed), Some(Instant::now() + QUICK_TASK_TIME)).await
            }
            Err(error) => {
                instead.send(Err(error.clone())).ok();
                Err(error)
            }
        }
    }

    async fn start_task(&mut self, envelope: Envelope) -> Result<(Update, Feed), Error> {
        // A drain waits while a step is open.
        let _sending = self.run.step("send");
        let send = envelope.around(self.translated(self.run.message().clone(), 1).await?);
        let manner = if self.offer.streams { Manner::Streaming } else { Manner::Immediate };
        let (owners, client, mut link) = (self.owners.clone(), self.client.clone(), self.link.clone());
        let (ours, run) = (self.ours.clone(), self.run.clone());
        let starting = async move {
            let (first, rest) = feed::send(&client, send, manner).await.map_err(screened)?;
            link.bind(first.task_id().filter(|_| !matches!(first, Update::Message(_))), first.context_id());
            owners.claim(&ours, &link).await?;
            run.set_link(link.to_json());
            Ok::<_, Error>((link, (first, rest)))
        };
        // If our task is canceled meanwhile, the cancel needs the upstream's ID for it.
        let run = self.run.clone();
        let save = async move { _ = Box::pin(run.save_link()).await }.boxed();
        let (link, opened) = detach_on_drop(starting.boxed(), save, self.halted).await?;
        self.link = link;
        Ok(opened)
    }

    pub(crate) async fn resume(&mut self) -> Result<Outcome, Error> {
        self.run.set_link(self.link.to_json());
        let mut shown = self.run.task().await.map_err(stopped)?;
        if !self.link.is_waiting {
            return self.follow(shown, Some(self.feed(None).await?), None).await;
        }
        // Our task is at work again if the answer has come, which the upstream is yet to hear.
        shown.status.state = TaskState::InputRequired;
        self.follow(shown, None, None).await
    }

    /// It looks for no follow-up before `quick_until`, which spares a quick task a read.
    async fn follow(
        &mut self,
        shown: Task,
        mut feed: Option<Feed>,
        quick_until: Option<Instant>,
    ) -> Result<Outcome, Error> {
        let mut mirror = Mirror::new(self.run.clone(), shown);
        // Whether a message may answer a question that the upstream has yet to ask, or to take down.
        let mut has_crossed = false;
        let mut is_link_saved = false;
        // What has come while the update before it was held back.
        let mut ahead = None;
        loop {
            let news = async {
                if let Some(ready) = ahead.take() {
                    return ready;
                }
                // With nothing to listen to, the task parks until its caller speaks.
                let Some(feed) = &mut feed else { return std::future::pending().await };
                if let Some(ready) = feed.next().now_or_never() {
                    return ready;
                }
                // The link goes with the task's next write, unless that could be long in coming.
                if !is_link_saved && let Ok(soon) = timeout(QUICK_TASK_TIME, feed.next()).await {
                    return soon;
                }
                // It is open during the write too, or a slow one would have the task park as if it only awaited a message.
                let listening = self.run.step("listen");
                listening.attached();
                if !is_link_saved {
                    if let Err(error) = Box::pin(self.run.save_link()).await {
                        return Some(Err(stopped(error)));
                    }
                    is_link_saved = true;
                }
                feed.next().await
            };
            tokio::select! {
                biased;
                update = news => {
                    let update = update.ok_or_else(lost)?.map_err(screened)?;
                    self.check_subject(&update)?;
                    if let Some(feed) = feed.as_mut().filter(|_| is_whole_artifact(&update)) {
                        ahead = timeout(END_TIME, feed.next()).await.ok();
                    }
                    let next = ahead.as_ref().and_then(|next| next.as_ref()?.as_ref().ok());
                    let update = match (update, next) {
                        (Update::ArtifactUpdate(last), Some(Update::StatusUpdate(end))) if end.status.state.is_terminal() => {
                            mirror.keep_for_end(last).await.map_err(stopped)?;
                            continue;
                        }
                        (update, _) => update,
                    };
                    let update = feed::in_time(OUTAGE, mirror.with_answer(update, &self.client)).await.map_err(screened)?;
                    let asked = status_of(&update).filter(|status| status.state == TaskState::InputRequired).map(question);
                    if let Some(outcome) = mirror.show(update, self.link.handed).await.map_err(stopped)? {
                        return Ok(outcome);
                    }
                    if mirror.state() == TaskState::InputRequired && !has_crossed {
                        (feed, self.link.is_waiting, self.link.question) = (None, true, asked);
                        Box::pin(self.owners.claim(&self.ours, &self.link)).await?;
                        Box::pin(self.save()).await?;
                    }
                }
                next = async {
                    if let Some(until) = quick_until.filter(|until| Instant::now() < *until) {
                        sleep_until(until).await;
                    }
                    Box::pin(self.run.message_after(self.link.handed)).await
                } => {
                    let (message, memo) = next.map_err(stopped)?;
                    let envelope: Option<Envelope> =
                        serde_json::from_str(memo.as_ref().map_or("null", |memo| memo.get())).map_err(Error::internal)?;
                    let was_waiting = mirror.state().is_interrupted();
                    mirror.took_message();
                    let manner = match (was_waiting, self.offer.streams) {
                        (true, true) => Manner::Streaming,
                        // An immediate answer could still show the question that this message answers.
                        (true, false) => Manner::Blocking,
                        (false, _) => Manner::Immediate,
                    };
                    let _sending = self.run.step("send");
                    let delivery = Box::pin(self.deliver(message, envelope.unwrap_or_default(), manner)).await?;
                    has_crossed = !was_waiting || matches!(delivery, Delivery::Found);
                    let stream = Box::pin(self.show_delivery(delivery, manner, &mut mirror)).await?;
                    if was_waiting {
                        feed = Some(self.feed(stream).await?);
                    }
                }
            }
        }
    }

    /// Gives the stream that the upstream answered with. A message that it refuses leaves the task as it was there.
    async fn show_delivery(
        &mut self,
        delivery: Delivery,
        manner: Manner,
        mirror: &mut Mirror,
    ) -> Result<Option<Feed>, Error> {
        let (said, rest) = match delivery {
            Delivery::Answered(first, rest) => match (*first, manner) {
                (Update::Message(reply), _) => (reply, Some(rest)),
                // The snapshot that opens a stream could still show the question that this message answers.
                (Update::Task(old), Manner::Streaming) if old.status.state.is_interrupted() => {
                    return Ok(Some(rest));
                }
                (first, _) => return Ok(Some(stream::iter([Ok(first)]).chain(rest).boxed())),
            },
            Delivery::Found => return Ok(None),
            Delivery::Refused(error) => {
                (Message::agent(format!("The message was not taken: {}.", screened(error))), None)
            }
        };
        let said = Update::Message(said);
        self.check_subject(&said)?;
        mirror.show(said, self.link.handed).await.map_err(stopped)?;
        Ok(rest)
    }

    /// The task's `number`th message, with no ID that the caller chose, and the skill that policy decided on.
    pub(crate) async fn translated(&self, mut message: Message, number: u64) -> Result<Message, Error> {
        for ours in std::mem::take(&mut message.reference_task_ids) {
            if let Some(link) = Box::pin(self.owners.link(&self.ours.owner(), &ours)).await? {
                message.reference_task_ids.extend(self.owners.upstream_task(&ours, &link).await?);
            }
        }
        message.message_id = message_id(self.run.task_id(), number);
        (message.task_id, message.context_id) = (None, Some(self.link.context.clone()));
        Ok(if self.action == ANY_SKILL { message } else { message.with_skill(self.action) })
    }

    async fn feed(&self, stream: Option<Feed>) -> Result<Feed, Error> {
        let stream = stream.unwrap_or_else(|| stream::empty().boxed());
        Ok(self.feed_of(stream, self.upstream_task().await?))
    }

    fn feed_of(&self, stream: Feed, theirs: TaskId) -> Feed {
        feed::then_polling(stream, self.client.clone(), self.offer.interface.binding, theirs)
    }

    pub(crate) async fn save(&self) -> Result<(), Error> {
        self.run.set_link(self.link.to_json());
        self.run.save_link().await.map_err(stopped)
    }

    pub(crate) async fn upstream_task(&self) -> Result<TaskId, Error> {
        self.owners.upstream_task(&self.ours.id, &self.link).await?.ok_or_else(lost)
    }

    fn check_subject(&self, update: &Update) -> Result<(), Error> {
        let is_ours = update.task_id().is_none_or(|task| Some(task) == self.link.task.as_ref())
            && update.context_id().is_none_or(|context| *context == self.link.context);
        if is_ours { Ok(()) } else { Err(mixed_up()) }
    }
}

fn is_whole_artifact(update: &Update) -> bool {
    let Update::ArtifactUpdate(chunk) = update else { return false };
    // After an empty one the answer is looked for elsewhere, and may bring more artifacts.
    let has_content = chunk.artifact.parts.iter().any(Part::has_content);
    chunk.last_chunk && !chunk.append && chunk.metadata.is_empty() && has_content
}

fn status_of(update: &Update) -> Option<&TaskStatus> {
    match update {
        Update::Task(task) => Some(&task.status),
        Update::StatusUpdate(update) => Some(&update.status),
        _ => None,
    }
}
