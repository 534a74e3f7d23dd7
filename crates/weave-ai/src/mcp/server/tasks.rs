//! MCP tasks: the extension of 2026-07-28, and the `task` parameter of 2025-11-25.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json, value::RawValue};
use weave_agent::a2a::{ErrorKind, Timestamp};

use super::{
    Exchange,
    elicitation::Response,
    local_tasks::{LONGEST_LIFE, LocalTask},
    request::{Params, TASKS_EXTENSION},
};
use crate::mcp::{
    fleet::{Answer, Outcome, PeerTask, Wait, raw, rpc_error, tool_error},
    message::{INTERNAL_ERROR, INVALID_PARAMS, RpcError},
};

pub(super) const MISSING_CAPABILITY: i64 = -32021;
const POLL_INTERVAL_MS: u64 = 1000;
pub(super) const SIGNED_FOR: &str = "task";

/// A task that its owner has named.
struct Found {
    id: String,
    created: Timestamp,
    place: Place,
}

enum Place {
    Local(Arc<LocalTask>),
    Peer(PeerTask),
}

impl Exchange {
    pub(super) async fn get_task(&self, params: Params) -> Answer {
        let found = self.find_task(&params).await?;
        Ok(raw(&self.show(&found, self.look_at(&found).await?)))
    }

    pub(super) async fn cancel_task(&self, params: Params) -> Answer {
        let found = self.find_task(&params).await?;
        let why = "the client has canceled the task";
        let is_canceled = match &found.place {
            Place::Local(task) => task.end(Outcome::Canceled(why.into())),
            Place::Peer(at) => match self.endpoint.fleet.peers.cancel(&self.requester, at).await {
                Err(error) if error.kind() == ErrorKind::TaskNotCancelable => false,
                outcome => outcome.map(|()| true).map_err(rpc_error)?,
            },
        };
        match (self.client.is_stateless, is_canceled) {
            (true, _) => Ok(raw(&json!({}))),
            (false, true) => Ok(raw(&self.show(&found, Outcome::Canceled(why.into())))),
            (false, false) => Err(RpcError::new(INVALID_PARAMS, "the task has ended already")),
        }
    }

    /// A response to anything but the open question is ignored.
    pub(super) async fn update_task(&self, params: Params) -> Answer {
        let found = self.find_task(&params).await?;
        if let Outcome::Question(at, question) = self.look_at(&found).await?
            && let Some(result) = params.input_responses.as_ref().and_then(|all| all.get(&question.id))
        {
            let unfit = || RpcError::new(INVALID_PARAMS, "the response does not fit the form");
            let (peers, requester) = (&self.endpoint.fleet.peers, &self.requester);
            let passed_on = match Response::read(result).ok_or_else(unfit)? {
                Response::Answer(text) => peers.answer(requester, &at, &question.id, text).await,
                Response::Declined => peers.cancel(requester, &at).await,
            };
            passed_on.map_err(rpc_error)?;
        }
        Ok(raw(&json!({})))
    }

    /// Waits for the task's end, and asks its questions on the way. To drop it cancels nothing.
    pub(super) async fn task_result(&self, params: Params) -> Answer {
        let found = self.find_task(&params).await?;
        let (peers, requester) = (&self.endpoint.fleet.peers, &self.requester);
        let wait = Wait { for_person: LONGEST_LIFE, for_work: None, progress: None };
        let following = async {
            let mut outcome = match &found.place {
                Place::Local(task) => task.ended().await,
                Place::Peer(at) => peers.resume(requester, at, None, &wait).await,
            };
            loop {
                outcome = match outcome {
                    Outcome::Over(answer) => return answer,
                    Outcome::Canceled(why) | Outcome::Unsent(why) => return Ok(tool_error(why)),
                    Outcome::Open(at, _) => peers.resume(requester, &at, None, &wait).await,
                    Outcome::Question(at, question) if self.client.can_elicit => {
                        self.elicit(&at, &question, Some(&found.id), &wait).await
                    }
                    Outcome::Question(at, question) => return Ok(question.unasked(&at)),
                }
            }
        };
        let result = requester.unless_ended(following).await;
        let result =
            result.map_err(|ended| RpcError::new(INTERNAL_ERROR, format!("{ended}; ask again")))??;
        let mut result = json!(result);
        related_task(&mut result, &found.id);
        Ok(raw(&result))
    }

