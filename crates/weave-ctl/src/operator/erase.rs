//! `weave operator erase`.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use weave::{
    agent::operator::{EraseTasks, Erasure, ErasureReport},
    id::SpiffeId,
};

use super::{failure, reach};
use crate::{
    config::ConfigFile,
    deadline::{self, Deadline},
    failure::{Failure, Kind},
    output::{Output, note},
    person,
    status::Status,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub(crate) struct Args {
    /// A peer's name or a SPIFFE ID
    target: String,
    /// One task
    #[arg(long, value_name = "ID", group = "which", value_parser = NonEmptyStringValueParser::new())]
    task: Option<String>,
    /// Every caller's tasks with this context ID
    #[arg(long, value_name = "ID", group = "which", value_parser = NonEmptyStringValueParser::new())]
    context: Option<String>,
    /// The tasks that this SPIFFE ID or user:ISSUER/SUBJECT has started, directly or through other agents
    #[arg(long, value_name = "ID", group = "which", value_parser = person::id)]
    origin: Option<SpiffeId>,
    /// Cancel those that are open, and erase them even if a callee has not taken their cancel
    #[arg(long)]
    force: bool,
    /// Stop waiting after this long; the agent goes on
    #[arg(long, value_name = "SECONDS", default_value = "3600", value_parser = deadline::seconds)]
    timeout: Duration,
}

pub(super) async fn run(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let of = (args.task.as_deref().map(|task| Erasure::Task(task.into())))
        .or(args.context.as_deref().map(|context| Erasure::Context(context.into())))
        .or(args.origin.clone().map(Erasure::Origin))
        .ok_or_else(|| Failure::new(Kind::Usage, "give --task, --context or --origin"))?;
    let (erase, deadline) = (EraseTasks { of, force: args.force }, Deadline::after(args.timeout));
    let operator = reach(&args.target, config, deadline).await?;
    let mut all = ErasureReport { has_more: true, ..ErasureReport::default() };
    while all.has_more {
        let some = deadline.bound(async { operator.erase(&erase).await.map_err(failure) }).await?;
        all.tasks += some.tasks;
        all.memory_values += some.memory_values;
        all.audit_records += some.audit_records;
        all.kept.retain(|known| !some.kept.contains(known));
        all.kept.extend(some.kept);
        all.has_more = some.has_more;
    }
    if all.tasks == 0 {
        note(format_args!(
            "no task at {} matches; each agent has task and context IDs of its own",
            args.target
        ));
    }
    out.field("tasks", all.tasks)?;
    out.field("memory", format_args!("{} values", all.memory_values))?;
    out.field("audit log", format_args!("the payloads of {} records", all.audit_records))?;
    all.kept.iter().try_for_each(|kept| out.field("not erased", kept))?;
    out.json(&all).map(|()| if all.kept.is_empty() { Status::Done } else { Status::Failed })
}
