//! The requests that are being answered, by whose they are. A later message of that client's can reach them.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

pub(super) struct OpenRequests {
    max_per_scope: usize,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    scopes: HashMap<Arc<str>, HashMap<u64, Entry>>,
    last_number: u64,
}

struct Entry {
    /// What a cancel calls it.
    name: Option<(String, CancellationToken)>,
    /// The ID of its elicitation.
    awaited: Option<(String, oneshot::Sender<Value>)>,
}

/// A request's place in the table, until it is dropped.
pub(super) struct OpenRequest {
    all: Arc<OpenRequests>,
    pub(super) scope: Arc<str>,
    number: u64,
    canceled: Option<CancellationToken>,
}

impl OpenRequests {
    pub(super) fn new(max_per_scope: usize) -> Self {
        Self { max_per_scope, table: Mutex::default() }
    }

    /// The error is the limit that `scope` has reached.
    pub(super) fn enter(
        self: &Arc<Self>,
        scope: Arc<str>,
        name: Option<String>,
    ) -> Result<OpenRequest, usize> {
        let canceled = name.is_some().then(CancellationToken::new);
        let entry = Entry { name: name.zip(canceled.clone()), awaited: None };
        let table = &mut *self.table.lock();
        let open = table.scopes.entry(scope.clone()).or_default();
        if open.len() >= self.max_per_scope {
            return Err(self.max_per_scope);
        }
        table.last_number += 1;
        open.insert(table.last_number, entry);
        Ok(OpenRequest { all: self.clone(), scope, number: table.last_number, canceled })
    }

    pub(super) fn cancel(&self, scope: &str, name: &str) {
        let table = self.table.lock();
        let named = table.scopes.get(scope).into_iter().flat_map(HashMap::values).flat_map(|it| &it.name);
        named.filter(|(own, _)| own == name).for_each(|(_, canceled)| canceled.cancel());
    }

    /// Hands the client's response to the request that awaits it.
    pub(super) fn reply(&self, scope: &str, id: &str, result: Value) {
        let mut table = self.table.lock();
        let mut open = table.scopes.get_mut(scope).into_iter().flat_map(HashMap::values_mut);
        if let Some((_, waiting)) = open.find_map(|entry| entry.awaited.take_if(|(own, _)| own == id)) {
            waiting.send(result).ok();
        }
    }
}

impl OpenRequest {
    pub(super) async fn unless_canceled<T>(&self, work: impl Future<Output = T> + Unpin) -> Option<T> {
        match &self.canceled {
            Some(canceled) => canceled.run_until_cancelled(work).await,
            None => Some(work.await),
        }
    }

    /// The result of the client's response with this ID.
    pub(super) fn expect_reply(&self, id: &str) -> oneshot::Receiver<Value> {
        let (sender, reply) = oneshot::channel();
        let mut table = self.all.table.lock();
        if let Some(entry) = table.scopes.get_mut(&self.scope).and_then(|open| open.get_mut(&self.number)) {
            entry.awaited = Some((id.to_owned(), sender));
        }
        reply
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        let scopes = &mut self.all.table.lock().scopes;
        let Some(open) = scopes.get_mut(&self.scope) else { return };
        open.remove(&self.number);
        if open.is_empty() {
            scopes.remove(&self.scope);
        }
    }
}
