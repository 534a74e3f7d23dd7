//! An agent's question, as a form with one field.
//!
//! In 2026-07-28 the question ends the request, and the client calls again with the answer. Before that revision we
//! send a request of our own, while the client's stays open.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;
use uuid::Uuid;

use super::{Exchange, request::Params, tasks::related_task};
use crate::mcp::{
    fleet::{Answer, Outcome, PeerTask, Question, Target, Wait, raw},
    message::{self, INVALID_PARAMS, RpcError},
};

/// The name of the field, and of the input request.
const ANSWER: &str = "answer";
const TIME_TO_ANSWER: Duration = Duration::from_secs(60 * 60);

/// What `requestState` holds.
#[derive(Serialize, Deserialize)]
struct Asked {
    at: PeerTask,
    question: String,
}

/// What a person has made of a form.
pub(super) enum Response {
    Answer(String),
    Declined,
}

impl Response {
    pub(super) fn read(result: &Value) -> Option<Self> {
        match result["action"].as_str()? {
            "accept" => Some(Self::Answer(result["content"][ANSWER].as_str()?.to_owned())),
            "decline" | "cancel" => Some(Self::Declined),
            _ => None,
        }
    }
}

impl Exchange {
    /// The input request for `question`. The client knows only us, so the form says who asks.
    pub(super) fn form(&self, at: &PeerTask, question: &Question) -> Value {
        let asker = self.requester.outbound().roster().name_of(&at.agent);
        let field = json!({"type": "string", "title": format!("Your answer to {asker}")});
        let schema = json!({"type": "object", "properties": {ANSWER: field}, "required": [ANSWER]});
        let params = json!({"mode": "form", "message": question.text, "requestedSchema": schema});
        json!({"method": "elicitation/create", "params": params})
    }

    pub(super) async fn require_input(&self, at: PeerTask, question: &Question) -> Answer {
        let (form, call) = (self.form(&at, question), at.call.clone());
        let signer = self.endpoint.fleet.peers.signer(&self.requester).await?;
        let state = signer.sign(&call, TIME_TO_ANSWER, &Asked { at, question: question.id.clone() });
        Ok(raw(
            &json!({"resultType": "input_required", "inputRequests": {ANSWER: form}, "requestState": state}),
        ))
    }

    /// Goes on with the call that `state` was signed for. Its digest covers the requester, the tool and the input.
    pub(super) async fn take_answer(
        &self,
        target: &Target,
        state: &str,
        params: &Params,
        wait: &Wait,
    ) -> Result<Outcome, RpcError> {
        let invalid =
            || RpcError::new(INVALID_PARAMS, "the requestState is not this call's, has expired or is used");
        let Target::Peer(call) = target else { return Err(invalid()) };
        let peers = &self.endpoint.fleet.peers;
        let signer = peers.signer(&self.requester).await?;
        let Asked { at, question } = signer.open(&signer.digest(call), state).ok_or_else(invalid)?;
        if !signer.spend(state, TIME_TO_ANSWER).await? {
            return Err(invalid());
        }
        Ok(match params.input_responses.as_ref().and_then(|all| Response::read(all.get(ANSWER)?)) {
            Some(response) => {
                let open_call = peers.cancel_on_drop(&self.requester, &at);
                let outcome = self.pass_on(&at, &question, response, wait).await;
                open_call.disarm();
                outcome
            }
            // The question is put again.
            None => peers.resume(&self.requester, &at, None, wait).await,
        })
    }

    /// Asks on the request's own stream. `task` is the MCP task that the question belongs to.
    pub(super) async fn elicit(
        &self,
        at: &PeerTask,
        question: &Question,
        task: Option<&str>,
        wait: &Wait,
    ) -> Outcome {
        let (id, mut params) = (Uuid::new_v4().to_string(), self.form(at, question)["params"].take());
        if let Some(task) = task {
            related_task(&mut params, task);
        }
        let asking = async {
            let reply = self.place.expect_reply(&id);
            self.outbox.as_ref()?.send(message::request(&id, "elicitation/create", &params)).await.ok()?;
            Response::read(&reply.await.ok()?)
        };
        match self.requester.unless_ended(timeout(TIME_TO_ANSWER, asking)).await {
            Ok(Ok(Some(response))) => self.pass_on(at, &question.id, response, wait).await,
            _ => Outcome::Over(Ok(question.unasked(at))),
        }
    }

    /// Gives the agent its answer. If there is none to be had, its task is canceled.
    pub(super) async fn pass_on(
        &self,
        at: &PeerTask,
        question: &str,
        response: Response,
        wait: &Wait,
    ) -> Outcome {
        let peers = &self.endpoint.fleet.peers;
        match response {
            Response::Answer(text) => peers.resume(&self.requester, at, Some((question, text)), wait).await,
            Response::Declined => match peers.cancel(&self.requester, at).await {
                Ok(()) => Outcome::Canceled(
                    "the agent's question was not answered, so its task was canceled".into(),
                ),
                Err(error) => Outcome::failed(&error),
            },
        }
    }
}
