//! `CALL_DENIED`: a callee's refusal of a call that our own policy allowed.

use std::{collections::HashMap, error::Error as _, mem, sync::Arc, time::Duration};

use futures::TryStreamExt;
use parking_lot::Mutex;
use serde_json::json;
use weave_a2a::{Error, ErrorKind, Response, TaskId, Timestamp};
use weave_authz::{AuditCause, AuditLevel, PolicyInput, Refusal};
use weave_guard::Policy;
use weave_id::SpiffeId;

const EVENT_TYPE: &str = "CALL_DENIED";
const PERIOD: Duration = Duration::from_secs(60);
/// For one callee and one of our own callers, so that no single one of either can hide the others' denials.
const MAX_FOR_A_PAIR: u32 = 60;
const MAX_IN_ALL: u32 = 600;
/// The callee chooses its decision's ID, and the program behind a proxy the action.
const MAX_TEXT_CHARACTERS: usize = 128;

/// Writes the first denials of each minute, and counts the rest.
pub(super) struct Denials {
    policy: Arc<Policy>,
    period: Mutex<Period>,
}

#[derive(Default)]
struct Period {
    since: Timestamp,
    written: HashMap<(SpiffeId, Option<SpiffeId>), u32>,
    /// Since the last summary.
    omitted: u64,
}

/// One call that the callee may yet deny.
pub(super) struct DenialWatch {
    denials: Arc<Denials>,
    /// Our own decision on it.
    cause: AuditCause,
    callee: SpiffeId,
    our_caller: Option<SpiffeId>,
    operation: String,
    action: String,
    task: Option<TaskId>,
}

impl Denials {
    pub(super) fn new(policy: Arc<Policy>) -> Arc<Self> {
        Arc::new(Self { policy, period: Mutex::default() })
    }

    /// `task` is the one of ours that makes the call.
    pub(super) fn watch(
        self: &Arc<Self>,
        input: &PolicyInput,
        cause: AuditCause,
        task: Option<&TaskId>,
    ) -> DenialWatch {
        DenialWatch {
            denials: self.clone(),
            cause,
            callee: input.callee().clone(),
            our_caller: input.chain().last().cloned(),
            operation: bounded(input.operation()),
            action: bounded(input.action()),
            task: task.cloned(),
        }
    }

    /// Whether one more denial gets a record of its own.
    fn has_room(self: &Arc<Self>, pair: (SpiffeId, Option<SpiffeId>)) -> bool {
        let mut period = self.period.lock();
        if period.since.after(PERIOD) <= Timestamp::now() {
            (period.since, period.written) = (Timestamp::now(), HashMap::new());
        }
        let has_room = period.written.values().sum::<u32>() < MAX_IN_ALL
            && period.written.get(&pair).is_none_or(|written| *written < MAX_FOR_A_PAIR);
        if has_room {
            *period.written.entry(pair).or_default() += 1;
            return true;
        }
        period.omitted += 1;
        if period.omitted == 1 {
            let (denials, since) = (Arc::downgrade(self), Timestamp::now());
            tokio::spawn(async move {
                tokio::time::sleep(PERIOD).await;
                denials.upgrade().inspect(|denials| denials.summarise(since));
            });
        }
        false
    }

    fn summarise(&self, since: Timestamp) {
        let denied = mem::take(&mut self.period.lock().omitted);
        let details = json!({"outcome": "summary", "since": since, "denied": denied});
        let audit = self.policy.enforcer().audit();
        audit.note(EVENT_TYPE, AuditLevel::Warning, &AuditCause::runtime(None), &details);
    }
}

impl DenialWatch {
    /// Records a denial in the callee's answer, now or later in its stream.
    pub(super) fn over(self, answer: Result<Response, Error>) -> Result<Response, Error> {
        Ok(match answer.inspect_err(|error| self.note(error))? {
            Response::Stream(events) => {
                Response::Stream(Box::pin(events.inspect_err(move |error| self.note(error))))
            }
            unary => unary,
        })
    }

    /// The callee's reason is left out, since it may quote the input.
    fn note(&self, error: &Error) {
        let Some(denial) = callees_denial(error) else { return };
        if !self.denials.has_room((self.callee.clone(), self.our_caller.clone())) {
            return;
        }
        let policy = &self.denials.policy;
        let details = json!({
            "caller_id": policy.roster().own_id(), "callee_id": self.callee, "operation": self.operation,
            "action": self.action, "task_id": self.task, "outcome": "denied",
            "callee_decision_id": denial.decision_id().map(bounded),
        });
        policy.enforcer().audit().note(EVENT_TYPE, AuditLevel::Warning, &self.cause, &details);
    }
}

/// A denial that comes after a send was acted on is wrapped, so that it does not invite a repeat.
fn callees_denial(error: &Error) -> Option<&Error> {
    match (error.kind(), error.source()) {
        (_, Some(ours)) if ours.is::<Refusal>() => None,
        (ErrorKind::PermissionDenied, _) => Some(error),
        (_, cause) => callees_denial(cause?.downcast_ref()?),
    }
}

fn bounded(text: &str) -> String {
    text.chars().take(MAX_TEXT_CHARACTERS).filter(|character| !character.is_control()).collect()
}
