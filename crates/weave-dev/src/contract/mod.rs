//! What every store must do, as suites that its author runs from a test.
//!
//! ```
//! use weave_dev::contract::{self, Subject};
//! use weave_tasks::{MemoryRecords, MemoryStore};
//!
//! # #[tokio::main] async fn main() {
//! contract::task_log(async || Subject::single(MemoryStore::default())).await;
//! contract::records(async || Subject::single(MemoryRecords::default())).await;
//! # }
//! ```
//!
//! The suites cannot see whether a write would outlast a power cut, or what a query costs. A store's clock must
//! be within a minute of this machine's.

mod log;
mod records;

use std::{fmt, sync::Arc, time::Duration};

use anyhow::{Result, anyhow, ensure};
use futures::future::{LocalBoxFuture, try_join_all};
use tokio::time::{sleep, timeout};
use weave_a2a::Timestamp;
use weave_tasks::{Records, StoreError, TaskLog, log::Written};

const TIME_PER_RULE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
/// Long enough to begin before it ends, and short enough to wait for.
const MOMENT: Duration = Duration::from_millis(200);
const RIVALS: usize = 16;

/// An empty store, for one rule to use up.
pub struct Subject<S> {
    first: Arc<S>,
    second: Arc<S>,
}

/// Checks a [`TaskLog`], with a store from `fresh` for each rule.
///
/// # Panics
///
/// With the name of each rule that the store breaks, and how.
pub async fn task_log<S: TaskLog>(mut fresh: impl AsyncFnMut() -> Subject<S>) {
    let bench = async || {
        let Subject { first, second } = fresh().await;
        log::Bench::new(first, second).await
    };
    check("TaskLog", &log::rules(), bench).await;
}

/// Checks [`Records`], with a store from `fresh` for each rule.
///
/// # Panics
///
/// With the name of each rule that the store breaks, and how.
pub async fn records<S: Records>(mut fresh: impl AsyncFnMut() -> Subject<S>) {
    let bench = async || {
        let Subject { first, second } = fresh().await;
        Ok(records::Bench { store: first, other: second })
    };
    check("Records", records::RULES, bench).await;
}

impl<S> Subject<S> {
    /// A store that only one process uses.
    pub fn single(store: S) -> Self {
        let store = Arc::new(store);
        Self { first: store.clone(), second: store }
    }

    /// One store, opened twice as two processes would open it. Each must see, and announce, the other's writes.
    pub fn replicas(first: S, second: S) -> Self {
        Self { first: Arc::new(first), second: Arc::new(second) }
    }
}

impl<S> fmt::Debug for Subject<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subject").finish_non_exhaustive()
    }
}

type Rule<B> = (&'static str, fn(&B) -> LocalBoxFuture<'_, Result<()>>);

macro_rules! named {
    ($($rule:ident),+ $(,)?) => { &[$((stringify!($rule), |bench| Box::pin($rule(bench)))),+] };
}
use named;

async fn check<B>(name: &str, rules: &[Rule<B>], mut fresh: impl AsyncFnMut() -> Result<B>) {
    let mut broken = String::new();
    for (rule, test) in rules {
        let verdict = timeout(TIME_PER_RULE, async { test(&fresh().await?).await }).await;
        if let Err(error) = verdict.unwrap_or_else(|_| Err(anyhow!("it did not hold within a minute"))) {
            broken += &format!("\n  {rule}: {error:#}");
        }
    }
    assert!(broken.is_empty(), "the store breaks the contract of {name}:{broken}");
}

fn same<T: PartialEq<U> + fmt::Debug, U: fmt::Debug>(what: &str, found: T, expected: U) -> Result<()> {
    ensure!(found == expected, "{what}: expected {expected:?}, found {found:?}");
    Ok(())
}

/// Makes several writes at once, and gives the number of the only one that was saved.
async fn sole_winner<F>(write: impl Fn(usize) -> F) -> Result<usize>
where
    F: Future<Output = Result<Written, StoreError>> + Send + 'static,
{
    let mut winners = Vec::new();
    let outcomes = try_join_all((0..RIVALS).map(|rival| tokio::spawn(write(rival)))).await?;
    for (rival, outcome) in outcomes.into_iter().enumerate() {
        winners.extend((outcome? == Written::Saved).then_some(rival));
    }
    same("rival writes that were saved", winners.len(), 1)?;
    Ok(winners[0])
}

/// The rule's own time limit bounds this.
async fn eventually(holds: impl AsyncFn() -> Result<bool>) -> Result<()> {
    while !holds().await? {
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

/// That many milliseconds after a moment long past.
fn past(millis: i64) -> Timestamp {
    Timestamp::from_unix_millis(1_700_000_000_000 + millis)
}

fn every_byte(length: usize) -> bytes::Bytes {
    (0..=u8::MAX).cycle().take(length).collect()
}
