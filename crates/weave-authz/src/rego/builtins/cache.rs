//! Compiled patterns, which all policies share.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::RwLock;

use super::Answer;

const CAPACITY: usize = 256;
const MAX_KEY_BYTES: usize = 64 << 10;

/// Each entry has a weight. Once they add up to the capacity, all are forgotten.
pub(super) struct Cache<T>(RwLock<(BTreeMap<String, Arc<T>>, usize)>);

impl<T> Cache<T> {
    pub(super) const fn new() -> Self {
        Self(RwLock::new((BTreeMap::new(), 0)))
    }

    pub(super) fn get(&self, key: &str, compile: impl FnOnce() -> Answer<(T, usize)>) -> Answer<Arc<T>> {
        if let Some(found) = self.0.read().0.get(key) {
            return Ok(Arc::clone(found));
        }
        let (compiled, weight) = compile().map(|(compiled, weight)| (Arc::new(compiled), weight))?;
        if key.len() <= MAX_KEY_BYTES {
            let mut cache = self.0.write();
            if cache.1 + weight > CAPACITY {
                *cache = (BTreeMap::new(), 0);
            }
            cache.0.insert(key.to_owned(), Arc::clone(&compiled));
            cache.1 += weight;
        }
        Ok(compiled)
    }
}
