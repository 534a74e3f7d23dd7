//! What a handoff holds: from its admission until there is a task, and from then until the task ends.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use weave_a2a::{TaskId, Timestamp};
use weave_client::{Account, BudgetError, Ledger, ParentTask, Reservation};
use weave_tasks::{Records, StoreError, log::Written, records::Record};

/// How long a replica that died in an admission holds up the retries of that send.
pub(super) const TURN: Duration = Duration::from_secs(30);

/// A handoff that was allowed, as its task keeps it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Granted {
    /// As the executor's decision saw it.
    pub(crate) context: Map<String, Value>,
    pub(super) account: Account,
    pub(super) key: String,
    pub(super) estimate: u64,
    #[serde(skip)]
    pub(crate) real_cost: Arc<Mutex<Option<u64>>>,
}

/// Gives back, when it is dropped, what an admission took and no task took over.
pub(crate) struct AdmissionGuard {
    records: Arc<dyn Records>,
    turn: Option<(String, Bytes)>,
    reservation: Option<Reservation>,
}

/// The money of a running handoff. Unless it is settled, the estimate stays charged.
pub(crate) struct Charge {
    reservations: Vec<Reservation>,
    real_cost: Arc<Mutex<Option<u64>>>,
    may_resume: bool,
}

impl Granted {
    /// For a task that starts later. What its admission has set aside is given back, so it must ask for the money anew.
    pub(crate) fn postponed(&self) -> Self {
        Self { key: TaskId::generate().to_string(), ..self.clone() }
    }
}

impl AdmissionGuard {
    pub(super) fn new(records: Arc<dyn Records>) -> Self {
        Self { records, turn: None, reservation: None }
    }

    /// Whether ours is now the only admission under `key`, at any replica.
    pub(super) async fn take_turn(&mut self, key: &str) -> Result<bool, StoreError> {
        let (key, mark) =
            self.turn.get_or_insert_with(|| (key.to_owned(), TaskId::generate().to_string().into()));
        let record = Record::new(mark.clone(), Some(Timestamp::now().after(TURN)));
        Ok(self.records.swap(key, None, Some(record)).await? == Written::Saved)
    }

    /// Runs on by itself, so that a caller who hangs up leaves no money set aside.
    pub(super) async fn reserve(mut self, ledger: Ledger, granted: &Granted) -> Result<Self, BudgetError> {
        let (accounts, key, cents) = ([granted.account.clone()], granted.key.clone(), granted.estimate);
        let reserving = tokio::spawn(async move {
            self.reservation = Some(ledger.reserve(&accounts, &key, cents).await?);
            Ok(self)
        });
        reserving.await.unwrap_or(Err(BudgetError::TimedOut))
    }
}

impl Drop for AdmissionGuard {
    fn drop(&mut self) {
        let (records, turn, reservation) = (self.records.clone(), self.turn.take(), self.reservation.take());
        in_background(async move {
            settle(reservation.as_slice(), 0).await;
            if let Some((key, mark)) = turn {
                // If this fails, the turn ends by itself.
                records.swap(&key, Some(mark), None).await.ok();
            }
        });
    }
}

impl Charge {
    /// Runs a handoff's `work` with its money set aside, and settles the cost.
    pub(crate) async fn around<T>(
        granted: &Granted,
        task: &ParentTask,
        admitted: Option<AdmissionGuard>,
        work: impl Future<Output = crate::Result<T>>,
    ) -> crate::Result<T> {
        let mut charge = Self::begin(granted, task, admitted).await?;
        let result = work.await;
        if let Some(cents) = charge.cost() {
            settle(&charge.reservations, cents).await;
            charge.reservations.clear();
        }
        result
    }

    /// Takes the reservation over from the admission, or finds it again for a task that resumes.
    async fn begin(
        granted: &Granted,
        task: &ParentTask,
        admitted: Option<AdmissionGuard>,
    ) -> Result<Self, BudgetError> {
        let (Granted { account, key, estimate, real_cost, .. }, ParentTask { run, delegation, ledger, .. }) =
            (granted, task);
        let mut reservations = Vec::new();
        // The task's own account has no name before there is a task. The guard saw that the estimate fits it.
        if let Some(limit) = delegation.rights.budget {
            let mut accounts = vec![Account::task(run.task_id(), limit.into())];
            accounts.extend(delegation.purses.iter().map(Account::purse));
            reservations
                .push(ledger.reserve(&accounts, &format!("handoff {}", run.task_id()), *estimate).await?);
        }
        reservations.push(match admitted.and_then(|mut admitted| admitted.reservation.take()) {
            Some(reservation) => reservation,
            None => ledger.reserve(std::slice::from_ref(account), key, *estimate).await?,
        });
        Ok(Self { reservations, real_cost: real_cost.clone(), may_resume: run.is_durable() })
    }

    fn cost(&self) -> Option<u64> {
        let estimate = self.reservations.first()?.cents();
        Some(self.real_cost.lock().unwrap_or(estimate))
    }
}

/// A durable handler is also dropped when its task only waits, and then its cost is not final.
impl Drop for Charge {
    fn drop(&mut self) {
        if let Some(cents) = self.cost().filter(|_| !self.may_resume) {
            let reservations = std::mem::take(&mut self.reservations);
            in_background(async move { settle(&reservations, cents).await });
        }
    }
}

async fn settle(reservations: &[Reservation], cents: u64) {
    for reservation in reservations {
        if let Err(error) = reservation.settle(cents).await {
            tracing::warn!(%error, "a handoff was not settled, so its estimate stays charged");
        }
    }
}

fn in_background(work: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(work);
    }
}
