//! What the engine asks of a sidecar: to run a task, and to cancel it at the upstream.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::sync::oneshot;
use weave_a2a::{Activation, Error, Message, SendMessage, TaskState};
use weave_agent::worker::{TaskRun, Work};
use weave_client::{ParentTask, ends_cancel, task_with_message};
use weave_guard::chain::Behalf;
use weave_id::SpiffeId;
use weave_tasks::{Child, Origin, Outcome};

use super::Sidecar;
use crate::{
    egress::{Interrupted, TokenLease},
    errors::{lost, screened, stopped},
    feed::{self, OUTAGE},
    forward::{Envelope, Opening},
    offer::Offer,
    owners::{Link, OurTask, message_id},
    relay::Relay,
};

/// Stands for the upstream among a task's children. No peer can have this name.
const UPSTREAM: &str = "the upstream";
/// A caller waits this long to learn whether there will be a task at all. After that it gets the task.
const FIRST_ANSWER_TIME: Duration = Duration::from_secs(10);
/// The same, for a caller that asked not to wait.
const SHORT_FIRST_ANSWER_TIME: Duration = Duration::from_secs(1);

/// Work for the upstream.
pub(super) struct Forward {
    sidecar: Arc<Sidecar>,
    action: Arc<str>,
    timeout: Option<Duration>,
    /// Only a task's first run has one, so a first message is never sent twice.
    opening: Option<Opening>,
    first_answer: Option<(oneshot::Receiver<Result<Message, Error>>, Duration)>,
}

impl Forward {
    pub(super) fn new(sidecar: Arc<Sidecar>, offer: &Offer, send: &SendMessage) -> Result<Self, Error> {
        let (action, timeout) = offer.select(&send.message)?;
        let (instead, answer) = oneshot::channel();
        let wait =
            if send.configuration.return_immediately { SHORT_FIRST_ANSWER_TIME } else { FIRST_ANSWER_TIME };
        let is_new_context = send.message.context_id.is_none();
        let opening = Some(Opening { envelope: Envelope::default(), is_new_context, instead });
        Ok(Self { sidecar, action: action.into(), timeout, opening, first_answer: Some((answer, wait)) })
    }

    /// For a task whose first message has waited for approval. Its caller has the task, and waits for no reply.
    pub(super) fn after_wait(
        sidecar: Arc<Sidecar>,
        action: Arc<str>,
        timeout: Option<Duration>,
        envelope: Envelope,
    ) -> Self {
        let opening = Some(Opening { envelope, is_new_context: false, instead: oneshot::channel().0 });
        Self { sidecar, action, timeout, opening, first_answer: None }
    }

    /// For a task that runs again.
    pub(super) fn again(sidecar: Arc<Sidecar>, action: Arc<str>) -> Self {
        Self { sidecar, action, timeout: None, opening: None, first_answer: None }
    }

    async fn relay(self, parent: Arc<ParentTask>, extensions: Activation) -> Result<Outcome, Error> {
        let Some(tokens) = &self.sidecar.tokens else { return self.mirror(&parent, extensions, None).await };
        let lease =
            Box::pin(async { tokens.lease(parent.clone(), self.interrupted(&parent).await?).await }).await?;
        let outcome = Box::pin(self.mirror(&parent, extensions, Some(&lease))).await;
        if !outcome.as_ref().is_ok_and(|outcome| outcome.state() == TaskState::Canceled) {
            Box::pin(lease.spare_interrupted()).await?;
        }
        outcome
    }

    /// A task runs again after a restart, or after a wait for its caller. In such a wait it has no call open.
    async fn interrupted(&self, parent: &ParentTask) -> Result<Interrupted, Error> {
        if self.opening.is_some() {
            return Ok(Interrupted::default());
        }
        match self.sidecar.owners.link(parent.run.owner(), parent.run.task_id()).await {
            Ok(Some(link)) if link.is_waiting => Ok(Interrupted::default()),
            _ => Interrupted::of(parent).await,
        }
    }

