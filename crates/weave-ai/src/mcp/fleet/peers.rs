//! Calls of peers' capabilities, made as the requester's own A2A calls would be.

use std::time::Duration;

use aws_lc_rs::hmac;
use serde_json::Value;
use tokio::{sync::OnceCell, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use weave_agent::{
    CallError, Pending, Requester,
    a2a::{Client, Error, ErrorKind, Message, Reply, TaskState},
};
use weave_id::SpiffeId;
use weave_tasks::awaits_person;

use super::{
    following::{Following, read},
    opening::{CancelOnDrop, Opened, send},
    outcome::{Outcome, PeerCall, PeerTask, Wait, question_id, rpc_error, tool_error},
    pending,
    signer::{Signer, load_key},
};
use crate::mcp::message::RpcError;

/// For a request that should be answered at once.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub(in crate::mcp) struct Peers {
    call_timeout: Duration,
    /// Whether a call needs no operation but `SendMessage`, which is all that policy may allow.
    prefers_blocking: bool,
    key: OnceCell<hmac::Key>,
    cancels: TaskTracker,
}

impl Peers {
    pub(super) fn new(call_timeout: Duration, prefers_blocking: bool) -> Self {
        Self { call_timeout, prefers_blocking, key: OnceCell::new(), cancels: TaskTracker::new() }
    }

