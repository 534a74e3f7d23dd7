//! `weave logs`.

use std::time::Duration;

use anstyle::Style;
use weave::{
    CallError,
    a2a::ErrorKind,
    agent::Outbound,
    telemetry::logs::{LogLevel, LogPage, LogQuery, LogRecord},
};

use crate::{
    config::ConfigFile,
    deadline::{Deadline, Timeout},
    failure::{Failure, Kind},
    output::{Output, note},
    status::Status,
    style, target,
};

/// Between two requests of a follower. Each is audited, and may itself be logged.
const PAUSE: Duration = Duration::from_millis(250);
/// Between two tries to reach an agent that was being followed.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Long enough for a circuit breaker that has opened to try again.
const LONGEST_OUTAGE: Duration = Duration::from_secs(120);
const WAIT_SECONDS: u32 = 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A peer's name or a SPIFFE ID [default: the config's own agent, on this machine]
    target: Option<String>,
    /// Start this many matching records before the end [default: 200]
    #[arg(long, short = 'n', value_name = "N")]
    tail: Option<usize>,
    /// Go on with new records until interrupted; with --json, print one object a line
    #[arg(long, short)]
    follow: bool,
    /// Only records at this level or above: debug, info, warning or error
    #[arg(long)]
    level: Option<LogLevel>,
    /// Only this task's records
    #[arg(long, value_name = "ID", alias = "task-id")]
    task: Option<String>,
    /// Only this trace's records
    #[arg(long, value_name = "ID", alias = "trace-id")]
    trace: Option<String>,
    #[command(flatten)]
    timeout: Timeout,
}

pub(crate) async fn run(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let deadline = args.timeout.start();
    let outbound = match &args.target {
        Some(target) => target::outbound(target, config, deadline).await?,
        None => deadline.identified(config.load()?.outbound_to_self()).await?,
    };
    let target = args.target.as_deref().unwrap_or(outbound.id().as_str());
    let mut reader = Reader { outbound: &outbound, target, query: args.query() };
    match args.follow {
        true => follow(&mut reader, &args.timeout, out).await?,
        false => show_tail(&mut reader, deadline, out).await?,
    }
    Ok(Status::Done)
}

impl Args {
    fn query(&self) -> LogQuery {
        let mut query = LogQuery::default();
        (query.tail, query.level) = (self.tail, self.level);
        (query.task_id, query.trace_id) = (self.task.clone(), self.trace.clone());
        query
    }
}

async fn show_tail(reader: &mut Reader<'_>, deadline: Deadline, out: &mut Output) -> Result<(), Failure> {
    let wanted = reader.query.tail.unwrap_or(LogQuery::DEFAULT_TAIL);
    let mut records = Vec::new();
    loop {
        let page = reader.next(deadline).await?;
        records.extend(page.records);
        // A busy agent always has more.
        if !page.more || records.len() >= wanted {
            break;
        }
    }
    records.truncate(wanted);
    records.iter().try_for_each(|record| show(record, out))?;
    out.json(&records)
}

async fn follow(reader: &mut Reader<'_>, timeout: &Timeout, out: &mut Output) -> Result<(), Failure> {
    let mut page = reader.next(timeout.start()).await?;
    // A process that takes this one's place is read from its usual tail.
    (reader.query.tail, reader.query.wait_seconds) = (None, WAIT_SECONDS);
    loop {
        for record in &page.records {
            show(record, out)?;
            out.json_line(record)?;
        }
        if out.is_closed() {
            return Ok(());
        }
        if !page.more {
            tokio::time::sleep(PAUSE).await;
        }
        page = reader.next_through_outage(timeout).await?;
    }
}

fn show(record: &LogRecord, out: &mut Output) -> Result<(), Failure> {
    let style = match record.level {
        LogLevel::Error => style::BAD,
        LogLevel::Warn => style::DOUBTFUL,
        _ => Style::new(),
    };
    out.styled(style, &record.to_string())?;
    out.end_line()
}

struct Reader<'a> {
    outbound: &'a Outbound,
    target: &'a str,
    query: LogQuery,
}

impl Reader<'_> {
    async fn next(&mut self, deadline: Deadline) -> Result<LogPage, Failure> {
        let asking =
            async { weave::read_logs(self.outbound, self.target, &self.query).await.map_err(explain) };
        let page = deadline.bound(asking).await?;
        if page.missed > 0 {
            note(format_args!(
                "warning: {} records left the agent's buffer before they were read",
                page.missed
            ));
        }
        self.query.advance(&page);
        Ok(page)
    }

    /// Waits for an agent that is restarting.
    async fn next_through_outage(&mut self, timeout: &Timeout) -> Result<LogPage, Failure> {
        let mut outage = None;
        loop {
            let patience = timeout.start().remaining() + Duration::from_secs(WAIT_SECONDS.into());
            let failure = match self.next(Deadline::after(patience)).await {
                Err(failure) if matches!(failure.kind, Kind::Unreachable | Kind::RateLimited) => failure,
                outcome => return outcome,
            };
            let deadline = outage.get_or_insert_with(|| {
                note(format_args!("warning: {}; trying again", failure.message));
                Deadline::after(LONGEST_OUTAGE)
            });
            if deadline.remaining().is_zero() {
                return Err(failure);
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

fn explain(error: CallError) -> Failure {
    let hint = match &error {
        CallError::Protocol(error) => match error.kind() {
            ErrorKind::InvalidParams => {
                "lower --tail, or raise the agent's `observability.logging.max_tail_lines`"
            }
            ErrorKind::UnsupportedOperation => {
                "the agent needs `observability.logging.serve` and WEAVE_LOGS_ENABLED on, and Weave's own logger"
            }
            _ => "only Weave agents serve their logs, and the hub of `weave dev` does not",
        },
        _ => return error.into(),
    };
    Failure::from(error).hint(hint)
}
