impl crate::Task {
    /// The task as A2A 0.3 writes it, which is what that version's webhooks expect.
    pub fn to_v0_3(&self) -> serde_json::Value {
        serde_json::json!(self)
    }
}
