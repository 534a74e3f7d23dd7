//! One group of edits as one statement, so that no lock waits on this process.

use sqlx::PgConnection;

use crate::sql::{group::Edit, store::now};

const COMMIT: &str = "SELECT commit_group(
    $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24,
    $25, $26, $27
)";

pub(super) async fn commit(
    writer: &mut PgConnection,
    agent: i64,
    sender: String,
    failures: i64,
    group: Vec<Edit>,
) -> sqlx::Result<Vec<bool>> {
    let (mut tasks, mut records) = (Vec::new(), Vec::new());
    for edit in &group {
        match edit {
            Edit::Task(task) => tasks.push(&**task),
            Edit::Record(record) => records.push(record),
        }
    }
    let saved: Vec<bool> = sqlx::query_scalar(COMMIT)
        .bind(agent)
        .bind(sender)
        .bind(failures)
        .bind(now())
        .bind(column(&tasks, |task| &*task.id))
        .bind(column(&tasks, |task| task.replaces))
        .bind(column(&tasks, |task| task.version))
        .bind(column(&tasks, |task| &*task.owner))
        .bind(column(&tasks, |task| &*task.context))
        .bind(column(&tasks, |task| task.state))
        .bind(column(&tasks, |task| task.status_time))
        .bind(column(&tasks, |task| task.runner.as_deref()))
        .bind(column(&tasks, |task| task.wake_at))
        .bind(column(&tasks, |task| task.awaiting.as_deref()))
        .bind(column(&tasks, |task| task.ended_at))
        .bind(column(&tasks, |task| &*task.head))
        .bind(column(&tasks, |task| task.claim_key.as_deref()))
        .bind(column(&tasks, |task| task.claim.as_deref()))
        .bind(column(&tasks, |task| task.entries.len() as i64))
        .bind(tasks.iter().flat_map(|task| &task.entries).map(|entry| &**entry).collect::<Vec<_>>())
        .bind(column(&records, |record| &*record.key))
        .bind(column(&records, |record| record.expected.as_deref()))
        .bind(column(&records, |record| record.value.as_deref()))
        .bind(column(&records, |record| record.expires_at))
        .bind(column(&tasks, |task| task.bytes))
        .bind(column(&records, |record| record.owner.as_deref()))
        .bind(column(&records, |record| record.bytes))
        // The row arrives before the commit. Only reading to the end shows that the commit succeeded.
        .fetch_all(writer)
        .await?
        .pop()
        .ok_or(sqlx::Error::RowNotFound)?;

    let (mut of_tasks, mut of_records) = (saved.iter(), saved.iter().skip(tasks.len()));
    let in_order = group.iter().map(|edit| match edit {
        Edit::Task(_) => of_tasks.next().copied(),
        Edit::Record(_) => of_records.next().copied(),
    });
    in_order.collect::<Option<_>>().ok_or(sqlx::Error::RowNotFound)
}

fn column<'r, R, T>(rows: &[&'r R], cell: impl Fn(&'r R) -> T) -> Vec<T> {
    rows.iter().copied().map(cell).collect()
}