    async fn mirror(
        self,
        parent: &ParentTask,
        extensions: Activation,
        lease: Option<&TokenLease>,
    ) -> Result<Outcome, Error> {
        let (Self { sidecar, action, opening, .. }, run) = (self, &parent.run);
        let ours = OurTask {
            id: run.task_id().clone(),
            context: run.context_id().clone(),
            caller: parent.caller.clone(),
            behalf: parent.delegation.behalf.clone(),
        };
        let link = match &opening {
            Some(opening) => sidecar.owners.new_link(&ours, opening.is_new_context).await?,
            None => Box::pin(sidecar.link_of(&ours)).await.map_err(|error| lost().with_source(error))?,
        };
        let offer = sidecar.offer(OUTAGE).await?;
        let client = (sidecar.loopback.client(&offer.interface, &ours.caller, &ours.behalf, lease)?)
            .with_extensions(extensions.clone())
            .with_trace(parent.scope.trace.clone());
        let mut relay = Relay {
            owners: &sidecar.owners,
            run,
            ours: Arc::new(ours),
            action: &action,
            client,
            extensions: extensions.requested(),
            offer: &offer,
            link,
            halted: &sidecar.halted,
        };
        let outcome = match opening {
            Some(opening) => relay.begin(opening).await,
            None => Box::pin(relay.resume()).await,
        };
        // Otherwise a task that ends by anything but the upstream's word is canceled there.
        if outcome.is_err() && relay.link.task.is_none() {
            Box::pin(run.disown(&Child::new(UPSTREAM, "", run.task_id().clone()))).await.map_err(stopped)?;
        }
        outcome
    }
}

impl Work for Forward {
    fn run(self: Box<Self>, task: TaskRun) -> BoxFuture<'static, Outcome> {
        let relaying = self.relay(task.parent_task(), Activation::requesting(task.extensions()));
        Box::pin(relaying.map(|outcome| {
            outcome.unwrap_or_else(|error| {
                if let Some(cause) = std::error::Error::source(&error) {
                    tracing::warn!(%cause, "the task failed in the sidecar");
                }
                Outcome::failed(error.message())
            })
        }))
    }

    fn read_send(&mut self, send: &SendMessage) {
        if let Some(opening) = &mut self.opening {
            opening.envelope = Envelope::of(send, &[]);
        }
    }

    fn is_durable(&self) -> bool {
        true
    }

    fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    fn mirrors(&self) -> Option<&'static str> {
        Some(UPSTREAM)
    }

    fn late_reply(&mut self) -> Option<BoxFuture<'static, Option<Result<Message, Error>>>> {
        let (answer, wait) = self.first_answer.take()?;
        Some(Box::pin(async move { tokio::time::timeout(wait, answer).await.ok()?.ok() }))
    }
}

impl Sidecar {
    /// Tells the upstream that one of our tasks has ended. After an error the engine tries again.
    pub(super) async fn cancel(
        &self,
        caller: &SpiffeId,
        behalf: &Behalf,
        origin: &Origin,
    ) -> Result<(), Error> {
        let ours = OurTask::of(origin, caller, behalf);
        let link = self.link_of(&ours).await?;
        let Some(theirs) = self.owners.upstream_task(&ours.id, &link).await? else { return Ok(()) };
        let client = self.loopback.client(&self.offer(OUTAGE).await?.interface, caller, behalf, None)?;
        match feed::in_time(OUTAGE, client.cancel_task(theirs.clone())).await {
            Ok(_) => Ok(()),
            Err(error) if ends_cancel(&error) => {
                tracing::warn!(task = %ours.id, kind = error.kind().reason(), "the upstream did not cancel");
                Ok(())
            }
            Err(error) if feed::is_passing(&error) => Err(screened(error)),
            // An agent that has no code for a cancel answers so for ever, so its task's end stops the tries.
            Err(error) => match feed::in_time(OUTAGE, client.get_task(theirs)).await {
                Ok(task) if task.status.state.is_terminal() => Ok(()),
                _ => Err(screened(error)),
            },
        }
    }

    /// If a crash lost the answer to the first message, the upstream's task is found by that message.
    async fn link_of(&self, ours: &OurTask) -> Result<Link, Error> {
        if let Some(link) = self.owners.link(&ours.owner(), &ours.id).await? {
            return Ok(link);
        }
        let client =
            self.loopback.client(&self.offer(OUTAGE).await?.interface, &ours.caller, &ours.behalf, None)?;
        let theirs = feed::in_time(OUTAGE, task_with_message(&client, &message_id(&ours.id, 1))).await?;
        let mut link = self.owners.new_link(ours, false).await?;
        link.bind(Some(&theirs.id), Some(&theirs.context_id));
        self.owners.claim(ours, &link).await.map(|()| link)
    }
}
