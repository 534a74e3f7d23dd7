//! `weave health`.

use weave::agent::HealthStatus;

use crate::{
    config::ConfigFile,
    deadline::Timeout,
    escape,
    failure::{Failure, Kind},
    output::Output,
    status::Status,
    style, target,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A peer's name or a SPIFFE ID [default: the config's own agent, on this machine]
    target: Option<String>,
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
    let health = deadline.bound(outbound.health(target)).await.map_err(|failure| match failure.kind {
        Kind::Unreachable if args.target.is_none() => {
            failure.hint("start the config's agent, or name another: `weave health TARGET`")
        }
        Kind::Protocol => failure.hint("only Weave agents report their health; `weave ping` works with any"),
        _ => failure,
    })?;

    let (word, style, status) = match health.status {
        HealthStatus::Healthy => ("healthy", style::GOOD, Status::Done),
        HealthStatus::Degraded => ("degraded", style::DOUBTFUL, Status::Failed),
        _ => ("stopped", style::BAD, Status::Failed),
    };
    out.styled(style, word)?;
    out.text(&format!(": {}\n", outbound.roster().resolve(target)?))?;
    for (component, state) in &health.components {
        out.line(escape::inline(&format!("  {component:14} {state}")))?;
    }
    if let Some(held) = health.held_tasks.filter(|held| *held > 0) {
        out.line(format_args!("  {:14} {held}; `weave operator list --held` shows why", "held tasks"))?;
    }
    out.json(&health)?;
    Ok(status)
}
