use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use weave_tasks::StoreError;

use super::BudgetError;

const OUTAGE_PAUSE: Duration = Duration::from_secs(1);
/// About a minute in all.
const OUTAGE_RETRIES: usize = 26;

/// Repeats `attempt` while the store is away. A task can outwait a restart of it, which a request should not.
pub async fn through_outage<T, F>(attempt: impl FnMut() -> F) -> Result<T, BudgetError>
where
    F: Future<Output = Result<T, BudgetError>>,
{
    let pauses = ConstantBuilder::new().with_delay(OUTAGE_PAUSE).with_max_times(OUTAGE_RETRIES);
    attempt.retry(pauses).when(|error| matches!(error, BudgetError::Store(StoreError::Unavailable(_)))).await
}
