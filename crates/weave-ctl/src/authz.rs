//! `weave authz`.

use std::sync::Arc;

use serde_json::json;
use weave::{
    a2a::{Message, Part},
    authz::{AuditLevel, AuditLog, Direction, PolicyInput, RefusalKind},
    id::SpiffeId,
};

use crate::{config::ConfigFile, data, failure::Failure, output::Output, status::Status};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Ask the config's policy about one call, without making it
    Check(Check),
}

#[derive(clap::Args)]
pub(crate) struct Check {
    /// The SPIFFE ID of who calls
    #[arg(long, value_name = "ID")]
    caller: SpiffeId,
    /// The SPIFFE ID of who is called
    #[arg(long, value_name = "ID")]
    callee: SpiffeId,
    /// The capability
    #[arg(long, value_name = "NAME")]
    action: String,
    /// The A2A method
    #[arg(long, value_name = "NAME", default_value = "SendMessage")]
    operation: String,
    /// Which end of the call decides
    #[arg(long, value_enum, default_value_t = Decider::Inbound)]
    direction: Decider,
    /// The capability's input, which policy reads as `arguments`
    #[arg(long, value_name = "JSON|@FILE")]
    data: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Decider {
    /// The callee, before it serves the call
    Inbound,
    /// The caller, before it sends the call
    Outbound,
}

pub(crate) async fn run(command: Command, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    match command {
        Command::Check(check) => check.run(config, out).await,
    }
}

impl Check {
    async fn run(self, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
        let config = config.load()?;
        let input = self.into_input(&config.roster())?;
        // The audit log is the record of real calls, and this is none.
        let enforcer = config.enforcer_with(AuditLog::off())?;
        let decision = enforcer.check(&input, AuditLevel::Info).await;
        let (outcome, reason, detail) = match &decision {
            Ok(permit) => ("allowed", permit.reason(), None),
            Err(refusal) => (outcome(refusal.kind()), refusal.reason(), refusal.detail()),
        };

        out.line(format_args!("{outcome}: {reason}"))?;
        if let Some(detail) = detail {
            out.line(format_args!("  caused by: {detail}"))?;
        }
        let mut input = json!(input);
        // The enforcer fills this in on its own copy.
        input["validation_mode"] = json!(enforcer.mode());
        out.json(&json!({
            "allowed": decision.is_ok(),
            "outcome": outcome,
            "reason": reason,
            "detail": detail,
            "input": input,
        }))?;
        Ok(if decision.is_ok() { Status::Done } else { Status::Denied })
    }

    fn into_input(self, roster: &weave::agent::Roster) -> Result<PolicyInput, Failure> {
        let direction = match self.direction {
            Decider::Inbound => Direction::Inbound,
            Decider::Outbound => Direction::Outbound,
        };
        let input =
            roster.input(direction, self.caller, self.callee, &self.operation).with_action(self.action);
        let Some(argument) = &self.data else { return Ok(input) };
        let message = Message::user(Part::from(data::parse(argument)?));
        Ok(input.with_message(&message.text()).with_arguments(Arc::new(message.value())))
    }
}

fn outcome(kind: RefusalKind) -> &'static str {
    match kind {
        RefusalKind::Undefined => "undefined",
        RefusalKind::Failed => "failed",
        RefusalKind::Unavailable => "unavailable",
        _ => "denied",
    }
}
