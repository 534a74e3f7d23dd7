/// Implements both storage traits for a type by passing each call to its `store` field.
macro_rules! storage_traits {
    ($name:ident { $($more:item)* }) => {
        const _: () = {
            use bytes::Bytes;
            use weave_a2a::{TaskId, Timestamp, async_trait};
            use $crate::{
                Records, StoreError, TaskLog,
                log::{Claim, Head, Listing, Only, Query, Write, Written},
                records::Record,
            };

            #[async_trait]
            impl TaskLog for $name {
                async fn write(&self, write: Write) -> Result<Written, StoreError> {
                    self.store.write(write).await
                }

                async fn head(&self, owner: &str, task: &TaskId) -> Result<Option<Head>, StoreError> {
                    self.store.head(owner, task).await
                }

                async fn read(
                    &self,
                    owner: &str,
                    task: &TaskId,
                    skip: u64,
                    limit: usize,
                ) -> Result<Option<Vec<Bytes>>, StoreError> {
                    self.store.read(owner, task, skip, limit).await
                }

                async fn claim(&self, owner: &str, key: &str) -> Result<Option<Claim>, StoreError> {
                    self.store.claim(owner, key).await
                }

                async fn list(&self, owner: &str, query: &Query) -> Result<Listing, StoreError> {
                    self.store.list(owner, query).await
                }

                async fn renew(&self, runner: &str, lease: std::time::Duration) -> Result<(), StoreError> {
                    self.store.renew(runner, lease).await
                }

                async fn due(&self, limit: usize) -> Result<Vec<Head>, StoreError> {
                    self.store.due(limit).await
                }

                async fn awaiting_approval(&self, from: &TaskId, limit: usize) -> Result<Vec<Head>, StoreError> {
                    self.store.awaiting_approval(from, limit).await
                }

                async fn prune(&self, before: Timestamp, limit: usize) -> Result<usize, StoreError> {
                    self.store.prune(before, limit).await
                }

                async fn scan_tasks(
                    &self,
                    only: Only,
                    from: Option<&TaskId>,
                    limit: usize,
                ) -> Result<Vec<Head>, StoreError> {
                    self.store.scan_tasks(only, from, limit).await
                }

                async fn erase(&self, head: &Head) -> Result<Written, StoreError> {
                    self.store.erase(head).await
                }

                async fn scrub(&self) -> Result<(), StoreError> {
                    self.store.scrub().await
                }

                async fn task_bytes(&self, owner: &str) -> Result<u64, StoreError> {
                    self.store.task_bytes(owner).await
                }

                fn is_persistent(&self) -> bool {
                    true
                }

                $($more)*
            }

            #[async_trait]
            impl Records for $name {
                async fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
                    self.store.get(key).await
                }

                async fn swap(
                    &self,
                    key: &str,
                    expected: Option<Bytes>,
                    new: Option<Record>,
                ) -> Result<Written, StoreError> {
                    self.store.swap(key, expected, new).await
                }

                async fn scan(
                    &self,
                    prefix: &str,
                    after: &str,
                    limit: usize,
                ) -> Result<Vec<(String, Bytes)>, StoreError> {
                    self.store.scan(prefix, after, limit).await
                }

                async fn record_bytes(&self, owner: &str) -> Result<u64, StoreError> {
                    self.store.record_bytes(owner).await
                }
            }
        };
    };
}

pub(super) use storage_traits;
