//! `weave hub grant`, `revoke`, `trust`, `suspend` and `resume`.

use weave::{
    CallError, Config,
    a2a::ErrorKind,
    hub::{Query, StandingChange},
};

use super::listing::standing_row;
use crate::{
    deadline::Timeout,
    failure::{Failure, Kind},
    output::{Output, note},
};

#[derive(clap::Args)]
pub(super) struct Subject {
    /// An agent's name, any SPIFFE ID or user:ISSUER/SUBJECT. It need not be registered
    #[arg(value_name = "AGENT")]
    agent: String,
    #[command(flatten)]
    timeout: Timeout,
}

#[derive(clap::Args)]
pub(super) struct Capabilities {
    #[command(flatten)]
    subject: Subject,
    #[arg(value_name = "CAPABILITY", required = true)]
    capabilities: Vec<String>,
}

#[derive(clap::Args)]
pub(super) struct Trust {
    #[command(flatten)]
    subject: Subject,
    /// From 0 to 100, or `none` to take the score away
    #[arg(value_parser = score)]
    score: Score,
}

#[derive(clap::Args)]
pub(super) struct Suspend {
    #[command(flatten)]
    subject: Subject,
    /// Why; only operators and the agent itself are told
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(Clone, Copy)]
struct Score(Option<u8>);

impl Subject {
    pub(super) async fn change(
        &self,
        config: &Config,
        out: &mut Output,
        change: impl FnOnce(StandingChange) -> StandingChange,
    ) -> Result<(), Failure> {
        self.apply(config, out, change).await.map(drop)
    }

    /// Gives false if the hub says that no such agent is registered.
    async fn apply(
        &self,
        config: &Config,
        out: &mut Output,
        change: impl FnOnce(StandingChange) -> StandingChange,
    ) -> Result<bool, Failure> {
        let is_person = self.agent.starts_with("user:");
        let subject = match is_person {
            true => crate::person::id(&self.agent).map_err(|problem| Failure::new(Kind::Usage, problem))?,
            false => config.roster().resolve(&self.agent)?,
        };
        let deadline = self.timeout.start();
        let hub = super::client(config, deadline).await?;
        let change = change(StandingChange::of(subject.clone()));
        let standing = deadline.bound(async { hub.set_standing(&change).await.map_err(explain) }).await?;
        out.line(standing_row(&standing))?;
        // A mistyped name would leave the agent that was meant as it is.
        let query = Query::default().agent(subject.as_str()).include_suspended(true);
        let is_unknown =
            !is_person && deadline.bound(hub.discover(&query)).await.is_ok_and(|page| page.agents.is_empty());
        if is_unknown {
            note(format_args!("warning: {subject} is not registered; check the name"));
        }
        out.json(&standing).map(|()| !is_unknown)
    }
}

impl Capabilities {
    pub(super) async fn grant(&self, config: &Config, out: &mut Output) -> Result<(), Failure> {
        self.subject
            .change(config, out, |change| self.capabilities.iter().fold(change, StandingChange::grant))
            .await
    }

    pub(super) async fn revoke(&self, config: &Config, out: &mut Output) -> Result<(), Failure> {
        self.subject
            .change(config, out, |change| self.capabilities.iter().fold(change, StandingChange::revoke))
            .await
    }
}

impl Trust {
    pub(super) async fn run(&self, config: &Config, out: &mut Output) -> Result<(), Failure> {
        self.subject.change(config, out, |change| change.trust(self.score.0)).await
    }
}

impl Suspend {
    pub(super) async fn run(&self, config: &Config, out: &mut Output) -> Result<(), Failure> {
        let suspend = |change: StandingChange| change.suspend(self.reason.clone().unwrap_or_default());
        // A script must not take a mistyped name for a suspended agent.
        if self.subject.apply(config, out, suspend).await? || self.subject.agent.starts_with("spiffe://") {
            return Ok(());
        }
        let problem =
            "that name is now suspended, but no agent has it; if you mean it, give the whole SPIFFE ID";
        Err(Failure::new(Kind::Usage, problem))
    }
}

fn explain(error: CallError) -> Failure {
    match error {
        CallError::Protocol(error) if error.kind() == ErrorKind::InvalidParams => {
            Failure::new(Kind::Usage, "the hub did not take the change").because(&error)
        }
        other => other.into(),
    }
}

fn score(text: &str) -> Result<Score, &'static str> {
    match text.parse() {
        Ok(score @ 0..=100) => Ok(Score(Some(score))),
        _ if text == "none" => Ok(Score(None)),
        _ => Err("expected a whole number from 0 to 100, or `none`"),
    }
}
