//! A task's state, for whoever asks far more often than it changes.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use weave_a2a::TaskState;

use super::{Run, RunError};
use crate::{leased::LeasedTask, signals::Listener};

type Mark = (Option<u64>, u64);

/// Reads a task's state from the store only after a write to the task.
pub struct StateWatch {
    leased: Arc<LeasedTask>,
    listener: Listener,
    known: Mutex<Option<(Mark, TaskState)>>,
}

impl Run {
    /// Follows its task's state.
    pub fn watch_state(&self) -> StateWatch {
        let leased = self.leased().clone();
        StateWatch { listener: leased.tasks.signals.listen(&leased.id), leased, known: Mutex::default() }
    }
}

impl StateWatch {
    /// It is never older than what this process has told anybody.
    pub async fn state(&self) -> Result<TaskState, RunError> {
        let mark = self.listener.mark();
        if let Some((_, state)) = self.known.lock().filter(|(known, _)| *known == mark) {
            return Ok(state);
        }
        let state = Box::pin(self.leased.watch().current()).await?.state;
        *self.known.lock() = Some((mark, state));
        Ok(state)
    }
}

impl fmt::Debug for StateWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StateWatch").field("task", &self.leased.id).finish_non_exhaustive()
    }
}
