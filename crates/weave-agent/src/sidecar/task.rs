//! What the engine asks of a sidecar: to run a task, and to cancel it at the upstream.

use std::sync::Arc;

use weave_a2a::{Activation, ContextId, Error, ErrorKind, TaskId};
use weave_id::SpiffeId;
use weave_tasks::{Child, Outcome};

use super::{
    Forward, OUTAGE, Sidecar,
    errors::{lost, screened, stopped},
    feed,
    owners::{Link, message_id},
    relay::Relay,
};
use crate::{
    delegation::{Behalf, Mandate},
    outbound::task_with_message,
};

/// Stands for the upstream among a task's children. No peer can have this name.
pub(crate) const UPSTREAM: &str = "the upstream";

impl Sidecar {
    pub(crate) async fn relay(
        &self,
        mandate: Arc<Mandate>,
        extensions: Activation,
        forward: Forward,
    ) -> Outcome {
        self.try_relay(mandate, extensions, forward).await.unwrap_or_else(|error| {
            if let Some(cause) = std::error::Error::source(&error) {
                tracing::warn!(%cause, "the task failed in the sidecar");
            }
            Outcome::failed(error.message())
        })
    }

    /// Tells the upstream that one of our tasks has ended. After an error the engine tries again.
    pub(crate) async fn cancel(
        &self,
        task: &TaskId,
        context: &ContextId,
        caller: &SpiffeId,
        behalf: &Behalf,
    ) -> Result<(), Error> {
        let link = self.link_of(task, context, caller, behalf).await?;
        let client = self.loopback.client(&*self.offer(OUTAGE).await?, &link.caller, &link.behalf, None)?;
        if let Some(theirs) = self.owners.upstream_task(task).await? {
            use ErrorKind::{MethodNotFound, TaskNotCancelable, TaskNotFound, UnsupportedOperation};
            match feed::in_time(OUTAGE, client.cancel_task(theirs.clone())).await {
                Err(error)
                    if matches!(
                        error.kind(),
                        MethodNotFound | TaskNotCancelable | TaskNotFound | UnsupportedOperation
                    ) =>
                {
                    tracing::warn!(%task, kind = error.kind().reason(), "the upstream did not cancel")
                }
                Err(error) if feed::is_passing(&error) => return Err(screened(error)),
                // An agent that has no code for a cancel answers so for ever, so its task's end stops the tries.
                Err(error) => {
                    let read = feed::in_time(OUTAGE, client.get_task(theirs)).await;
                    if !read.is_ok_and(|task| task.status.state.is_terminal()) {
                        return Err(screened(error));
                    }
                }
                Ok(_) => {}
            }
        }
        self.owners.close(task, link).await
    }

    /// If a crash lost the answer to the first message, the upstream's task is found by that message.
    async fn link_of(
        &self,
        task: &TaskId,
        context: &ContextId,
        caller: &SpiffeId,
        behalf: &Behalf,
    ) -> Result<Link, Error> {
        if let Some(link) = self.owners.link(task).await? {
            // The task's own record outranks the link's, which may lack the attester.
            return Ok(Link { behalf: behalf.clone(), ..link });
        }
        let client = self.loopback.client(&*self.offer(OUTAGE).await?, caller, behalf, None)?;
        let theirs = feed::in_time(OUTAGE, task_with_message(&client, &message_id(task, 1))).await?;
        let mut link = self.owners.new_link(caller, behalf, context).await?;
        self.owners.bind(task, context, &mut link, Some(&theirs.id), Some(&theirs.context_id)).await?;
        Ok(link)
    }

    async fn try_relay(
        &self,
        mandate: Arc<Mandate>,
        extensions: Activation,
        forward: Forward,
    ) -> Result<Outcome, Error> {
        let run = &mandate.run;
        let loan = match &self.tokens {
            Some(tokens) => Some(tokens.lend(mandate.clone()).await?),
            None => None,
        };
        let behalf = &mandate.delegation.behalf;
        let link = match forward.opening {
            Some(_) => self.owners.new_link(&mandate.caller, behalf, run.context_id()).await?,
            None => {
                let found = self.link_of(run.task_id(), run.context_id(), &mandate.caller, behalf).await;
                found.map_err(|error| lost().with_source(error))?
            }
        };
        let offer = self.offer(OUTAGE).await?;
        let client = self
            .loopback
            .client(&offer, &link.caller, &link.behalf, loan.as_ref())?
            .with_extensions(extensions.clone())
            .with_trace(mandate.scope.trace.clone());
        let mut relay = Relay {
            owners: &self.owners,
            run,
            action: &forward.action,
            client,
            extensions: extensions.requested(),
            offer: &offer,
            link,
            halted: &self.halted,
        };
        // If the task ends by anything but the upstream's word, the engine has it canceled there.
        let child = Child::new(UPSTREAM, "", run.task_id().clone());
        run.adopt(&child).await.map_err(stopped)?;
        let outcome = match forward.opening {
            Some(opening) => relay.begin(*opening).await,
            None => relay.resume().await,
        };
        if outcome.is_err() && self.owners.link(run.task_id()).await?.is_none() {
            run.disown(&child).await.map_err(stopped)?;
        }
        let outcome = outcome?;
        self.owners.close(run.task_id(), relay.link).await?;
        run.disown(&child).await.map_err(stopped)?;
        Ok(outcome)
    }
}
