//! The `weave` command.

mod approvals;
mod assist;
mod audit;
mod authz;
mod call;
mod call_errors;
mod card;
mod config;
mod console;
mod data;
mod deadline;
mod demo;
mod dev;
mod dev_folder;
mod discover;
mod doctor;
mod escape;
mod failure;
mod gateway;
mod health;
mod hub;
mod identity;
mod init;
mod login;
mod logs;
mod mcp;
mod operator;
mod output;
mod pages;
mod person;
mod ping;
mod progress;
mod proxy;
mod serve;
mod sidecar;
mod signal;
mod signed_in;
mod status;
mod style;
mod target;
mod task;
mod validate;

use std::{env, process::ExitCode};

use clap::{Parser, Subcommand};

use crate::{
    config::ConfigFile,
    failure::{Failure, Kind},
    output::Output,
    status::Status,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs and calls agents that do not trust each other.
#[derive(Parser)]
#[command(name = "weave", version, after_help = status::HELP)]
struct Cli {
    #[command(flatten)]
    config: ConfigFile,
    /// Print one JSON value on standard output and nothing else
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show calls between agents being allowed, denied and refused, with no set-up
    Demo,
    /// Check a config and its policy, offline
    Validate(validate::Args),
    /// Try a config's identity, policy, store, port and peers, and say how to mend each
    Doctor(doctor::Args),
    /// Sign in at a gateway, to call agents and approve with no config
    Login(login::Args),
    /// Revoke and forget a sign-in
    Logout(login::Named),
    /// Call a capability of another agent and follow its task
    Call(call::Args),
    /// List the agents that the hub knows, by tag, capability, name or health
    Discover(discover::Args),
    /// Read, list, follow and cancel tasks at another agent
    #[command(subcommand)]
    Task(task::Command),
    /// List and decide the approval requests of another agent
    #[command(subcommand)]
    Approvals(approvals::Command),
    /// List, inspect, cancel, rerun and erase every caller's tasks at an agent
    #[command(subcommand)]
    Operator(operator::Command),
    /// Check that an agent answers and is who it should be
    Ping(ping::Args),
    /// Ask an agent how its components are
    Health(health::Args),
    /// Show and follow an agent's log
    Logs(logs::Args),
    /// Look at the config's identity
    #[command(subcommand)]
    Identity(identity::Command),
    /// Show, generate and verify agent cards
    #[command(subcommand)]
    Card(card::Command),
    /// Give a plain local client this identity, for calls to one agent
    Proxy(proxy::Args),
    /// Offer the capabilities that this identity may call to an MCP client, on standard input and output
    Mcp(mcp::Args),
    /// Make a new agent project
    Init(init::Args),
    /// Run a set of agents with development identities
    Dev(dev::Args),
    /// Give an unmodified A2A agent or MCP server identity, policy and audit
    Sidecar(sidecar::Args),
    /// Let people who have signed in call agents, and serve their console
    Gateway,
    /// Serve the hub, or list and steer its agents as an operator
    Hub(hub::Args),
    /// Serve the web page that shows and steers a fleet, on loopback
    Console(console::Args),
    /// Work with policy
    #[command(subcommand)]
    Authz(authz::Command),
    /// Work with audit logs
    #[command(subcommand)]
    Audit(audit::Command),
    /// Print the JSON Schema of a config, for editors
    Schema,
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    #[command(subcommand, name = demo::ROLE_COMMAND, hide = true)]
    DemoRole(demo::Role),
    #[command(name = dev::KEEPER_COMMAND, hide = true)]
    DevKeeper(dev::Keeper),
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => Ok(cli),
        Err(error) if error.use_stderr() && mentions_json() => Err(Failure::usage(&error)),
        Err(error) => error.exit(),
    };
    let mut out = match Output::take_stdout(cli.as_ref().map_or(true, |cli| cli.json)) {
        Ok(out) => out,
        Err(error) => {
            output::note(format_args!("error: cannot use standard output: {error}"));
            return Status::Failed.into();
        }
    };
    let status = cli.and_then(|cli| run(cli, &mut out)).unwrap_or_else(|failure| {
        out.failure(&failure);
        failure.status()
    });
    status.into()
}

fn run(Cli { config, command, .. }: Cli, out: &mut Output) -> Result<Status, Failure> {
    if !matches!(
        command,
        Command::Login(_) | Command::Logout(_) | Command::Call(_) | Command::Task(_) | Command::Approvals(_)
    ) {
        config.refuse_gateway()?;
    }
    let runtime = tokio::runtime::Runtime::new().map_err(|error| Failure::of(Kind::Internal, &error))?;
    // These choose for themselves what to show of the libraries' logs.
    if !matches!(
        command,
        Command::Demo
            | Command::DemoRole(_)
            | Command::Dev(_)
            | Command::Hub(_)
            | Command::Doctor(_)
            | Command::Gateway
            | Command::Sidecar(_)
    ) {
        output::show_warnings();
    }
    let outcome = runtime.block_on(async {
        match command {
            Command::Demo => demo::run(out).await,
            Command::Validate(args) => validate::run(&args, out),
            Command::Doctor(args) => doctor::run(&args, &config, out).await,
            Command::Login(args) => login::run(&args, &config, out).await,
            Command::Logout(gateway) => login::logout(&gateway, &config, out).await,
            Command::Call(args) => call::run(&args, &config, out).await,
            Command::Discover(args) => discover::run(&args, &config, out).await,
            Command::Task(command) => task::run(command, &config, out).await,
            Command::Approvals(command) => approvals::run(command, &config.for_approver(), out).await,
            Command::Operator(command) => operator::run(command, &config.for_approver(), out).await,
            Command::Ping(args) => ping::run(&args, &config, out).await,
            Command::Health(args) => health::run(&args, &config, out).await,
            Command::Logs(args) => logs::run(&args, &config.for_approver(), out).await,
            Command::Identity(command) => identity::run(command, &config, out).await,
            Command::Card(command) => card::run(command, &config, out).await,
            Command::Proxy(args) => proxy::run(&args, &config, out).await,
            Command::Mcp(args) => mcp::run(&args, &config, out).await,
            Command::Init(args) => init::run(&args, out),
            Command::Dev(args) => dev::run(&args, &config, out).await,
            Command::Sidecar(args) => sidecar::run(&args, &config, out).await,
            Command::Gateway => gateway::run(&config, out).await,
            Command::Hub(args) => hub::run(args, config, out).await,
            Command::Console(args) => console::run(&args, &config.for_approver(), out).await,
            Command::Authz(command) => authz::run(command, &config, out).await,
            Command::Audit(command) => audit::run(command, &config, out).await,
            Command::Schema => assist::schema(out),
            Command::Completions { shell } => assist::completions(shell, out),
            Command::DemoRole(role) => role.play(&config, out).await,
            Command::DevKeeper(keeper) => keeper.run(out).await,
        }
    });
    if let Some(logs) = weave::telemetry::logs::Logs::global() {
        logs.flush();
    }
    // Dropping it would wait for blocked threads, such as one that reads standard input.
    runtime.shutdown_background();
    outcome
}

/// A command line that does not parse still gets its error in the form that it asked for.
fn mentions_json() -> bool {
    env::args_os().any(|argument| argument == "--json")
}
