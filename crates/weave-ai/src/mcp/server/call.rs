//! `tools/call`: one try at a tool, and what a client is told of a call that has not ended.

use std::{pin::pin, time::Duration};

use serde_json::{Value, json, value::RawValue};
use tokio::{sync::mpsc, time::sleep};

use super::{Exchange, request::Params};
use crate::mcp::{
    fleet::{Answer, Outcome, Target, Wait, raw, tool_error},
    message::{self, INVALID_PARAMS, Progress, RpcError},
};

/// How long a call waits for a person before its client is told that it is pending.
pub(super) const BRIEF_WAIT: Duration = Duration::from_secs(5);
/// Clients give up on a call that shows no progress, so an agent's silence is reported too.
const SILENCE: Duration = Duration::from_secs(3);
const MAX_QUEUED_NOTES: usize = 64;

impl Exchange {
    pub(super) async fn call_tool(&self, mut params: Params) -> Answer {
        let name =
            params.name.take().ok_or_else(|| RpcError::new(INVALID_PARAMS, "the call names no tool"))?;
        let arguments = Value::Object(params.arguments.take().unwrap_or_default());
        let target = match &self.server {
            Some(server) => Target::Server { server: server.clone(), tool: name, arguments },
            None => match Box::pin(self.endpoint.fleet.find(&self.requester, name, arguments)).await {
                Ok(target) => target,
                Err(refusal) => return Box::pin(self.refuse_call(refusal)).await,
            },
        };
        match params.progress_token() {
            Some(token) if self.outbox.is_some() => Box::pin(self.reporting(token, target, &params)).await,
            _ => self.call(target, &params, None).await,
        }
    }

    async fn call(
        &self,
        target: Target,
        params: &Params,
        progress: Option<mpsc::Sender<Progress>>,
    ) -> Answer {
        let wait = Wait { for_person: BRIEF_WAIT, for_work: None, progress };
        let outcome = match &params.request_state {
            Some(state) => Box::pin(self.take_answer(&target, state, params, &wait)).await?,
            None if self.client.takes_tasks => return Box::pin(self.call_as_task(target, wait)).await,
            None => self.endpoint.fleet.call(&self.requester, target, &wait).await,
        };
        match outcome {
            Outcome::Over(answer) => answer,
            open => Box::pin(self.conclude(open, &wait)).await,
        }
    }

    /// The answer to a call that stopped at `outcome`, once this client has been asked what it can be.
    pub(super) async fn conclude(&self, mut outcome: Outcome, wait: &Wait) -> Answer {
        loop {
            outcome = match outcome {
                Outcome::Over(answer) => return answer,
                Outcome::Canceled(why) => return Ok(tool_error(why)),
                Outcome::Unsent(why) => return Ok(pending(&format!("{why}, and has not been made"))),
                Outcome::Open(at, why) if self.client.takes_tasks => return self.peers_task(at, why).await,
                Outcome::Open(at, why) => return Ok(pending(&format!("{why}; {at}"))),
                Outcome::Question(at, question) if !self.client.can_elicit => {
                    return Ok(question.unasked(&at));
                }
                Outcome::Question(at, question) if self.client.is_stateless => {
                    return self.require_input(at, &question).await;
                }
                Outcome::Question(at, question) => {
                    let open_call = self.endpoint.fleet.peers.cancel_on_drop(&self.requester, &at);
                    let outcome = self.elicit(&at, &question, None, wait).await;
                    open_call.disarm();
                    outcome
                }
            }
        }
    }

    /// Makes the call, and passes its progress on until it is answered.
    async fn reporting(&self, token: &RawValue, target: Target, params: &Params) -> Answer {
        // An agent's notes have no numbers, so they are counted.
        let (is_counted, mut count) = (matches!(target, Target::Peer(_)), 0.0);
        let mut report = |mut note: Progress| {
            if is_counted {
                count += 1.0;
                note.progress = count;
            }
            let mut params = json!(note);
            params["progressToken"] = json!(token);
            // A client that reads slowly misses notes, and holds nothing up.
            let notification = message::notification("notifications/progress", &params);
            self.outbox.iter().for_each(|outbox| drop(outbox.try_send(notification.clone())));
        };
        let (sender, mut notes) = mpsc::channel(MAX_QUEUED_NOTES);
        let mut calling = pin!(self.call(target, params, Some(sender)));
        let answer = loop {
            tokio::select! {
                biased;
                answer = &mut calling => break answer,
                Some(note) = notes.recv() => report(note),
                () = sleep(SILENCE), if is_counted => report(Progress { progress: 0.0, total: None, message: None }),
            }
        };
        while let Ok(note) = notes.try_recv() {
            report(note);
        }
        answer
    }
}

/// It is an error, so that no model takes it for the tool's own result.
fn pending(why: &str) -> Box<RawValue> {
    let text = format!(
        "pending: {why}. Repeat this call later, with exactly the same arguments, to get its result. \
         It will take effect only once."
    );
    raw(
        &json!({"content": [{"type": "text", "text": text}], "isError": true, "_meta": {"weave/pending": true}}),
    )
}
