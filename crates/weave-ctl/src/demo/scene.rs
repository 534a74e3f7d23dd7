//! The demo's four calls, and what each is expected to lead to.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weave::a2a::{Task, TaskState};

use super::stage::{Called, Outcome, Stage};
use crate::failure::{End, Failure, Kind};

pub(super) const SCENES: [Scene; 4] = [
    Scene {
        title: "An allowed call",
        by_stranger: false,
        capability: "add",
        data: r#"{"a": 2, "b": 3}"#,
        expected: Ending::Allowed,
    },
    Scene {
        title: "A call that the worker's policy denies",
        by_stranger: false,
        capability: "wipe",
        data: "{}",
        expected: Ending::DeniedByCallee,
    },
    Scene {
        title: "A call that the planner's own policy stops before anything is sent",
        by_stranger: false,
        capability: "echo",
        data: r#"{"password": "hunter2"}"#,
        expected: Ending::DeniedByCaller,
    },
    Scene {
        title: "A stranger with the planner's ID, in a certificate from another CA",
        by_stranger: true,
        capability: "add",
        data: r#"{"a": 2, "b": 3}"#,
        expected: Ending::RefusedAtHandshake,
    },
];

pub(super) struct Scene {
    pub(super) title: &'static str,
    by_stranger: bool,
    pub(super) capability: &'static str,
    pub(super) data: &'static str,
    expected: Ending,
}

/// What really happened in a scene.
#[derive(Serialize)]
pub(super) struct Report {
    title: &'static str,
    pub(super) caller: &'static str,
    pub(super) pid: Option<u32>,
    exit_status: Option<i32>,
    outcome: Ending,
    pub(super) as_expected: bool,
    #[serde(flatten)]
    answer: Answer,
    /// Why the worker says that it refused the handshake.
    worker_log: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Ending {
    Allowed,
    DeniedByCallee,
    DeniedByCaller,
    RefusedAtHandshake,
    Other,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Result(Value),
    Task(Box<Task>),
    Error(Failure),
}

impl Scene {
    pub(super) async fn play(&self, stage: &mut Stage) -> Outcome<Report> {
        let actor = if self.by_stranger { &stage.stranger } else { &stage.planner };
        let decisions_before = stage.worker.actor.audit_log()?.len();
        let Called { pid, status, printed } = actor.call(self.capability, self.data).await?;
        let reached_policy = stage.worker.actor.audit_log()?.len() > decisions_before;

        let answer = Answer::read(printed)?;
        let outcome = answer.ending();
        let worker_log = match outcome {
            Ending::RefusedAtHandshake => Some(stage.worker.logged("handshake refused", "reason").await?),
            _ => None,
        };
        let as_expected = outcome == self.expected
            && reached_policy == matches!(outcome, Ending::Allowed | Ending::DeniedByCallee)
            && !matches!(&answer, Answer::Result(result) if *result != json!({"sum": 5}));
        let (title, caller) = (self.title, actor.name);
        Ok(Report { title, caller, pid, exit_status: status, outcome, as_expected, answer, worker_log })
    }
}

impl Report {
    pub(super) fn lines(&self) -> Vec<String> {
        let mut lines = match &self.answer {
            Answer::Result(result) => vec![format!("ALLOWED  {result}")],
            Answer::Task(task) => vec![format!("{}  {}", task.status.state, task.status.text())],
            Answer::Error(failure) => {
                let word = match self.outcome {
                    Ending::DeniedByCallee | Ending::DeniedByCaller => "DENIED",
                    Ending::RefusedAtHandshake => "REFUSED",
                    Ending::Allowed | Ending::Other => "ERROR",
                };
                let causes = failure.causes.iter().map(|cause| format!("         {cause}"));
                let decision = failure.subject.decision_id.iter().map(|id| format!("         decision {id}"));
                [format!("{word:9}{}", failure.message)].into_iter().chain(causes).chain(decision).collect()
            }
        };
        lines.extend(self.worker_log.iter().map(|reason| format!("         the worker's log: {reason}")));
        lines.extend((!self.as_expected).then(|| "THIS IS NOT WHAT SHOULD HAVE HAPPENED".to_owned()));
        lines
    }
}

impl Answer {
    fn read(printed: Value) -> serde_json::Result<Self> {
        if printed.get("kind").is_some() {
            return Failure::deserialize(printed).map(Self::Error);
        }
        let task = Task::deserialize(printed)?;
        Ok(match task.status.state {
            TaskState::Completed => Self::Result(task.output()),
            _ => Self::Task(Box::new(task)),
        })
    }

    fn ending(&self) -> Ending {
        match self {
            Self::Result(_) => Ending::Allowed,
            Self::Task(_) => Ending::Other,
            Self::Error(failure) => match (failure.kind, failure.subject.denied_by) {
                (Kind::Denied, Some(End::Callee)) => Ending::DeniedByCallee,
                (Kind::Denied, Some(End::Caller)) => Ending::DeniedByCaller,
                (Kind::Untrusted, _) => Ending::RefusedAtHandshake,
                _ => Ending::Other,
            },
        }
    }
}
