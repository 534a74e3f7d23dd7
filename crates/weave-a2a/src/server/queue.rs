//! Under overload, requests wait here unparsed, and callers take turns.
//!
//! A refusal comes only after a wait. A caller that asks again at once would otherwise keep the server busy refusing.

use std::{
    collections::HashMap,
    num::NonZero,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Semaphore, SemaphorePermit},
    task::yield_now,
    time::{Instant, sleep, timeout},
};

const TURNS_PER_CORE: usize = 32;
/// Of the callers with several requests waiting, so many are ahead of a caller with one.
const BUSY_CALLERS_AHEAD: usize = 16;
/// A request that takes longer is taken to wait for something else, such as the disk or a model, and gives up its turn.
const TURN: Duration = Duration::from_millis(3);
/// The same while the handler is behind.
const LONGEST_TURN: Duration = Duration::from_millis(250);
pub(super) const MAX_WAIT: Duration = Duration::from_secs(2);
/// For all that wait. A caller with nothing else waiting always finds room.
const MAX_BYTES: usize = 64 << 20;
/// About what a request holds beside its body.
const OVERHEAD_BYTES: usize = 4 << 10;
const TIME_BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

pub(super) struct Queue {
    turns: Semaphore,
    /// Only the holder of its caller's lock waits for a turn. Both are first come, first served.
    callers: Mutex<HashMap<Box<str>, Arc<tokio::sync::Mutex<()>>>>,
    busy_callers: Semaphore,
    bytes: AtomicUsize,
    is_behind: Box<dyn Fn() -> bool + Send + Sync>,
    /// When the log was last told, and how many have had no turn since.
    warning: Mutex<(Option<Instant>, u64)>,
}

/// Why a request has no turn.
#[derive(Debug, PartialEq)]
pub(super) enum NoTurn {
    /// It has waited for [`MAX_WAIT`].
    Late,
    /// It has not waited.
    Full,
}

/// One request's place in the queue.
struct Place<'a> {
    queue: &'a Queue,
    caller: &'a str,
    bytes: usize,
    lock: Option<Arc<tokio::sync::Mutex<()>>>,
}

impl Queue {
    pub(super) fn new(is_behind: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            turns: Semaphore::new(TURNS_PER_CORE * cores),
            callers: Mutex::default(),
            busy_callers: Semaphore::new(BUSY_CALLERS_AHEAD),
            bytes: AtomicUsize::new(0),
            is_behind: Box::new(is_behind),
            warning: Mutex::default(),
        }
    }

    pub(super) async fn turn(&self, caller: &str, body_bytes: usize) -> Result<SemaphorePermit<'_>, NoTurn> {
        if self.bytes.load(Relaxed) == 0
            && let Ok(turn) = self.turns.try_acquire()
        {
            // Lets the requests that crowd the runtime's own queue, which is not fair, move to this one.
            if Handle::current().metrics().global_queue_depth() > 0 {
                yield_now().await;
            }
            return Ok(turn);
        }
        Box::pin(self.wait(caller, body_bytes)).await.inspect_err(|_| self.warn(caller))
    }

    /// Keeps `turn` while its request is most likely at work, and ends once the handler is not behind.
    pub(super) async fn hold(&self, turn: SemaphorePermit<'_>) {
        let (began, mut turn) = (Instant::now(), Some(turn));
        sleep(TURN).await;
        while (self.is_behind)() {
            turn.take_if(|_| began.elapsed() >= LONGEST_TURN);
            sleep(if turn.is_some() { TURN } else { LONGEST_TURN }).await;
        }
    }

    async fn wait(&self, caller: &str, body_bytes: usize) -> Result<SemaphorePermit<'_>, NoTurn> {
        let place = self.join(caller, body_bytes + OVERHEAD_BYTES).ok_or(NoTurn::Full)?;
        let waiting = async {
            let lock = place.lock.as_ref()?;
            let is_busy = !is_only_place(lock);
            let _first = lock.lock().await;
            let _ahead = if is_busy { self.busy_callers.acquire().await.ok() } else { None };
            self.turns.acquire().await.ok()
        };
        timeout(MAX_WAIT, waiting).await.ok().flatten().ok_or(NoTurn::Late)
    }

    fn join<'a>(&'a self, caller: &'a str, bytes: usize) -> Option<Place<'a>> {
        let mut callers = self.callers.lock();
        let lock = match callers.get(caller) {
            // Past half of the room, only for those who have less than their share of that half.
            Some(lock) => {
                let (total, own) = (self.bytes.load(Relaxed), Arc::strong_count(lock) * bytes);
                let fits = total < MAX_BYTES / 2 || total < MAX_BYTES && own < MAX_BYTES / 2 / callers.len();
                fits.then(|| lock.clone())?
            }
            None => callers.entry(caller.into()).or_default().clone(),
        };
        self.bytes.fetch_add(bytes, Relaxed);
        Some(Place { queue: self, caller, bytes, lock: Some(lock) })
    }

    fn warn(&self, caller: &str) {
        let mut warning = self.warning.lock();
        warning.1 += 1;
        if warning.0.is_none_or(|at| at.elapsed() >= TIME_BETWEEN_WARNINGS) {
            let (_, requests) = std::mem::replace(&mut *warning, (Some(Instant::now()), 0));
            drop(warning);
            tracing::warn!(caller, requests, "the agent is overloaded, and requests get no turn");
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut callers = self.queue.callers.lock();
        self.queue.bytes.fetch_sub(self.bytes, Relaxed);
        if self.lock.take().is_some_and(|lock| is_only_place(&lock)) {
            callers.remove(self.caller);
        }
    }
}

