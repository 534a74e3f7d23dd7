//! The outbound guard's part in delegation: our link on each send, and a fresh one when a task asks.

use std::time::Duration;

use futures::StreamExt;
use weave_a2a::{
    Call, Client, Error, EventStream, Handler, Message, Remote, Reply, Request, Response, SendMessage, Task,
    TaskId, TaskStatus, Update,
};
use weave_guard::chain::{
    CHAIN_EXTENSION, EXPIRED, Rights, about_renewal_without, awaits_renewal, spent_link,
};

use super::{adoption::Callee, guard::OutboundGuard};

/// Keeps an identity that is about to expire from being asked again and again at full speed.
const RENEWAL_PAUSE: Duration = Duration::from_millis(50);
const SIGNING_TRIES: usize = 3;

impl OutboundGuard {
    /// Adds the shared-secret signature, if we have a secret and the callee asks for one.
    pub(super) async fn sign_and_forward(
        &self,
        remote: &Remote,
        mut call: Call<()>,
        mut request: Request,
        rights: Option<Rights>,
    ) -> Result<Response, Error> {
        let (roster, target) = (self.outbound.policy.roster(), &self.route.target);
        let signing = self.outbound.settings.message_signing.as_ref();
        let Some(signing) = signing.filter(|_| roster.external(target).is_none()) else {
            return self.forward(remote, call, request, rights).await;
        };
        // A wait for a renewal comes first, or the signature could go stale during it.
        if rights.is_some() {
            self.options.confirm().await?;
        }
        let asked = call.extensions.clone();
        signing.sign((roster.own_id(), target), remote, &mut call, &mut request).await?;
        let sent = call.extensions.clone();
        let response = self.forward(remote, call, request, rights).await;
        for uri in sent.activated() {
            asked.activate(&uri);
        }
        response
    }

    /// Sends a request, with a chain if it is a send and the callee takes one.
    pub(super) async fn forward(
        &self,
        remote: &Remote,
        mut call: Call<()>,
        mut request: Request,
        rights: Option<Rights>,
    ) -> Result<Response, Error> {
        let Some(rights) = rights else { return remote.handle(call, request).await };
        if !self.outbound.is_built_on_weave(&self.route.target, &Client::new(remote.clone())).await? {
            self.options.confirm().await?;
            return self.send_to(Callee::Other, remote, call, request).await;
        }
        let callee = Callee::Weave { deadline: rights.deadline };
        call.idempotency_key.get_or_insert_with(|| TaskId::generate().to_string());
        let mut tries = 0;
        loop {
            if let Request::SendMessage(send) | Request::SendStreamingMessage(send) = &mut request {
                let digest = weave_guard::chain::request_digest(send, call.idempotency_key.as_deref());
                let identity = self.outbound.transport.identity();
                let delegation = self.options.confirm_without(spent_link(&send.message)).await?;
                let chain =
                    self.options.chain(delegation, identity, &self.route.target, rights.clone(), digest)?;
                send.metadata.insert(CHAIN_EXTENSION.into(), chain);
            }
            tries += 1;
            match self.send_to(callee, remote, call.clone(), request.clone()).await {
                // The callee was out of reach for longer than the links lasted.
                Err(error)
                    if tries < SIGNING_TRIES
                        && error.metadata().get(EXPIRED.0).is_some_and(|why| why == EXPIRED.1) => {}
                outcome => return outcome,
            }
        }
    }

    /// Answers each request for a renewal that the response shows, now or later in its stream.
    pub(super) async fn renewing(&self, mut response: Response, blocks: bool) -> Result<Response, Error> {
        loop {
            response =
                match response {
                    Response::Reply(Reply::Task(task)) if blocks && awaits_renewal(&task.status) => {
                        tokio::time::sleep(RENEWAL_PAUSE).await;
                        Box::pin(self.decide_and_send(
                            Call::new(()),
                            Request::SendMessage(renewal(task.id, &task.status)),
                        ))
                        .await?
                    }
                    Response::Stream(events) => {
                        return Ok(Response::Stream(self.clone().renewing_stream(events)));
                    }
                    other => return Ok(other),
                };
        }
    }

    /// Answers a request for a renewal that a read has shown. If that fails, the task goes on showing it.
    pub(super) async fn renewed(&self, mut task: Task) -> Task {
        if awaits_renewal(&task.status) {
            let send = Request::SendMessage(renewal(task.id.clone(), &task.status).returning_immediately());
            if let Ok(Response::Reply(Reply::Task(now))) =
                Box::pin(self.decide_and_send(Call::new(()), send)).await
                && !now.status.state.is_terminal()
            {
                task.status = now.status;
            }
        }
        task
    }

    fn renewing_stream(self, mut events: EventStream) -> EventStream {
        Box::pin(async_stream::try_stream! {
            while let Some(event) = events.next().await.transpose()? {
                let shown = match &event.update {
                    Update::Task(task) => Some((&task.id, &task.status)),
                    Update::StatusUpdate(update) => Some((&update.task_id, &update.status)),
                    _ => None,
                };
                if let Some((task, status)) = shown.filter(|(_, status)| awaits_renewal(status)) {
                    tokio::time::sleep(RENEWAL_PAUSE).await;
                    let send = Request::SendMessage(renewal(task.clone(), status).returning_immediately());
                    // A replayed request may be long answered, and its task over.
                    match Box::pin(self.decide_and_send(Call::new(()), send)).await {
                        Err(error) if error.kind() != weave_a2a::ErrorKind::UnsupportedOperation => Err(error)?,
                        _ => {}
                    }
                }
                yield event;
            }
        })
    }
}

/// The answer to the request in `status`.
pub(super) fn renewal(task: TaskId, status: &TaskStatus) -> SendMessage {
    let message = Message::user("Here is a fresh delegation chain.").with_task(task);
    about_renewal_without(message, status.message.as_ref().and_then(spent_link)).into()
}
