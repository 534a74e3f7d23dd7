//! Trying a build on the open tasks' journals before it is deployed.

use std::{mem::take, sync::Arc};

use weave_a2a::AgentCard;
use weave_authz::{AllowAll, AuditLog, Authorizer, Enforcer, Mode, Rules};
use weave_guard::{Policy, Roster, card::OwnCard};
use weave_tasks::{Engine, MemoryRecords, ReplayReport};

use crate::{
    AgentBuilder, StartError,
    capability::{CapabilityWorker, Registry},
};

impl AgentBuilder {
    /// Replays the journal of each open task in its [task log](Self::task_log) against its capabilities, and lists the
    /// tasks that would be held. It starts nothing.
    ///
    /// No step runs, nothing is written, and every call to another agent is refused. Code outside steps does run, as in
    /// any replay. Policy is not asked, since no task goes on.
    pub async fn check_replay(mut self) -> Result<ReplayReport, StartError> {
        // Such a worker keeps no journal, and to resume its tasks would be an effect.
        if self.worker.is_some() {
            return Ok(ReplayReport::default());
        }
        let enforcer =
            |authorizer: Arc<dyn Authorizer>| Enforcer::new(authorizer, Mode::Strict, AuditLog::off());
        let (identity, registry) = (self.identity.clone(), Registry::new(take(&mut self.capabilities))?);
        let inbound = Policy::new(
            identity.clone(),
            enforcer(Arc::new(AllowAll)),
            Roster::new(identity.id().clone()),
            Vec::new(),
        );
        self.enforcer = enforcer(Arc::new(Rules::new(Vec::new())));
        (self.records, self.observers) = (Arc::new(MemoryRecords::default()), Vec::new());
        let worker =
            CapabilityWorker { registry, card: Arc::new(OwnCard::new(AgentCard::default(), identity)) };
        let outbound = self.outbound();
        let executor = self.executor(Arc::new(worker), inbound, &outbound);
        Engine::check_replay(executor, self.task_log, self.task_limits).await.map_err(StartError::Tasks)
    }
}