/// The table of callers holds one reference, and each place another.
fn is_only_place(lock: &Arc<tokio::sync::Mutex<()>>) -> bool {
    Arc::strong_count(lock) == 2
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use futures::future::join_all;

    use super::*;

    fn with_one_turn(is_behind: impl Fn() -> bool + Send + Sync + 'static) -> Queue {
        Queue { turns: Semaphore::new(1), ..Queue::new(is_behind) }
    }

    /// How long it waited for a turn, which it then holds as long as it may.
    async fn ask(queue: &Queue, caller: &str, bytes: usize) -> Result<Duration, NoTurn> {
        let began = Instant::now();
        let turn = queue.turn(caller, bytes).await?;
        let waited = began.elapsed();
        queue.hold(turn).await;
        Ok(waited)
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_delays_another_caller_by_two_turns_and_its_excess_is_refused_after_a_wait() {
        let queue = with_one_turn(|| false);
        let flood = join_all((0..1000).map(|_| ask(&queue, "flood", 0)));
        let polite = async {
            sleep(Duration::from_millis(105)).await;
            ask(&queue, "polite", 0).await
        };
        let (flood, polite) = tokio::join!(flood, polite);
        assert!(polite.unwrap() <= 2 * TURN);
        let served = flood.iter().filter(|waited| waited.is_ok()).count();
        assert!((660..=668).contains(&served), "{served}");
        assert!(flood.iter().all(|waited| *waited != Err(NoTurn::Full)));
        assert_eq!((queue.bytes.load(Relaxed), queue.callers.lock().len()), (0, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_with_one_request_passes_a_crowd_of_busy_ones() {
        let (queue, names) = (with_one_turn(|| false), Vec::from_iter((0..100).map(|name| name.to_string())));
        let crowd = join_all(names.iter().cycle().take(400).map(|name| ask(&queue, name, 0)));
        let polite = async {
            sleep(150 * TURN).await;
            ask(&queue, "polite", 0).await
        };
        let (crowd, polite) = tokio::join!(crowd, polite);
        assert!(polite.unwrap() <= 18 * TURN && crowd.iter().all(Result::is_ok));
    }

    #[tokio::test]
    async fn a_flood_takes_half_the_room_and_all_callers_no_more_than_the_whole() {
        let (queue, bytes) = (with_one_turn(|| false), 1 << 20);
        let fill = |caller| Vec::from_iter(std::iter::from_fn(|| queue.join(caller, bytes)));
        let flood = fill("flood");
        assert_eq!(flood.len(), 32);
        let others = ["a", "b", "c", "d", "e", "f"].map(fill);
        assert_eq!(others.each_ref().map(Vec::len), [15, 10, 7, 1, 1, 1]);
    }

    #[tokio::test(start_paused = true)]
    async fn turns_last_longer_while_the_handler_is_behind() {
        static IS_BEHIND: AtomicBool = AtomicBool::new(true);
        let queue = with_one_turn(|| IS_BEHIND.load(Relaxed));
        let recover = async {
            sleep(Duration::from_secs(1)).await;
            IS_BEHIND.store(false, Relaxed);
        };
        let (_, second, ()) = tokio::join!(ask(&queue, "a", 0), ask(&queue, "b", 0), recover);
        assert!((LONGEST_TURN..LONGEST_TURN + TURN).contains(&second.unwrap()));
    }
}