    pub(in crate::mcp) async fn signer<'a>(
        &'a self,
        requester: &'a Requester,
    ) -> Result<Signer<'a>, RpcError> {
        let key = self.key.get_or_try_init(|| load_key(requester)).await.map_err(rpc_error)?;
        Ok(Signer::new(key, requester))
    }

    /// Takes up the task of the same call, if that was left pending, and otherwise starts one.
    pub(super) async fn call(&self, requester: &Requester, call: PeerCall, wait: &Wait) -> Outcome {
        let digest = match self.signer(requester).await {
            Ok(signer) => signer.digest(&call),
            Err(error) => return Outcome::Over(Err(error)),
        };
        let calling = async {
            let mut shared = None;
            while let Some(task) = pending::first(requester, &digest).await? {
                let at = PeerTask { agent: call.agent.clone(), task, call: digest.clone() };
                match self.take_up(requester, &at, None, wait).await? {
                    // Another repeat has been given this result, so the next task is ours, if there is one.
                    (outcome, false) if outcome.is_final() => shared = Some(outcome),
                    (outcome, _) => return Ok(outcome),
                }
            }
            match shared {
                Some(outcome) => Ok(outcome),
                None => Box::pin(self.start(requester, &call, digest.clone(), wait)).await,
            }
        };
        calling.await.unwrap_or_else(|error| match error {
            CallError::NeedsApproval(_) => Outcome::Unsent(Pending::Approval.to_string()),
            error => Outcome::error(&error),
        })
    }

    /// Follows a task again, after giving it the answer to the question with that ID. To drop this cancels nothing.
    pub(in crate::mcp) async fn resume(
        &self,
        requester: &Requester,
        at: &PeerTask,
        answer: Option<(&str, String)>,
        wait: &Wait,
    ) -> Outcome {
        let taken_up = Box::pin(self.take_up(requester, at, answer, wait)).await;
        taken_up.map_or_else(|error| Outcome::error(&error), |(outcome, _)| outcome)
    }

    pub(in crate::mcp) async fn look_at(
        &self,
        requester: &Requester,
        at: &PeerTask,
    ) -> Result<Outcome, Error> {
        let outcome = Outcome::of(at, in_time(read(&client(requester, &at.agent), &at.task)).await?);
        if outcome.is_final() {
            pending::forget(requester, at).await?;
        }
        Ok(outcome)
    }

    pub(in crate::mcp) async fn answer(
        &self,
        requester: &Requester,
        at: &PeerTask,
        question: &str,
        text: String,
    ) -> Result<(), Error> {
        in_time(send_answer(&client(requester, &at.agent), at, question, text)).await.map(drop)
    }

    pub(in crate::mcp) async fn cancel(&self, requester: &Requester, at: &PeerTask) -> Result<(), Error> {
        in_time(client(requester, &at.agent).cancel_task(at.task.clone())).await?;
        pending::forget(requester, at).await.map(drop)
    }

    pub(in crate::mcp) fn cancel_on_drop(&self, requester: &Requester, at: &PeerTask) -> CancelOnDrop {
        CancelOnDrop::new(client(requester, &at.agent), self.cancels.clone(), Some(at.task.clone()))
    }

    /// Waits for the cancels of the calls that were given up.
    pub(in crate::mcp) async fn cancels_sent(&self) {
        self.cancels.close();
        self.cancels.wait().await;
    }

    async fn start(
        &self,
        requester: &Requester,
        call: &PeerCall,
        digest: String,
        wait: &Wait,
    ) -> Result<Outcome, CallError> {
        let (began, give_up) = (tokio::time::Instant::now(), CancellationToken::new());
        let mut open_call =
            CancelOnDrop::new(requester.client_of(&call.agent, give_up.clone()), self.cancels.clone(), None);
        let opening = async {
            if !self.prefers_blocking || wait.progress.is_some() {
                let message = Message::user(call.input.clone()).with_skill(&*call.capability);
                match open_call.open(message, wait.for_person, give_up).await {
                    Err(CallError::Denied { .. }) if self.prefers_blocking => {}
                    opened => return opened.map(Ok),
                }
            }
            let blocking =
                requester.outbound().call::<_, Value>(call.agent.as_str(), &call.capability, &call.input);
            match blocking.timeout(self.call_timeout).cancel_on_drop().await {
                Err(CallError::Waiting(task)) => {
                    open_call.cover(task.id.clone());
                    Ok(Ok((Reply::Task(*task), None)))
                }
                output => output.map(Err),
            }
        };
        let timed_out = |_| CallError::TimedOut(self.call_timeout);
        let limit = self.call_timeout.saturating_add(if self.prefers_blocking {
            Duration::ZERO
        } else {
            wait.for_person
        });
        let (task, events) =
            match requester.unless_ended(timeout(limit, opening)).await?.map_err(timed_out)?? {
                Ok((Reply::Task(task), events)) => (task, events),
                Ok((direct, _)) => return Ok(Outcome::output(direct.output())),
                Err(output) => return Ok(Outcome::output(output)),
            };
        let at = PeerTask { agent: call.agent.clone(), task: task.id.clone(), call: digest };
        let following = Following::new(client(requester, &call.agent), task, events);
        let outcome =
            self.follow(requester, &at, following, limit.saturating_sub(began.elapsed()), wait).await?;
        open_call.disarm();
        Ok(outcome)
    }

    /// Also says whether this was what ended the task's record.
    async fn take_up(
        &self,
        requester: &Requester,
        at: &PeerTask,
        answer: Option<(&str, String)>,
        wait: &Wait,
    ) -> Result<(Outcome, bool), CallError> {
        let client = client(requester, &at.agent);
        let task = match in_time(read(&client, &at.task)).await {
            Err(error) if error.kind() == ErrorKind::TaskNotFound => {
                let lost = tool_error(
                    "the agent no longer knows the call's task, which may or may not have taken effect",
                );
                return Ok((Outcome::Over(Ok(lost)), pending::forget(requester, at).await?));
            }
            task => task?,
        };
        // The question may have been answered some other way meanwhile.
        let is_open = |id: &str| task.status.state == TaskState::InputRequired && question_id(&task) == id;
        let following = match answer.filter(|(question, _)| is_open(question)) {
            None => Following::new(client, task, None),
            Some((question, text)) => {
                let sending = timeout(self.call_timeout, send_answer(&client, at, question, text));
                let sent = requester.unless_ended(sending).await?;
                let (mut now, events) = match sent.map_err(|_| CallError::TimedOut(self.call_timeout))?? {
                    (Reply::Task(now), events) => (now, events),
                    (direct, _) => {
                        return Ok((Outcome::output(direct.output()), pending::forget(requester, at).await?));
                    }
                };
                // An agent that skips the opening task does not repeat what it gave before its question.
                if now.artifacts.is_empty() {
                    now.artifacts = task.artifacts;
                }
                let mut following = Following::new(client, now, events);
                following.answered = Some(question.to_owned());
                following
            }
        };
        let outcome = match self.follow(requester, at, following, self.call_timeout, wait).await {
            Err(CallError::TimedOut(limit)) => {
                pending::remember(requester, at).await?;
                Outcome::Open(at.clone(), format!("no result has come within {limit:?}"))
            }
            outcome => outcome?,
        };
        let is_forgotten = outcome.is_final() && pending::forget(requester, at).await?;
        Ok((outcome, is_forgotten))
    }

    /// A task that is left waiting for a person, or for a new token, is remembered for the call's repeat.
    async fn follow(
        &self,
        requester: &Requester,
        at: &PeerTask,
        mut following: Following,
        limit: Duration,
        wait: &Wait,
    ) -> Result<Outcome, CallError> {
        let outcome = match requester.unless_ended(timeout(limit, following.follow(wait))).await {
            Err(ended) => Outcome::Open(at.clone(), ended.to_string()),
            Ok(_) if awaits_person(&following.task.status) => Outcome::of(at, following.task),
            Ok(followed) => {
                followed.map_err(|_| CallError::TimedOut(self.call_timeout))??;
                return Ok(Outcome::of(at, following.task));
            }
        };
        pending::remember(requester, at).await?;
        Ok(outcome)
    }
}

/// Its sends wait in place for any approval that our own policy demands.
fn client(requester: &Requester, agent: &SpiffeId) -> Client {
    requester.client_of(agent, CancellationToken::new())
}

/// An agent built on Weave takes a second answer to one question for a repeat of the first.
async fn send_answer(client: &Client, at: &PeerTask, question: &str, text: String) -> Result<Opened, Error> {
    send(&client.with_idempotency_key(question), Message::user(text).with_task(at.task.clone()), false).await
}

async fn in_time<T>(request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(REQUEST_TIMEOUT, request)
        .await
        .map_err(|_| Error::new(ErrorKind::Unreachable, "no answer in time"))?
}
