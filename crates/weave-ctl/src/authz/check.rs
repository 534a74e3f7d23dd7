//! `weave authz check`.

use serde_json::json;
use weave::{
    Config,
    authz::{Direction, TrialCall},
    id::{SpiffeId, User},
};

use super::{candidate::Candidate, report};
use crate::{data, failure::Failure, output::Output, status::Status};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The SPIFFE ID of who calls
    #[arg(long, value_name = "ID")]
    caller: SpiffeId,
    /// The SPIFFE ID of who is called
    #[arg(long, value_name = "ID")]
    callee: SpiffeId,
    /// The capability
    #[arg(long, value_name = "NAME")]
    action: String,
    /// The A2A 1.0 method [default: both SendMessage and SendStreamingMessage]
    #[arg(long, value_name = "NAME")]
    operation: Option<String>,
    /// Which end of the call decides
    #[arg(long, value_enum, default_value_t = End::Inbound)]
    direction: End,
    /// The capability's input, which policy reads as `arguments`
    #[arg(long, value_name = "JSON|@FILE")]
    data: Option<String>,
    /// On whose behalf the caller acts, origin first
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    chain: Vec<SpiffeId>,
    /// Who vouches for an origin that signed nothing
    #[arg(long, value_name = "ID", requires = "chain")]
    attested_by: Option<SpiffeId>,
    /// The signed-in person for whom the call is made, whom policy reads as `user`
    #[arg(long, value_name = "ISSUER/SUBJECT", value_parser = person)]
    user: Option<User>,
    /// A group of that person; repeat it for more
    #[arg(long = "group", value_name = "NAME", requires = "user")]
    groups: Vec<String>,
    #[command(flatten)]
    candidate: Candidate,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum End {
    /// The callee, before it serves the call
    Inbound,
    /// The caller, before it sends the call
    Outbound,
}

pub(super) async fn run(args: Args, config: Option<&Config>, out: &mut Output) -> Result<Status, Failure> {
    let policy = args.candidate.open(config)?;
    let judgment = policy.check(&args.into_call()?).await;

    out.line(format_args!("{}: {}", report::outcome(&judgment), judgment.reason()))?;
    report::grounds(&judgment, out)?;
    let mut result = report::ruling_json(&judgment);
    result["findings"] = json!(judgment.findings());
    result["policy_revision"] = json!(judgment.revision());
    result["input"] = judgment.input().clone();
    out.json(&result)?;
    Ok(if judgment.is_allowed() { Status::Done } else { Status::Denied })
}

fn person(text: &str) -> Result<User, String> {
    let name = text.strip_prefix("user:").unwrap_or(text);
    let (issuer, subject) = name.split_once('/').ok_or("expected ISSUER/SUBJECT, as in corp/ada")?;
    User::new(issuer, subject).map_err(|error| error.to_string())
}

impl Args {
    fn into_call(self) -> Result<TrialCall, Failure> {
        let direction = match self.direction {
            End::Inbound => Direction::Inbound,
            End::Outbound => Direction::Outbound,
        };
        let call = TrialCall::new(self.caller, self.callee, self.action)
            .with_direction(direction)
            .with_chain(self.chain, self.attested_by);
        let call = self.operation.into_iter().fold(call, TrialCall::with_operation);
        let call =
            self.user.map(|user| user.with_groups(self.groups)).into_iter().fold(call, TrialCall::with_user);
        let data = self.data.as_deref().map(data::parse).transpose()?;
        Ok(data.into_iter().fold(call, TrialCall::with_data))
    }
}
