//! What comes before the outbound guard: for whom the upstream calls, and what it may touch for them.

use std::sync::Arc;

use futures::StreamExt;
use http::HeaderValue;
use weave_a2a::{Call, Error, ErrorKind, EventStream, Handler, Request, Response, async_trait};
use weave_client::{StartTerms, proxy::served_at};
use weave_guard::{chain::CHAIN_EXTENSION, jws};

use super::{Egress, EgressCaller, token::Grant};

const NO_TOKEN: &str = "the call has no X-Weave-Token, which sidecar.require_token demands; send the one that came with the task";
const BAD_TOKEN: &str = "the X-Weave-Token is not that of a running task";

pub(super) struct EgressGuard(pub(super) Egress);

#[async_trait]
impl Handler<EgressCaller> for EgressGuard {
    async fn handle(&self, call: Call<EgressCaller>, request: Request) -> Result<Response, Error> {
        let Egress { outbound, tokens, require_token, .. } = &self.0;
        let EgressCaller { peer, tokens: presented, .. } = &call.caller;
        let grant = match presented.as_slice() {
            // Agents read their peers' public cards as they start, before they have any task.
            [] if *require_token && request != Request::GetAgentCard => Err(NO_TOKEN),
            [] => Ok(None),
            [token] => tokens.redeem(token.as_bytes()).await?.map(Some).ok_or(BAD_TOKEN),
            _ => Err("the call has more than one X-Weave-Token"),
        };
        match grant {
            Err(reason) => Err(outbound.relay(peer, None).refuse(&request, reason).await),
            Ok(grant) => self.forward_under(grant, call, request).await,
        }
    }
}

impl EgressGuard {
    pub(super) async fn forward_under(
        &self,
        grant: Option<Arc<Grant>>,
        call: Call<EgressCaller>,
        request: Request,
    ) -> Result<Response, Error> {
        let Some(grant) = grant else { return self.forward(None, call, request).await };
        Ok(match while_leased(&grant, self.forward(Some(&grant), call, request)).await?? {
            Response::Stream(events) => Response::Stream(stream_while_leased(grant, events)),
            unary => unary,
        })
    }

    async fn forward(
        &self,
        grant: Option<&Grant>,
        call: Call<EgressCaller>,
        mut request: Request,
    ) -> Result<Response, Error> {
        let Egress { outbound, children, contexts, .. } = &self.0;
        let EgressCaller { host, path, peer, budgets, detaches, give_up, .. } = call.caller.clone();
        let parent_task = grant.map(|grant| grant.parent_task.clone());
        let owned =
            parent_task.as_ref().map_or_else(|| children.of_no_task(&peer), |it| it.children_at(&peer));
        if let Request::ListTasks(list) = request {
            let call = call.with_caller(());
            let ask = |request| outbound.relay(&peer, parent_task.clone()).pass(call.clone(), request);
            return Box::pin(self.0.list(&owned, list, ask)).await.map(Response::Tasks);
        }
        let (relay, is_detached) =
            (outbound.relay(&peer, parent_task).waiting_until(give_up), is_detached(&detaches)?);

        let origin = match request.task_id() {
            Some(task) => Some(owned.origin(task).await?),
            None => None,
        };
        if let Request::SendMessage(send) | Request::SendStreamingMessage(send) = &mut request {
            // The chain is ours to write. Policy does not read a message that is marked as a renewal.
            send.metadata.remove(CHAIN_EXTENSION);
            send.message.metadata.remove(CHAIN_EXTENSION);
            contexts.admit(&owned, &send.message).await?;
        }
        let mut call = call.with_caller(());
        // A second start of a detached task would not end with its parent, so a repeated message is taken for a repeat.
        let first_message = request.as_send().filter(|_| is_detached && origin.is_none());
        let key = call.idempotency_key.take().or(first_message.map(|send| send.message.message_id.clone()));
        // This keeps a key that the upstream reuses from finding another owner's task.
        let key = key.map(|key| jws::digest(format!("{} {}", owned.owner(), owned.name(&key)).as_bytes()));
        call.idempotency_key.clone_from(&key);

        let task = request.task_id().cloned();
        let response = match origin {
            Some(origin) => Box::pin(relay.follow_up(owned.clone(), origin, call, request)).await?,
            None if request.as_send().is_some() => {
                let terms = StartTerms { budget: budget(&budgets)?, is_detached };
                Box::pin(relay.start(owned.clone(), terms, call, request)).await?
            }
            None => return Ok(served_at(&host, &path, relay.pass(call, request).await?)),
        };
        if let Some(grant) = grant {
            grant.interrupted.take_up(&peer, task.as_ref(), key.as_deref());
        }
        contexts.claim_in(owned, response).await
    }
}

async fn while_leased<T>(grant: &Grant, work: impl Future<Output = T>) -> Result<T, Error> {
    let ended = || Error::new(ErrorKind::ConnectionLost, "the token's task stopped running during the call");
    grant.ended.run_until_cancelled(work).await.ok_or_else(ended)
}

fn stream_while_leased(grant: Arc<Grant>, mut events: EventStream) -> EventStream {
    Box::pin(async_stream::try_stream! {
        while let Some(event) = while_leased(&grant, events.next()).await? {
            yield event?;
        }
    })
}

fn is_detached(values: &[HeaderValue]) -> Result<bool, Error> {
    let is_detached = match values {
        [] => Some(false),
        [value] => value.to_str().ok().and_then(|text| text.to_ascii_lowercase().parse().ok()),
        _ => None,
    };
    is_detached.ok_or_else(|| Error::invalid_field("X-Weave-Detach", "expected true or false, once"))
}

fn budget(values: &[HeaderValue]) -> Result<Option<u32>, Error> {
    let cents = match values {
        [] => return Ok(None),
        [value] => value.to_str().ok().and_then(|cents| cents.parse().ok()),
        _ => None,
    };
    cents
        .map(Some)
        .ok_or_else(|| Error::invalid_field("X-Weave-Budget", "expected one whole number of cents"))
}
