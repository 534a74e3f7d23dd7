//! Evidence that a durable task's write was made, for the run that comes after a crash.
//!
//! A value names its latest write. Whoever replaces it while that write's task is open first leaves a receipt, so
//! the evidence is always in one of the two places. Receipts go when their task has ended.

use std::collections::HashSet;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use weave_a2a::Timestamp;
use weave_tasks::fingerprint;

use super::{
    MemoryError,
    expiry::Reminder,
    storage::{Holder, Storage},
};

#[derive(Serialize, Deserialize)]
struct Receipt {
    kept_until: Timestamp,
    note: String,
}

/// What one run of a task need not write again.
#[derive(Default)]
pub(crate) struct Known {
    /// Writes whose results are in the journal, and so need no receipt.
    pub(super) journaled: Mutex<HashSet<String>>,
    reminders: Mutex<HashSet<String>>,
}

impl Known {
    /// Has the reminder's prefix looked at after `moment`.
    pub(super) async fn remind(
        &self,
        storage: &Storage,
        reminder: &Reminder,
        moment: Timestamp,
    ) -> Result<(), MemoryError> {
        let key = storage.reminder_key(&reminder.prefix, moment);
        if !self.reminders.lock().contains(&key) {
            storage.remind(&key, reminder).await?;
            self.reminders.lock().insert(key);
        }
        Ok(())
    }
}

impl Storage {
    /// The note on the receipt for one of `task`'s writes.
    pub(super) async fn receipt(&self, task: &Holder, write: &str) -> Result<Option<String>, MemoryError> {
        let found = self.get(&(self.receipts_of(task) + write)).await?;
        let receipt = found.map(|bytes| serde_json::from_slice::<Receipt>(&bytes)).transpose();
        Ok(receipt.map_err(|_| MemoryError::UnknownFormat)?.map(|receipt| receipt.note))
    }

    pub(super) async fn leave_receipt(
        &self,
        known: &Known,
        task: &Holder,
        write: &str,
        note: &str,
    ) -> Result<(), MemoryError> {
        let (reminder, now) =
            (Reminder { prefix: self.receipts_of(task), holder: task.clone() }, Timestamp::now());
        known.remind(self, &reminder, now).await?;
        let receipt = json!(Receipt { kept_until: now, note: note.to_owned() }).to_string();
        Ok(self.insert(&(reminder.prefix + write), receipt, task.owner()).await?)
    }

    pub(super) fn receipts_of(&self, task: &Holder) -> String {
        format!("memory/receipt/{}/", fingerprint(&json!([self.agent, task])))
    }
}
