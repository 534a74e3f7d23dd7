use std::{collections::VecDeque, io, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;
use weave::authz::AuditSink;

const KEPT: usize = 10_000;

/// The latest things that happened. Clones share them.
#[derive(Clone)]
pub(super) struct History<T>(Arc<Mutex<VecDeque<T>>>);

impl<T: Clone> History<T> {
    pub(super) fn new() -> Self {
        Self(Arc::default())
    }

    pub(super) fn push(&self, item: T) {
        let mut items = self.0.lock();
        if items.len() == KEPT {
            items.pop_front();
        }
        items.push_back(item);
    }

    pub(super) fn all(&self) -> Vec<T> {
        self.0.lock().iter().cloned().collect()
    }

    pub(super) fn take(&self) -> Vec<T> {
        self.0.lock().drain(..).collect()
    }
}

impl AuditSink for History<Value> {
    fn write(&mut self, line: &[u8]) -> io::Result<()> {
        self.push(serde_json::from_slice(line)?);
        Ok(())
    }
}
