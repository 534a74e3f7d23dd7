//! `GetLogs`: an agent's recent and live records, for its listed readers.

use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};
use weave_a2a::{CustomRequest, Error, ErrorKind, async_trait};
use weave_agent::{AgentBuilder, AgentHandle, Asker, BackgroundService, CallError, Operations, Outbound};
use weave_id::PeerPattern;
use weave_telemetry::logs::{LogHistory, LogPage, LogQuery, Logs};

const METHOD: &str = "GetLogs";
/// Each new record wakes every one of them.
const MAX_WAITING: usize = 64;

/// Reads a page of `target`'s log. The caller must be one of its readers, and policy at both ends must allow `GetLogs`.
///
/// [Advance](LogQuery::advance) the query and ask again for the next page, or to follow the log.
pub async fn read_logs(outbound: &Outbound, target: &str, query: &LogQuery) -> Result<LogPage, CallError> {
    Ok(outbound.client(target)?.custom(CustomRequest::new(METHOD, query)?).await?)
}

/// Makes the agent answer `GetLogs` from `history`, or say that it has none.
pub(crate) fn serve(
    builder: AgentBuilder,
    history: Option<LogHistory>,
    readers: Vec<PeerPattern>,
) -> AgentBuilder {
    let (drain, is_draining) = watch::channel(false);
    let service = LogService { history, readers, is_draining, places: Semaphore::new(MAX_WAITING) };
    builder.operations(service).service(DrainSignal(drain))
}

/// Gives queued lines their time to be written, since the process is about to end.
pub(crate) async fn flush() {
    if let Some(logs) = Logs::global() {
        tokio::task::spawn_blocking(|| logs.flush()).await.ok();
    }
}

struct LogService {
    history: Option<LogHistory>,
    readers: Vec<PeerPattern>,
    is_draining: watch::Receiver<bool>,
    places: Semaphore,
}

#[async_trait]
impl Operations for LogService {
    fn methods(&self) -> &'static [&'static str] {
        &[METHOD]
    }

    async fn serve(&self, asker: Asker<'_>, request: CustomRequest) -> Result<Value, Error> {
        // A log holds internal errors and every caller's task IDs, and a broad policy allows any operation.
        let is_listed =
            asker.user().is_none() && self.readers.iter().any(|reader| reader.matches(asker.id()));
        if !asker.is_agent_itself() && !is_listed {
            return Err(asker.refuse("the caller is not listed under `observability.logging.readers`").await);
        }
        let Some(history) = &self.history else {
            return Err(Error::new(ErrorKind::UnsupportedOperation, "this agent does not serve its log"));
        };
        let query: LogQuery = request.params()?;
        let _place =
            (query.wait_seconds > 0).then(|| self.places.try_acquire()).transpose().map_err(|_| {
                Error::new(ErrorKind::Unavailable, format!("{MAX_WAITING} others are following this log"))
            })?;
        let mut is_draining = self.is_draining.clone();
        let drain = async move {
            is_draining.wait_for(|is_draining| *is_draining).await.ok();
        };
        let page = history.read_waiting(query, drain).await;
        Ok(json!(page.map_err(|error| Error::invalid_field("tail", error.to_string()))?))
    }
}

/// Sends followers home at the drain, which would otherwise wait for them.
struct DrainSignal(watch::Sender<bool>);

#[async_trait]
impl BackgroundService for DrainSignal {
    fn name(&self) -> &'static str {
        "the log service"
    }

    async fn run(self: Box<Self>, agent: AgentHandle) {
        agent.draining().await;
        self.0.send_replace(true);
    }
}
