//! `weave dev`: runs a set of agents with development identities.

mod descendants;
mod environment;
mod file;
mod hub;
mod keeper;
mod logs;
mod plan;
mod ports;
mod processes;
mod ready;
mod session;

use std::{convert::Infallible, future, io, time::Duration};

use futures::future::try_join_all;
use serde_json::{Map, json};
use tracing_subscriber::filter::LevelFilter;

pub(crate) use self::keeper::{KEEPER_COMMAND, Keeper};
use self::{
    hub::DevHub,
    plan::{Member, Place, Plan},
    processes::Processes,
    session::Session,
};
use crate::{
    deadline::seconds,
    dev_folder,
    failure::{Failure, Kind},
    output::{Output, note},
    signal::stop_signal,
    status::Status,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The list of agents
    #[arg(long, short, value_name = "FILE", default_value = "weave-dev.yaml")]
    file: String,
    /// How long an agent may take to build and start
    #[arg(long, value_name = "SECONDS", default_value = "1800", value_parser = seconds)]
    timeout: Duration,
}

pub(crate) async fn run(args: &Args, out: &mut Output) -> Result<Status, Failure> {
    // The Workload API's warning would come once for each identity. It is given once, below.
    tracing_subscriber::fmt()
        .with_max_level(LevelFilter::ERROR)
        .with_writer(io::stderr)
        .with_ansi(false)
        .init();
    let stop = stop_signal()?;

    let file = file::read(&args.file)?;
    // Before the ports, or a second run would be told only that the first one's are in use.
    let claim = dev_folder::claim(&file.folder)?;
    let plan = Plan::of(file)?;
    let session = Session::open(claim, &plan).await?;
    note("warning: development identities, not for production: any process of this user can take them");

    let hub = match &plan.hub {
        Some(place) => Some(DevHub::start(place, &plan, &session).await?),
        None => None,
    };
    let (processes, mut endings) = Processes::new(plan.longest_label())?;
    let mut is_announced = false;
    let serving = async {
        let starts =
            plan.members.iter().map(|member| start(member, &plan, &session, &processes, args.timeout));
        try_join_all(starts).await?;
        announce(&plan, hub.as_ref(), out)?;
        is_announced = true;
        future::pending::<Result<Infallible, Failure>>().await
    };
    let outcome = tokio::select! {
        biased;
        () = stop => Ok(Status::Done),
        Some(ending) = endings.recv() => Err(ending),
        Err(failure) = serving => Err(failure),
    };
    processes.stop().await;
    match outcome {
        // Standard output has had its one JSON value.
        Err(failure) if is_announced => {
            note(&failure);
            Ok(failure.status())
        }
        outcome => outcome,
    }
}

/// Ends once the agent has shown its identity.
async fn start(
    member: &Member,
    plan: &Plan,
    session: &Session,
    processes: &Processes,
    timeout: Duration,
) -> Result<(), Failure> {
    let identified = environment::of_agent(member, plan, &session.endpoint(&member.id));
    let command = ["/bin/sh".as_ref(), "-c".as_ref(), member.run.as_ref()];
    let mut awaited = member.address;
    let starting = async {
        if let Some(upstream) = &member.upstream {
            processes.start(
                &member.name,
                &command,
                &member.dir,
                environment::of_upstream(member, upstream),
            )?;
            awaited = upstream.address;
            ready::listens(upstream.address).await;
            awaited = member.address;
            let sidecar = [processes.weave().as_os_str(), "sidecar".as_ref()];
            processes.start(&member.sidecar_label(), &sidecar, &member.dir, identified)?;
        } else {
            processes.start(&member.name, &command, &member.dir, identified)?;
        }
        ready::shows_identity(member, session.ca(), &plan.caller).await
    };
    tokio::time::timeout(timeout, starting).await.map_err(|_| {
        Failure::new(Kind::TimedOut, format!("{} was not ready at {awaited} within {timeout:?}", member.name))
            .hint("it must listen at $HOST:$PORT; if it was still building, raise --timeout")
    })?
}

fn announce(plan: &Plan, hub: Option<&DevHub>, out: &mut Output) -> Result<(), Failure> {
    let width = plan.longest_label();
    let mut agents = Map::new();
    for member in &plan.members {
        out.line(format_args!("{:width$}  {}  {}", member.name, member.address, member.id))?;
        let mut entry = member.as_peer();
        if let Some(address) = member.metrics {
            out.line(format_args!("{:width$}  metrics at http://{address}/metrics", ""))?;
            entry["metrics"] = json!(address);
        }
        agents.insert(member.name.clone(), entry);
    }
    let console = hub.map(|hub| &hub.console_url);
    if let Some((place, console)) = plan.hub.as_ref().zip(console) {
        out.line(format_args!("{:width$}  {}  {}", "hub", place.address, place.id))?;
        out.line(format_args!("console at {console}"))?;
    }
    out.line(format_args!("you call as {} and approve as {}", plan.caller, plan.approver))?;
    out.line("ready")?;
    out.json(&json!({
        "agents": agents,
        "caller": plan.caller,
        "approver": plan.approver,
        "hub": plan.hub.as_ref().map(Place::as_section),
        "console": console,
    }))
}
