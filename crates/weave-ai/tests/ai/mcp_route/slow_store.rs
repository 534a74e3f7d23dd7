//! A store whose writes take longer than a task lingers before it parks.

use async_trait::async_trait;
use bytes::Bytes;
use weave::{
    a2a::{TaskId, Timestamp},
    tasks::{
        MemoryStore, StoreError, TaskLog,
        log::{Claim, Head, Listing, Query, Write, Written},
    },
};

use super::*;

#[derive(Debug, Default)]
struct Slow(MemoryStore);

#[async_trait]
impl TaskLog for Slow {
    async fn write(&self, write: Write) -> Result<Written, StoreError> {
        tokio::time::sleep(Duration::from_millis(500)).await;
        self.0.write(write).await
    }

    async fn head(&self, owner: &str, task: &TaskId) -> Result<Option<Head>, StoreError> {
        self.0.head(owner, task).await
    }

    async fn read(
        &self,
        owner: &str,
        task: &TaskId,
        skip: u64,
        limit: usize,
    ) -> Result<Option<Vec<Bytes>>, StoreError> {
        self.0.read(owner, task, skip, limit).await
    }

    async fn claim(&self, owner: &str, key: &str) -> Result<Option<Claim>, StoreError> {
        self.0.claim(owner, key).await
    }

    async fn list(&self, owner: &str, query: &Query) -> Result<Listing, StoreError> {
        self.0.list(owner, query).await
    }

    async fn renew(&self, runner: &str, lease: Duration) -> Result<(), StoreError> {
        self.0.renew(runner, lease).await
    }

    async fn due(&self, limit: usize) -> Result<Vec<Head>, StoreError> {
        self.0.due(limit).await
    }

    async fn awaiting_approval(&self, from: &TaskId, limit: usize) -> Result<Vec<Head>, StoreError> {
        self.0.awaiting_approval(from, limit).await
    }

    async fn prune(&self, before: Timestamp, limit: usize) -> Result<usize, StoreError> {
        self.0.prune(before, limit).await
    }

    fn is_persistent(&self) -> bool {
        true
    }
}

#[tokio::test]
async fn a_task_keeps_running_and_its_token_good_while_a_write_is_slow() {
    let slow = |guard: Agent| guard.task_log(Arc::new(Slow::default()));
    let sidecar =
        Sidecar::start_with(POLICY, json!({"peers": peers()}), vec![shop(&Effects::default())], slow).await;
    let client = Mcp::new(format!("{}/_mcp", sidecar.egress), sidecar.task("ada", None).await.token);
    assert_eq!(text(&client.call("shop__slow", input(1)).await), "done");
}
