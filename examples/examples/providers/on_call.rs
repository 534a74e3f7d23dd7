use parking_lot::Mutex;
use tokio::sync::watch;
use weave::{
    authz::{Authorizer, Changes, PolicyInput, Verdict, async_trait},
    id::SpiffeId,
};

/// Allows whoever is on call, and nobody else.
#[derive(Default)]
pub(crate) struct OnCall {
    holder: Mutex<Option<SpiffeId>>,
    handovers: watch::Sender<()>,
}

impl OnCall {
    pub(crate) fn hand_over(&self, to: SpiffeId) {
        *self.holder.lock() = Some(to);
        self.handovers.send_replace(());
    }
}

#[async_trait]
impl Authorizer for OnCall {
    async fn decide(&self, input: &PolicyInput) -> Verdict {
        if self.holder.lock().as_ref() == Some(input.caller()) {
            return Verdict::allow();
        }
        Verdict::denied().with_reason(format!("{} is not on call", input.caller_name()))
    }

    /// So that a handover ends the last holder's open streams at once.
    fn changes(&self) -> Changes {
        Changes::announced(self.handovers.subscribe())
    }
}
