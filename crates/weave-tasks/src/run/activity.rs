//! What a run's open steps are doing, which tells the engine when the executor's future can be dropped.

use std::{collections::HashMap, time::Duration};

use weave_a2a::Timestamp;

use super::Run;
use crate::{
    Outcome,
    log::{Approval, Head, WaitingWork},
};

/// A quick answer finds the run still in memory, and saves a replay.
const LINGER: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Activity {
    steps: HashMap<u64, Doing>,
    opened: u64,
    aborted: Option<Abort>,
    /// Whether new effects are left to the next run.
    pub(super) is_leaving: bool,
}

/// Why a run is given up from within.
#[derive(Clone)]
pub(crate) enum Abort {
    Ended(Outcome),
    /// It ends so if the refusal lasts.
    Refused(Outcome),
    Held(String),
}

#[derive(Clone)]
pub(super) enum Doing {
    /// To drop it now might make its effect happen twice.
    Effect,
    /// It must stay in memory to make progress, but loses nothing if it is dropped.
    Attached,
    Waiting(Wait),
}

/// Something that the head will show, and the moment at which to stop waiting for it.
#[derive(Clone)]
pub(crate) struct Wait {
    pub(super) awaited: Awaited,
    pub(crate) until: Timestamp,
}

#[derive(Clone)]
pub(super) enum Awaited {
    Time,
    MessagesOver(u64),
    /// On any of these requests.
    Decision(Vec<String>),
    Renewal,
}

impl Wait {
    /// For the next of the open requests of `work` to be decided or to expire, if it has any.
    pub(crate) fn for_requests_of(work: WaitingWork<'_>, head: &Head) -> Option<Self> {
        let open =
            Vec::from_iter(head.requests_of(work).into_iter().map(|it| it.0).filter(|it| it.is_open()));
        let until = open.iter().map(|it| it.expires_at).min()?;
        Some(Self { awaited: Awaited::Decision(open.iter().map(|it| it.id.clone()).collect()), until })
    }

    pub(crate) fn is_for_message(&self) -> bool {
        matches!(self.awaited, Awaited::MessagesOver(_))
    }

    pub(crate) fn is_met(&self, head: &Head) -> bool {
        match &self.awaited {
            Awaited::Time => false,
            Awaited::Renewal => !head.awaits_renewal,
            Awaited::MessagesOver(taken) => head.messages > *taken,
            Awaited::Decision(ids) => !ids.iter().all(|id| head.approval(id).is_some_and(Approval::is_open)),
        }
    }
}

impl Activity {
    pub(super) fn open(&mut self) -> u64 {
        self.opened += 1;
        self.steps.insert(self.opened, Doing::Effect);
        self.opened
    }

    pub(super) fn set(&mut self, step: u64, doing: Doing) {
        self.steps.insert(step, doing);
    }

    pub(super) fn close(&mut self, step: u64) {
        self.steps.remove(&step);
    }

    pub(super) fn abort(&mut self, why: Abort) {
        self.aborted.get_or_insert(why);
    }

    /// What the run waits for, if it does nothing else.
    fn waits(&self) -> Option<Vec<Wait>> {
        let wait = |doing: &Doing| if let Doing::Waiting(wait) = doing { Some(wait.clone()) } else { None };
        self.steps.values().map(wait).collect::<Option<Vec<_>>>().filter(|waits| !waits.is_empty())
    }
}

// The sender lives as long as the run, so none of these waits can fail.
impl Run {
    pub(crate) async fn aborted(&self) -> Abort {
        let mut activity = self.0.activity.subscribe();
        loop {
            if let Some(why) = activity.borrow_and_update().aborted.clone() {
                return why;
            }
            activity.changed().await.ok();
        }
    }

    /// Returns once the run has asked for all that earlier ones recorded.
    pub(crate) async fn replayed(&self) {
        self.0.journal.subscribe().wait_for(|journal| journal.unreplayed().is_none()).await.ok();
    }

    /// Returns once the run has done nothing but wait for a moment.
    pub(crate) async fn idle(&self) -> Vec<Wait> {
        let mut activity = self.0.activity.subscribe();
        loop {
            let waits = activity.borrow_and_update().waits();
            match waits {
                Some(waits) if tokio::time::timeout(LINGER, activity.changed()).await.is_err() => {
                    return waits;
                }
                Some(_) => {}
                None => drop(activity.changed().await),
            }
        }
    }

    /// Starts no more steps, and returns once dropping the run would repeat nothing.
    pub(crate) async fn wind_down(&self) {
        self.0.activity.send_modify(|activity| activity.is_leaving = true);
        let is_quiet =
            |activity: &Activity| !activity.steps.values().any(|doing| matches!(doing, Doing::Effect));
        self.0.activity.subscribe().wait_for(is_quiet).await.ok();
    }
}
