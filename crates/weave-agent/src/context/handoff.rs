use serde_json::{Map, Value};

use super::Context;

impl Context {
    /// In a capability that takes handoffs, the context that the executor's decision saw.
    pub fn handoff_context(&self) -> Option<&Map<String, Value>> {
        self.0.admission.stored.handoff.as_ref().map(|granted| &granted.context)
    }

    /// States what the handoff has cost in all. When the task ends, this is charged in place of the estimate.
    ///
    /// In a durable capability, call it outside any step. Where there is no handoff it does nothing.
    pub fn handoff_cost(&self, cents: u64) {
        if let Some(granted) = &self.0.admission.stored.handoff {
            *granted.real_cost.lock() = Some(cents);
        }
    }
}
