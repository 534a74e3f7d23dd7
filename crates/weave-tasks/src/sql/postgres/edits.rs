//! One group of edits as one statement.

use super::session::Query;
use crate::sql::{group::Edit, store::now};

const COMMIT: &str = "SELECT commit_group(
    $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24,
    $25, $26, $27, $28
)";

pub(super) fn commit(agent: i64, sender: &str, failures: i64, group: &[Edit]) -> Query {
    let (mut tasks, mut records) = (Vec::new(), Vec::new());
    for edit in group {
        match edit {
            Edit::Task(task) => tasks.push(&**task),
            Edit::Record(record) => records.push(record),
        }
    }
    sqlx::query(COMMIT)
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
        .bind(column(&tasks, |task| task.held.as_deref()))
}

/// Whether each edit is among the `saved` places, which count the tasks first and then the records.
pub(super) fn in_order(saved: &[i64], group: &[Edit]) -> Vec<bool> {
    let (mut task, mut record) =
        (0, group.iter().filter(|edit| matches!(edit, Edit::Task(_))).count() as i64);
    let is_saved = |edit: &Edit| {
        let place = if matches!(edit, Edit::Task(_)) { &mut task } else { &mut record };
        *place += 1;
        saved.contains(place)
    };
    group.iter().map(is_saved).collect()
}

fn column<'r, R, T>(rows: &[&'r R], cell: impl Fn(&'r R) -> T) -> Vec<T> {
    rows.iter().copied().map(cell).collect()
}
