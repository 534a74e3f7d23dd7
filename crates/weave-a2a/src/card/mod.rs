impl crate::AgentCard {
    /// Reads a card of any generation.
    pub fn read(json: &[u8]) -> Result<Self, crate::Error> {
        crate::json::answer(json)
    }
}
