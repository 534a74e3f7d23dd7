//! Threads for decisions that are too slow for the runtime's own: one at a time for each caller.

use std::{collections::HashMap, sync::Arc, thread, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use weave_id::SpiffeId;

use crate::{Verdict, verdict::Obstacle};

const MAX_THREADS: usize = 16;
const MAX_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Lanes {
    by_caller: Mutex<HashMap<SpiffeId, Arc<Semaphore>>>,
    threads: Arc<Semaphore>,
}

impl Default for Lanes {
    fn default() -> Self {
        Self { by_caller: Mutex::default(), threads: Semaphore::new(MAX_THREADS).into() }
    }
}

impl Lanes {
    pub(super) fn is_busy_with(&self, caller: &SpiffeId) -> bool {
        self.by_caller.lock().get(caller).is_some_and(|lane| lane.available_permits() == 0)
    }

    pub(super) async fn run(
        &self,
        caller: &SpiffeId,
        decide: impl FnOnce() -> Verdict + Send + 'static,
    ) -> Verdict {
        let lane = {
            let mut lanes = self.by_caller.lock();
            lanes.retain(|_, lane| Arc::strong_count(lane) > 1);
            lanes.entry(caller.clone()).or_insert_with(|| Semaphore::new(1).into()).clone()
        };
        let queueing = async { (lane.acquire_owned().await, self.threads.clone().acquire_owned().await) };
        let Ok(turn) = tokio::time::timeout(MAX_WAIT, queueing).await else {
            return Verdict::failed(format!("slow decisions kept this one waiting for {MAX_WAIT:?}"))
                .with_obstacle(Obstacle::Busy);
        };
        let (answer, answered) = oneshot::channel();
        // The thread holds the turn, so that a caller who hangs up gets no second thread.
        let spawned = thread::Builder::new().name("weave-policy".into()).spawn(move || {
            let _turn = turn;
            answer.send(decide()).ok();
        });
        spawned.ok();
        answered.await.unwrap_or_else(|_| Verdict::failed("the policy's thread gave no answer"))
    }
}
