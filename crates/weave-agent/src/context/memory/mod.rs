//! What a capability remembers: typed values under keys, journaled in a durable task.

mod erasure;
mod error;
mod expiry;
mod receipt;
mod scope;
mod slot;
mod state;
mod storage;

use std::{any::type_name, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use weave_tasks::{Step, fingerprint};

pub(crate) use self::{erasure::ErasedTask, receipt::Known, storage::Storage};
use self::{
    error::MemoryError,
    scope::Whose,
    slot::{Life, Slot, Write},
};
pub use self::{scope::Scope, state::State};
use crate::{Context, Result, context::StepKind};

/// With a scope's prefix, this stays within the store's limit on keys.
const MAX_KEY_BYTES: usize = 512;
const MAX_VALUE_BYTES: usize = 256 << 10;
const PAGE_SIZE: usize = 100;

/// The values of one [`Scope`], from [`Context::memory`].
///
/// A key has 1 to 512 bytes and no NUL. A value has at most 256 KiB as JSON. In a durable capability every
/// operation is journaled, so a replay reads what it read before and writes nothing again.
#[derive(Debug, Clone)]
pub struct Memory {
    context: Context,
    scope: Scope,
    area: &'static str,
    prefix: String,
    ttl: Option<Duration>,
}

impl Memory {
    /// A handle on the same values whose writes last that long, even if the task is still waiting.
    #[must_use]
    pub fn ttl(&self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self.clone() }
    }

    /// The key's value, unless it has none or that has expired.
    pub async fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let json = self.reading("get", key, async { self.slot(key)?.read().await }).await?;
        Ok(json.as_deref().map(decode).transpose()?)
    }

    /// Replaces the key's value, and starts its time to live afresh.
    pub async fn set<T: Serialize + ?Sized>(&self, key: &str, value: &T) -> Result<()> {
        let write = |id: String, is_journaled| async move {
            let json = encode(value)?;
            // An enclosing step that runs again may set another value, and that is another write.
            let id = if is_journaled { id } else { fingerprint(&json!([id, json])) };
            let write = self.write(&id, false);
            self.slot(key)?.write(write, |_| Ok(json.clone())).await.map(drop)
        };
        self.writing("set", key, write).await
    }

    /// Changes the key's value atomically, starting from the default if it has none, and gives the new value.
    ///
    /// `change` runs again whenever another writer got there first, and not at all in a replay, so it must
    /// only change the value. In a durable capability the update counts once, even across a crash.
    pub async fn update<T>(&self, key: &str, change: impl Fn(&mut T)) -> Result<T>
    where
        T: Serialize + DeserializeOwned + Default,
    {
        self.update_or(key, || Ok(T::default()), change).await
    }

    /// Forgets the key's value, if it has one.
    pub async fn remove(&self, key: &str) -> Result<()> {
        self.writing("remove", key, |id, _| async move { self.slot(key)?.clear(&id).await }).await
    }

    /// Up to 100 keys that start with `prefix`, in the order of their bytes. For the next page, pass the last
    /// one as `after`. An empty page is the end.
    pub async fn keys(&self, prefix: &str, after: Option<&str>) -> Result<Vec<String>> {
        let list = async {
            let (prefix, after) = (self.stored_key(prefix)?, self.stored_key(after.unwrap_or_default())?);
            let records = &self.context.memory_storage().records;
            let page = storage::patiently(|| records.scan(&prefix, &after, PAGE_SIZE)).await?;
            Ok(page.iter().filter_map(|(key, _)| key.strip_prefix(&self.prefix)).map(str::to_owned).collect())
        };
        self.reading("keys", prefix, list).await
    }

    pub(crate) fn new(context: Context, scope: Scope) -> Self {
        Self::in_area(context, scope, scope.name())
    }

    fn in_area(context: Context, scope: Scope, area: &'static str) -> Self {
        let prefix = scope.prefix(area, &Whose::of(&context));
        Self { context, scope, area, prefix, ttl: None }
    }

    async fn update_or<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        absent: impl Fn() -> Result<T, MemoryError>,
        change: impl Fn(&mut T),
    ) -> Result<T> {
        let apply = |current: Option<&str>| {
            let mut value = current.map_or_else(&absent, decode)?;
            change(&mut value);
            let json = encode(&value)?;
            // A value that cannot be read back, such as a NaN, would fail every later update.
            decode::<T>(&json).map(|_| json)
        };
        let write = |id: String, _| async move { self.slot(key)?.write(self.write(&id, true), apply).await };
        Ok(decode(&self.writing("update", key, write).await?)?)
    }

    /// Values are journaled as JSON text, so that one of the wrong type is an error and not a broken journal.
    async fn reading<T: Serialize + DeserializeOwned>(
        &self,
        verb: &str,
        key: &str,
        read: impl Future<Output = Result<T, MemoryError>>,
    ) -> Result<T> {
        let read = |_| async { read.await.map_err(MemoryError::for_handler) };
        self.context.take_step(self.step(verb, key), StepKind::Read, read).await
    }

    /// `write` is given an ID that is the same for every try, and whether its result will be journaled.
    async fn writing<T, F>(&self, verb: &str, key: &str, write: impl FnOnce(String, bool) -> F) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, MemoryError>>,
    {
        let step = self.step(verb, key);
        let (id, is_journaled) = (fingerprint(&json!(step.idempotency_key())), step.is_journaled());
        let writing = write(id.clone(), is_journaled);
        let writing = |_| async { writing.await.map_err(MemoryError::for_handler) };
        let result = self.context.take_step(step, StepKind::Effect, writing).await?;
        self.context.memory_known().journaled.lock().extend(is_journaled.then_some(id));
        Ok(result)
    }

    fn step(&self, verb: &str, key: &str) -> Step {
        // A step's name is logged and shown to operators, so the key is not spelled out.
        self.context.run().step(&format!("memory {verb} {} {}", self.area, fingerprint(&json!(key))))
    }

    fn write<'a>(&self, id: &'a str, gives_value: bool) -> Write<'a> {
        let Self { context, scope, prefix, ttl, .. } = self;
        let life = ttl.map_or_else(|| scope.default_life(context.run(), prefix), Life::Fixed);
        let erased_with =
            scope.erasures(context).map(|erasure| context.memory_storage().label(&erasure)).collect();
        Write { id, life, gives_value, erased_with }
    }

    fn slot(&self, key: &str) -> Result<Slot<'_>, MemoryError> {
        if key.is_empty() {
            return Err(MemoryError::BadKey);
        }
        let context = &self.context;
        let (storage, known) = (context.memory_storage(), context.memory_known());
        Ok(Slot { storage, run: context.run(), known, key: self.stored_key(key)? })
    }

    fn stored_key(&self, key: &str) -> Result<String, MemoryError> {
        if key.len() > MAX_KEY_BYTES || key.contains('\0') {
            return Err(MemoryError::BadKey);
        }
        Ok(format!("{}{key}", self.prefix))
    }
}

fn encode<T: Serialize + ?Sized>(value: &T) -> Result<String, MemoryError> {
    let json = serde_json::to_string(value).map_err(MemoryError::NotJson)?;
    if json.len() > MAX_VALUE_BYTES { Err(MemoryError::TooLarge(json.len())) } else { Ok(json) }
}

fn decode<T: DeserializeOwned>(json: &str) -> Result<T, MemoryError> {
    // Serde's own message quotes the value, which must stay out of logs.
    serde_json::from_str(json).map_err(|_| MemoryError::WrongType(type_name::<T>()))
}
