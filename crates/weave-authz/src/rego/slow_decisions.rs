//! Threads for decisions that are too slow for the runtime's own: one at a time for each caller.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use weave_id::SpiffeId;

use crate::{Verdict, verdict::Obstacle};

const MAX_THREADS: usize = 16;
const MAX_WAIT: Duration = Duration::from_secs(2);

pub(super) struct SlowDecisions {
    by_caller: Mutex<HashMap<SpiffeId, Arc<Semaphore>>>,
    threads: Arc<Semaphore>,
}

impl Default for SlowDecisions {
    fn default() -> Self {
        Self { by_caller: Mutex::default(), threads: Semaphore::new(MAX_THREADS).into() }
    }
}

impl SlowDecisions {
    pub(super) fn is_busy_with(&self, caller: &SpiffeId) -> bool {
        self.by_caller.lock().get(caller).is_some_and(|own_turn| own_turn.available_permits() == 0)
    }

    pub(super) async fn run(
        &self,
        caller: &SpiffeId,
        decide: impl FnOnce() -> Verdict + Send + 'static,
    ) -> Verdict {
        let own_turn = {
            let mut turns = self.by_caller.lock();
            turns.retain(|_, own_turn| Arc::strong_count(own_turn) > 1);
            turns.entry(caller.clone()).or_insert_with(|| Semaphore::new(1).into()).clone()
        };
        let queueing = async { (own_turn.acquire_owned().await, self.threads.clone().acquire_owned().await) };
        let Ok(turn) = tokio::time::timeout(MAX_WAIT, queueing).await else {
            return Verdict::failed(format!("slow decisions kept this one waiting for {MAX_WAIT:?}"))
                .with_obstacle(Obstacle::Busy);
        };
        // The thread holds the turn, so that a caller who hangs up gets no second thread.
        let deciding = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            decide()
        });
        deciding.await.unwrap_or_else(|_| Verdict::failed("the policy's thread gave no answer"))
    }
}
