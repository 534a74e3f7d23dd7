use std::{marker::PhantomData, sync::atomic::Ordering, time::Duration};

use serde::{Serialize, de::DeserializeOwned};

use super::{Memory, MemoryError, Scope, decode, encode};
use crate::{Context, Result};

pub(super) const STATE: &str = "state";

/// A task's one typed value, from [`Context::state`]. It starts as `T::default()`.
///
/// It is task [`Memory`], apart from the keys of [`Scope::Task`], and lasts as long as the task. If it is given a
/// [`ttl`](Self::ttl) and that runs out, the task gets an error in place of a fresh default.
pub struct State<T> {
    memory: Memory,
    value: PhantomData<fn() -> T>,
}

impl<T: Serialize + DeserializeOwned + Default> State<T> {
    /// A handle on the same state whose writes last that long.
    #[must_use]
    pub fn ttl(&self, ttl: Duration) -> Self {
        Self { memory: self.memory.ttl(ttl), value: PhantomData }
    }

    /// The state.
    pub async fn get(&self) -> Result<T> {
        let absent = self.when_absent();
        // Absence is judged inside the step, so that a replay comes to the same verdict.
        let read = async { self.memory.slot(STATE)?.read().await?.map_or_else(|| encode(&absent()?), Ok) };
        Ok(decode(&self.memory.reading("get", STATE, read).await?)?)
    }

    /// Replaces the state.
    pub async fn set(&self, value: &T) -> Result<()> {
        self.memory.set(STATE, value).await.inspect(|()| self.note_written())
    }

    /// Changes the state as [`Memory::update`] does, and gives the new one.
    pub async fn update(&self, change: impl Fn(&mut T)) -> Result<T> {
        self.memory.update_or(STATE, self.when_absent(), change).await.inspect(|_| self.note_written())
    }

    pub(crate) fn new(context: Context) -> Self {
        Self { memory: Memory::in_area(context, Scope::Task, STATE), value: PhantomData }
    }

    /// Decided before the read, since a parallel branch may make the first write during it.
    fn when_absent(&self) -> impl Fn() -> Result<T, MemoryError> + use<T> {
        let was_written = self.memory.context.has_state().load(Ordering::Acquire);
        move || if was_written { Err(MemoryError::StateExpired) } else { Ok(T::default()) }
    }

    fn note_written(&self) {
        self.memory.context.has_state().store(true, Ordering::Release);
    }
}

impl<T> Clone for State<T> {
    fn clone(&self) -> Self {
        Self { memory: self.memory.clone(), value: PhantomData }
    }
}

impl<T> std::fmt::Debug for State<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("State").field(&self.memory).finish()
    }
}
