//! What keeps an open task from going on, and what it waits for.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use weave_a2a::{TaskState, Timestamp};

use super::Head;

/// Work that has been due for this long has been overlooked, or keeps failing.
const OVERDUE: Duration = Duration::from_secs(60);
const LONG_SILENCE: Duration = Duration::from_secs(60 * 60);
const MANY_LAPSES: u8 = 3;

/// Why a task cannot go on for now. The engine keeps trying it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Obstacle {
    /// Its kind.
    pub kind: ObstacleKind,
    /// In words, for an operator.
    pub reason: Arc<str>,
    /// Since when it has been of this kind.
    pub since: Timestamp,
}

/// The kinds of [`Obstacle`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ObstacleKind {
    /// The code that last tried it does not fit its journal or its version.
    Held,
    /// It was refused on a re-check, and ends if that lasts.
    Refused,
    /// Nobody could say whether it may go on.
    Undecided,
    /// A step has failed, and is tried again.
    Retrying,
}

impl Head {
    /// What keeps it from going on.
    pub fn obstacle(&self) -> Option<&Obstacle> {
        self.obstacle.as_deref()
    }

    /// Whether it waits for code that fits it.
    pub fn is_held(&self) -> bool {
        self.obstacle_of(ObstacleKind::Held).is_some()
    }

    /// Why it does not move as it should, and since when, unless it is [held](Self::is_held).
    pub fn stuck(&self) -> Option<(Arc<str>, Timestamp)> {
        if let Some(obstacle) = self.obstacle() {
            return (!self.is_held()).then(|| (obstacle.reason.clone(), obstacle.since));
        }
        let older_than = |age| move |moment: &Timestamp| moment.after(age) <= Timestamp::now();
        let cancel = self.children.iter().filter_map(|child| Some(self.cancel_of(child)?.since)).min();
        let is_running = self.lease.is_some() && !self.state.is_terminal();
        let works_since = (is_running && self.waits_for().is_none()).then_some(self.entry_time);
        [
            ("the cancel of one of its calls is not delivered", cancel.filter(older_than(OVERDUE))),
            ("it is due, and no process has taken it up", self.wake_at().filter(older_than(OVERDUE))),
            (
                "its process keeps dying",
                (is_running && self.lapses >= MANY_LAPSES).then_some(self.entry_time),
            ),
            (
                "it runs, and has written nothing for over an hour",
                works_since.filter(older_than(LONG_SILENCE)),
            ),
        ]
        .into_iter()
        .find_map(|(reason, since)| Some((reason.into(), since?)))
    }

    /// What it waits for: `approval`, `renewal`, `input`, `retry`, `call`, `message` or `timer`.
    pub fn waits_for(&self) -> Option<&'static str> {
        let waits = [
            ("approval", self.awaits_approval()),
            ("renewal", self.awaits_renewal),
            ("input", self.state == TaskState::InputRequired),
            ("retry", self.obstacle_of(ObstacleKind::Retrying).is_some()),
            ("call", self.open_calls().next().is_some()),
            ("message", self.parked_until.is_some() && self.awaits_message),
            ("timer", self.parked_until.is_some() && self.obstacle.is_none()),
        ];
        waits.into_iter().find(|(_, is_so)| *is_so && !self.state.is_terminal()).map(|(what, _)| what)
    }

    pub(crate) fn obstacle_of(&self, kind: ObstacleKind) -> Option<&Obstacle> {
        self.obstacle().filter(|obstacle| obstacle.kind == kind)
    }

    /// Gives since when it has met that kind.
    pub(crate) fn meet(&mut self, kind: ObstacleKind, reason: &str) -> Timestamp {
        let since = self.obstacle_of(kind).map_or_else(Timestamp::now, |known| known.since);
        self.obstacle = Some(Box::new(Obstacle { kind, reason: reason.into(), since }));
        since
    }

    /// A run that gets through its journal has passed every obstacle but a failing step.
    pub(crate) fn pass_obstacle(&mut self) {
        if self.is_obstructed_at_start() {
            self.obstacle = None;
        }
    }

    pub(crate) fn is_obstructed_at_start(&self) -> bool {
        self.obstacle().is_some_and(|obstacle| obstacle.kind != ObstacleKind::Retrying)
    }
}
