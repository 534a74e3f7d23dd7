//! The two queries behind a listing.
//!
//! Tasks are indexed by owner or conversation, then state, then position. A page merges the top of each state.
//! A total adds up tallies, which count an owner's tasks by state and by period of time at three scales.

use std::ops::RangeInclusive;

use weave_a2a::{TaskState, Timestamp};

use super::{
    backend::Statement,
    columns::{millis_up, name},
};
use crate::log::Query;

/// A period is a time in milliseconds shifted right by its scale: about a second, nine minutes or three days.
/// The schemas name the same three.
const SCALES: [u32; 3] = [10, 19, 28];

pub(super) fn page(agent: i64, owner: &str, query: &Query) -> Statement {
    let (column, scope) = scope(agent, owner, query);
    let order = "ORDER BY status_time DESC, id DESC";
    let tops = states(query).map(|state| {
        format!(
            "SELECT * FROM (
                SELECT status_time, id FROM tasks
                WHERE {column} = $2 AND state = {state} AND status_time >= $3 AND (status_time, id) < ($4, $5)
                {order} LIMIT $6
            ) AS top"
        )
    });
    let tops = tops.collect::<Vec<_>>().join(" UNION ALL ");
    let sql = format!(
        "SELECT (SELECT head FROM tasks WHERE agent = $1 AND id = page.id)
        FROM ({tops} {order} LIMIT $6) AS page {order}"
    );
    let (time, id) = match &query.below {
        Some((time, id)) if Timestamp::from_unix_millis(time.unix_millis()) == *time => {
            (time.unix_millis(), id.as_str())
        }
        Some((time, _)) => (millis_up(*time), ""),
        None => (i64::MAX, ""),
    };
    Statement::new(sql)
        .number(agent)
        .bytes(scope)
        .number(since(query))
        .number(time)
        .bytes(id)
        .number(query.limit)
}

pub(super) fn total(agent: i64, owner: &str, query: &Query) -> Statement {
    let (column, scope) = scope(agent, owner, query);
    let states = states(query).map(|state| state.to_string()).collect::<Vec<_>>().join(", ");
    let rows = format!(
        "SELECT count(*) FROM tasks WHERE {column} = $1 AND state IN ({states}) AND status_time >= $2"
    );
    if query.context.is_some() {
        return Statement::new(rows).bytes(scope).number(since(query));
    }

    // Rows up to the next second's start, seconds up to the next nine minutes' start, and so on.
    let [fine, middle, coarse] = SCALES;
    let tallies = |scale: u32, end: &str| {
        format!(
            "(SELECT CAST(coalesce(sum(tasks), 0) AS bigint) FROM tallies
            WHERE owner = $1 AND scale = {scale} AND state IN ({states}) AND period > ($2 >> {scale}) {end})"
        )
    };
    let until_next = |scale: u32, larger: u32| format!("((($2 >> {larger}) + 1) << {})", larger - scale);
    let sql = format!(
        "SELECT ({rows} AND status_time < {}) + {} + {} + {}",
        until_next(0, fine),
        tallies(fine, &format!("AND period < {}", until_next(fine, middle))),
        tallies(middle, &format!("AND period < {}", until_next(middle, coarse))),
        tallies(coarse, ""),
    );
    Statement::new(sql).bytes(scope).number(since(query))
}

fn scope(agent: i64, owner: &str, query: &Query) -> (&'static str, Vec<u8>) {
    match &query.context {
        Some(context) => ("context", name(agent, &[owner, context.as_str()])),
        None => ("owner", name(agent, &[owner])),
    }
}

fn states(query: &Query) -> RangeInclusive<i64> {
    let all = TaskState::Unspecified as i64..=TaskState::AuthRequired as i64;
    query.state.map_or(all, |state| state as i64..=state as i64)
}

fn since(query: &Query) -> i64 {
    query.since.map_or(i64::MIN, millis_up)
}