    /// Another's task looks exactly like none.
    async fn find_task(&self, params: &Params) -> Result<Found, RpcError> {
        if self.client.is_stateless && !self.client.takes_tasks {
            return Err(RpcError {
                data: Some(json!({"requiredCapabilities": {"extensions": {TASKS_EXTENSION: {}}}})),
                ..RpcError::new(MISSING_CAPABILITY, "the request does not declare the tasks extension")
            });
        }
        let id = params.task_id.clone().unwrap_or_default();
        if let Some(task) = self.endpoint.local_tasks.get(&self.place.scope, &id) {
            let place = task.at_peer().map_or_else(|| Place::Local(task.clone()), Place::Peer);
            return Ok(Found { id, created: task.created, place });
        }
        let signed = self.endpoint.fleet.peers.signer(&self.requester).await?.open(SIGNED_FOR, &id);
        let (at, created) = signed.ok_or_else(|| RpcError::new(INVALID_PARAMS, "there is no such task"))?;
        Ok(Found { id, created: Timestamp::from_unix_millis(created), place: Place::Peer(at) })
    }

    async fn look_at(&self, found: &Found) -> Result<Outcome, RpcError> {
        match &found.place {
            Place::Local(task) => Ok(task.look(self.client.is_stateless)),
            Place::Peer(at) => {
                self.endpoint.fleet.peers.look_at(&self.requester, at).await.map_err(rpc_error)
            }
        }
    }

    pub(super) fn created(&self, id: &str, created: Timestamp, why: &str) -> Box<RawValue> {
        let mut task = self.describe(id, created, LONGEST_LIFE, "working", Some(why));
        if !self.client.is_stateless {
            return raw(&json!({"task": task}));
        }
        task["resultType"] = "task".into();
        raw(&task)
    }

    fn show(&self, found: &Found, outcome: Outcome) -> Value {
        let is_stateless = self.client.is_stateless;
        let completed = |result| {
            let mut result = json!(result);
            // Before 2026-07-28 a tool's error fails its task.
            let status = if !is_stateless && result["isError"] == true { "failed" } else { "completed" };
            if let Some(members) = result.as_object_mut() {
                members.entry("resultType").or_insert("complete".into());
            }
            (status, None, Some(("result", result)))
        };
        let (status, why, detail) = match outcome {
            Outcome::Over(Ok(result)) => completed(result),
            Outcome::Over(Err(error)) => {
                ("failed", Some(error.message.clone()), Some(("error", json!(error))))
            }
            Outcome::Canceled(why) => ("cancelled", Some(why), None),
            Outcome::Unsent(why) | Outcome::Open(_, why) => ("working", Some(why), None),
            Outcome::Question(at, question) if self.client.can_elicit => {
                let requests = json!({&question.id: self.form(&at, &question)});
                ("input_required", Some(question.text), Some(("inputRequests", requests)))
            }
            Outcome::Question(at, question) => completed(question.unasked(&at)),
        };
        let life = match &found.place {
            Place::Local(task) => task.life(),
            Place::Peer(_) => LONGEST_LIFE,
        };
        let mut task = self.describe(&found.id, found.created, life, status, why.as_deref());
        if let Some((name, detail)) = detail.filter(|_| is_stateless) {
            task[name] = detail;
        }
        task
    }

    fn describe(
        &self,
        id: &str,
        created: Timestamp,
        life: Duration,
        status: &str,
        why: Option<&str>,
    ) -> Value {
        let (ttl, interval) =
            if self.client.is_stateless { ("ttlMs", "pollIntervalMs") } else { ("ttl", "pollInterval") };
        let mut task = json!({
            "taskId": id, "status": status, "createdAt": created, "lastUpdatedAt": Timestamp::now(),
            ttl: life.as_millis() as u64, interval: POLL_INTERVAL_MS,
        });
        if let Some(why) = why {
            task["statusMessage"] = why.into();
        }
        task
    }
}

/// Marks a message of 2025-11-25 as a task's.
pub(super) fn related_task(members: &mut Value, id: &str) {
    let Some(members) = members.as_object_mut() else { return };
    if let Value::Object(meta) = members.entry("_meta").or_insert(json!({})) {
        meta.insert("io.modelcontextprotocol/related-task".into(), json!({"taskId": id}));
    }
}
