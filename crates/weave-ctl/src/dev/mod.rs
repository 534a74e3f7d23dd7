//! `weave dev`: runs a set of agents with development identities.

mod cargo;
mod changes;
mod command_line;
mod descendants;
mod environment;
mod file;
mod gateway;
mod hub;
mod keeper;
mod logs;
mod own_agent;
mod plan;
mod ports;
mod process_table;
mod processes;
mod ready;
mod service;
mod session;
mod sources;
mod supervisor;
mod tree;

use std::{
    convert::Infallible,
    future,
    io::{self, IsTerminal},
    time::Duration,
};

use futures::future::select_all;
use serde_json::{Map, json};
use tokio::sync::SetOnce;
use tracing_subscriber::filter::LevelFilter;

pub(crate) use self::keeper::{KEEPER_COMMAND, Keeper};
use self::{
    gateway::DevGateway,
    hub::DevHub,
    plan::{Place, Plan},
    processes::Processes,
    service::Service,
    session::Session,
    supervisor::{Run, Supervisor},
};
use crate::{
    config::ConfigFile,
    deadline::seconds,
    dev_folder,
    failure::Failure,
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
    /// Watch no sources, and exit as soon as an agent ends
    #[arg(long)]
    no_restart: bool,
}

pub(crate) async fn run(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    config.refuse_person()?;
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
    let gateway = match &plan.gateway {
        Some(gateway) => Some(DevGateway::start(gateway, &plan, &session).await?),
        None => None,
    };
    let processes = Processes::new(plan.longest_label())?;
    let run = Run {
        plan: &plan,
        session: &session,
        processes: &processes,
        timeout: args.timeout,
        restarts: !args.no_restart,
        is_attended: out.for_a_protocol()?.is_terminal(),
        announced: SetOnce::new(),
    };
    let services =
        plan.members.iter().map(|member| Service::all_of(member, &plan, &session, processes.weave()));
    let services: Vec<_> = services.flatten().collect();
    let mut supervisors: Vec<_> = services.iter().map(|service| Supervisor::new(&run, service)).collect();
    let announcing = async {
        for service in &services {
            service.was_ready.wait().await;
        }
        announce(&plan, hub.as_ref(), gateway.as_ref(), out)?;
        run.announced.set(()).ok();
        future::pending::<Result<Infallible, Failure>>().await
    };
    let supervising = supervisors.iter_mut().map(|supervisor| Box::pin(supervisor.supervise()));
    let outcome = tokio::select! {
        biased;
        () = stop => Ok(Status::Done),
        Err(failure) = announcing => Err(failure),
        (Err(failure), ..) = select_all(supervising) => Err(failure),
    };
    processes.stop(supervisors.into_iter().filter_map(|supervisor| supervisor.process).collect()).await;
    match outcome {
        // Standard output has had its one JSON value.
        Err(failure) if run.announced.initialized() => {
            note(&failure);
            Ok(failure.status())
        }
        outcome => outcome,
    }
}

fn announce(
    plan: &Plan,
    hub: Option<&DevHub>,
    gateway: Option<&DevGateway>,
    out: &mut Output,
) -> Result<(), Failure> {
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
    let gateway = gateway.map(|gateway| gateway.announce(out)).transpose()?;
    out.line(format_args!("you call as {} and approve as {}", plan.caller, plan.approver))?;
    let people: Vec<_> = plan.people.keys().map(String::as_str).collect();
    out.line(format_args!("--as takes {}", people.join(", ")))?;
    out.line("ready")?;
    out.json(&json!({
        "agents": agents,
        "caller": plan.caller,
        "approver": plan.approver,
        "people": plan.people,
        "hub": plan.hub.as_ref().map(Place::as_section),
        "console": console,
        "gateway": gateway,
    }))
}
