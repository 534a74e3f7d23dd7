//! A running task's right to call others, in a form that the upstream can hold.
//!
//! A token names a task under a MAC. It is the same for every run of the task, so it outlives a restart, and it is
//! good only while the task runs.

use std::{collections::HashMap, sync::Arc, time::Duration};

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use weave_a2a::{Error, ErrorKind, TaskId, TaskState};
use weave_client::{
    ParentTask,
    children::{RecordTable, Row},
};
use weave_id::SpiffeId;
use weave_tasks::{Records, StateWatch, TaskLog};

use super::Interrupted;

pub(crate) const TOKEN_HEADER: HeaderName = HeaderName::from_static("x-weave-token");

/// After a crash a task runs again only once its lease has lapsed.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(30);
const RECOVERY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Tokens(Arc<Shared>);

struct Shared {
    keys: RecordTable,
    key: OnceCell<hmac::Key>,
    log: Arc<dyn TaskLog>,
    /// One for each running task at most, and the engine bounds those.
    leased: Mutex<HashMap<TaskId, Arc<Grant>>>,
}

/// Keeps a token good. Dropping it ends the calls that are open under the token.
pub(crate) struct TokenLease {
    tokens: Tokens,
    grant: Arc<Grant>,
    token: HeaderValue,
}

/// What a good token stands for.
pub(super) struct Grant {
    pub(super) parent_task: Arc<ParentTask>,
    pub(super) ended: CancellationToken,
    pub(super) interrupted: Interrupted,
    state: StateWatch,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Secret([u8; 32]);

impl Row for Secret {
    fn days_kept(&self) -> Option<u32> {
        None
    }
}

impl Tokens {
    pub(crate) fn new(records: Arc<dyn Records>, log: Arc<dyn TaskLog>, own_id: &SpiffeId) -> Self {
        let keys = RecordTable::new(records, "key", own_id);
        Self(Arc::new(Shared { keys, key: OnceCell::new(), log, leased: Mutex::default() }))
    }

    pub(crate) async fn lease(
        &self,
        parent_task: Arc<ParentTask>,
        interrupted: Interrupted,
    ) -> Result<TokenLease, Error> {
        let task = parent_task.run.task_id().clone();
        let name = URL_SAFE_NO_PAD.encode(format!("{} {task}", parent_task.run.owner()));
        let mac = URL_SAFE_NO_PAD.encode(hmac::sign(self.key().await?, name.as_bytes()));
        let mut token = HeaderValue::try_from(format!("{name}.{mac}")).map_err(Error::internal)?;
        token.set_sensitive(true);
        let state = parent_task.run.watch_state();
        let grant = Arc::new(Grant { parent_task, ended: CancellationToken::new(), interrupted, state });
        self.0.leased.lock().insert(task, grant.clone());
        Ok(TokenLease { tokens: self.clone(), grant, token })
    }

    /// `None` if the token is not ours, or its task has ended or waits for its caller.
    pub(super) async fn redeem(&self, token: &[u8]) -> Result<Option<Arc<Grant>>, Error> {
        let Some((owner, task)) = open(self.key().await?, token) else { return Ok(None) };
        let deadline = Instant::now() + RECOVERY_PATIENCE;
        loop {
            let grant = self.0.leased.lock().get(&task).cloned();
            // A grant is not enough: a caller can hear that its task has ended before the run is dropped.
            if let Some(grant) = grant
                && let Ok(state) = grant.state.state().await
            {
                return Ok(is_at_work(state).then_some(grant));
            }
            if !self.0.log.head(&owner, &task).await?.is_some_and(|head| is_at_work(head.state())) {
                return Ok(None);
            }
            if Instant::now() >= deadline {
                let problem = "the token's task is not running in this sidecar just now; try again";
                return Err(Error::new(ErrorKind::Unavailable, problem));
            }
            sleep(RECOVERY_PAUSE).await;
        }
    }

    async fn key(&self) -> Result<&hmac::Key, Error> {
        let load = async || {
            let mut fresh = [0_u8; 32];
            aws_lc_rs::rand::fill(&mut fresh)
                .map_err(|_| Error::internal("no random numbers are to be had"))?;
            let Secret(secret) = self.0.keys.change("token", |kept| kept.unwrap_or(Secret(fresh))).await?;
            Ok(hmac::Key::new(hmac::HMAC_SHA256, &secret))
        };
        self.0.key.get_or_try_init(|| Box::pin(load())).await
    }
}

impl TokenLease {
    pub(crate) fn header_value(&self) -> HeaderValue {
        self.token.clone()
    }

    /// For a task that is about to end, though nobody has canceled it.
    pub(crate) async fn spare_interrupted(&self) -> Result<(), Error> {
        self.grant.interrupted.detach_from(&self.grant.parent_task).await
    }
}

impl Drop for TokenLease {
    fn drop(&mut self) {
        let (mut leased, task) = (self.tokens.0.leased.lock(), self.grant.parent_task.run.task_id());
        // The task's next run may have begun already.
        if leased.get(task).is_some_and(|grant| Arc::ptr_eq(grant, &self.grant)) {
            leased.remove(task);
        }
        self.grant.ended.cancel();
    }
}

fn is_at_work(state: TaskState) -> bool {
    !state.is_terminal() && state != TaskState::InputRequired
}

/// The owner and the task that a token of ours names.
fn open(key: &hmac::Key, token: &[u8]) -> Option<(String, TaskId)> {
    let (name, mac) = str::from_utf8(token).ok()?.split_once('.')?;
    hmac::verify(key, name.as_bytes(), &URL_SAFE_NO_PAD.decode(mac).ok()?).ok()?;
    let name = String::from_utf8(URL_SAFE_NO_PAD.decode(name).ok()?).ok()?;
    name.rsplit_once(' ').map(|(owner, task)| (owner.to_owned(), task.into()))
}
