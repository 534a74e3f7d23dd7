//! What comes before the outbound guard: for whom the upstream calls, and what it may touch for them.

use std::sync::Arc;

use futures::StreamExt;
use http::HeaderValue;
use weave_a2a::{Call, Error, ErrorKind, EventStream, Handler, Request, Response, async_trait};
use weave_client::{ParentTask, proxy::served_at};
use weave_guard::chain::CHAIN_EXTENSION;

use super::{Egress, EgressCaller, children::Children, token::Grant};

const NO_TOKEN: &str = "the call has no X-Weave-Token, which sidecar.require_token demands; send the one that came with the task";
const BAD_TOKEN: &str = "the X-Weave-Token is not that of a running task";

pub(super) struct EgressGuard {
    pub(super) egress: Egress,
    pub(super) children: Children,
}

#[async_trait]
impl Handler<EgressCaller> for EgressGuard {
    async fn handle(&self, call: Call<EgressCaller>, request: Request) -> Result<Response, Error> {
        let Egress { outbound, tokens, require_token, .. } = &self.egress;
        let EgressCaller { peer, tokens: presented, .. } = &call.caller;
        let grant = match presented.as_slice() {
            // Agents read their peers' public cards as they start, before they have any task.
            [] if *require_token && request != Request::GetAgentCard => Err(NO_TOKEN),
            [] => Ok(None),
            [token] => tokens.redeem(token).await?.map(Some).ok_or(BAD_TOKEN),
            _ => Err("the call has more than one X-Weave-Token"),
        };
        match grant {
            Err(reason) => Err(outbound.relay(peer, None).refuse(&request, reason).await),
            Ok(None) => self.forward(None, call, request).await,
            Ok(Some(grant)) => {
                let forwarding = self.forward(Some(grant.parent_task.clone()), call, request);
                Ok(match while_leased(&grant, forwarding).await?? {
                    Response::Stream(events) => Response::Stream(stream_while_leased(grant, events)),
                    unary => unary,
                })
            }
        }
    }
}

impl EgressGuard {
    async fn forward(
        &self,
        parent_task: Option<Arc<ParentTask>>,
        call: Call<EgressCaller>,
        mut request: Request,
    ) -> Result<Response, Error> {
        let EgressCaller { host, path, peer, budgets, .. } = call.caller.clone();
        let owned = self.children.owned(&peer, parent_task.as_deref());
        if let Request::ListTasks(list) = request {
            let call = call.with_caller(());
            let ask =
                |request| self.egress.outbound.relay(&peer, parent_task.clone()).pass(call.clone(), request);
            return Box::pin(owned.list(list, ask)).await.map(Response::Tasks);
        }
        let relay = self.egress.outbound.relay(&peer, parent_task);

        let origin = match request.task_id() {
            Some(task) => Some(owned.origin(task).await?),
            None => None,
        };
        if let Request::SendMessage(send) | Request::SendStreamingMessage(send) = &mut request {
            // The chain is ours to write. Policy does not read a message that is marked as a renewal.
            send.metadata.remove(CHAIN_EXTENSION);
            send.message.metadata.remove(CHAIN_EXTENSION);
            owned.admit(&send.message).await?;
        }
        let mut call = call.with_caller(());
        call.idempotency_key = call.idempotency_key.map(|key| owned.idempotency_key(&key));

        match origin {
            Some(origin) => {
                let response = Box::pin(relay.follow_up(origin.clone(), call, request)).await?;
                owned.claim_all(origin, response).await
            }
            None if request.as_send().is_some() => {
                let (origin, response) = Box::pin(relay.start(budget(&budgets)?, call, request)).await?;
                owned.claim_all(origin, response).await
            }
            None => Ok(served_at(&host, &path, relay.pass(call, request).await?)),
        }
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
