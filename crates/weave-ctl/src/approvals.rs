//! `weave approvals`.

use std::num::NonZeroUsize;

use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};
use weave::{
    a2a::ErrorKind,
    agent::{ApprovalDecision, ApprovalRequest, Approvals, CallError},
};

use crate::{
    config::ConfigFile,
    deadline::{Deadline, Timeout},
    failure::{Failure, Kind},
    output::Output,
    pages,
    person::described,
    status::Status,
    target,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the open requests that this identity could decide
    List {
        #[command(flatten)]
        agent: Agent,
        /// At most this many requests
        #[arg(long, value_name = "N", default_value = "10000")]
        limit: NonZeroUsize,
    },
    /// Approve a request; its action goes ahead once enough people have
    Approve(Decide),
    /// Refuse a request
    Reject(Decide),
    /// Refuse a request as it is, and say what to change
    #[command(mut_arg("feedback", |feedback| feedback.required(true)))]
    RequestChanges(Decide),
}

#[derive(clap::Args)]
pub(crate) struct Agent {
    /// A peer's name or a SPIFFE ID
    target: String,
    #[command(flatten)]
    timeout: Timeout,
}

#[derive(clap::Args)]
pub(crate) struct Decide {
    #[command(flatten)]
    agent: Agent,
    /// The request's ID
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    id: String,
    /// Words for the capability that asked
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    feedback: Option<String>,
    /// Decide only if the action has this SHA-256
    #[arg(long, value_name = "HEX")]
    digest: Option<String>,
}

pub(crate) async fn run(command: Command, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let (approval_decision, args) = match &command {
        Command::List { agent, limit } => return list(agent, limit.get(), config, out).await,
        Command::Approve(args) => (ApprovalDecision::approve(&args.id), args),
        Command::Reject(args) => (ApprovalDecision::reject(&args.id), args),
        Command::RequestChanges(args) => {
            (ApprovalDecision::request_changes(&args.id, args.feedback.as_deref().unwrap_or_default()), args)
        }
    };
    let approval_decision = args.feedback.iter().fold(approval_decision, ApprovalDecision::feedback);
    let approval_decision = args.digest.iter().fold(approval_decision, ApprovalDecision::digest);
    let (approvals, deadline) = args.agent.reach(config).await?;
    let answer = deadline.bound(async { approvals.decide(approval_decision).await.map_err(failure) }).await?;
    out.field("request", &args.id)?;
    out.field("decision", answer.decision())?;
    match answer.needed() {
        0 => {}
        1 => out.line("the request stays open until 1 more person approves")?,
        needed => out.line(format_args!("the request stays open until {needed} more people approve"))?,
    }
    out.json(&json!({
        "id": args.id,
        "decision": answer.decision(),
        "approver": answer.approver(),
        "approvers": Vec::from_iter(answer.approvers()),
        "needed": answer.needed(),
    }))?;
    Ok(Status::Done)
}

impl Agent {
    async fn reach(&self, config: &ConfigFile) -> Result<(Approvals, Deadline), Failure> {
        let deadline = self.timeout.start();
        let approvals = target::outbound(&self.target, config, deadline).await?.approvals(&self.target)?;
        Ok((approvals.with_patience(deadline.remaining()), deadline))
    }
}

async fn list(agent: &Agent, limit: usize, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let (approvals, deadline) = agent.reach(config).await?;
    let page = async |token: String| {
        let page = approvals.list(&token).await.map_err(failure)?;
        Ok((page.approvals, page.next_page_token))
    };
    let mut requests = deadline.bound(pages::all(limit, page)).await?;
    requests.sort_by_key(|request| request.asked_at);
    if requests.is_empty() {
        out.line("no open request that this identity could decide")?;
    }
    for (index, request) in requests.iter().enumerate() {
        if index > 0 {
            out.line("")?;
        }
        show(request, out)?;
    }
    out.json(&requests.iter().map(to_json).collect::<Vec<_>>()).map(|()| Status::Done)
}

fn show(request: &ApprovalRequest, out: &mut Output) -> Result<(), Failure> {
    out.field("request", &request.id)?;
    out.field("title", &request.title)?;
    out.field("capability", &request.capability)?;
    out.field("requester", &request.requester)?;
    if let Some(user) = &request.user {
        out.field("person", described(user))?;
    }
    for principal in &request.chain {
        out.field("for", principal)?;
    }
    if let Some(attester) = &request.chain_attested_by {
        out.field("attested by", attester)?;
    }
    out.field("task", &request.task_id)?;
    out.field("run", request.trace_id.as_deref().unwrap_or_default())?;
    if let Some(asked_at) = request.asked_at {
        out.field("asked", asked_at)?;
    }
    out.field("expires", request.expires_at)?;
    if request.quorum > 1 {
        out.field("approvals", format_args!("{} of {}", request.votes.len(), request.quorum))?;
    }
    for vote in &request.votes {
        let approver = vote.user.as_ref().map_or_else(|| vote.caller.to_string(), described);
        out.field("approved by", format_args!("{approver} at {}", vote.at))?;
    }
    if let Some(hindrance) = &request.hindrance {
        out.field("note", &hindrance.message)?;
    }
    out.field("digest", &request.digest)?;
    out.field("action", &request.action)
}

fn to_json(request: &ApprovalRequest) -> Value {
    json!({
        "id": request.id,
        "task_id": request.task_id,
        "action": request.action,
        "digest": request.digest,
        "title": request.title,
        "capability": request.capability,
        "requester": request.requester,
        "chain": request.chain,
        "chain_attested_by": request.chain_attested_by,
        "user": request.user,
        "trace_id": request.trace_id,
        "asked_at": request.asked_at,
        "expires_at": request.expires_at,
        "quorum": request.quorum,
        "votes": request.votes,
        "hindrance": request.hindrance,
    })
}

/// The usual hints speak of tasks and capabilities, which an approver has none of.
fn failure(error: CallError) -> Failure {
    let (CallError::Protocol(cause) | CallError::Unreachable(cause)) = &error else { return error.into() };
    let (kind, hint) = match cause.kind() {
        ErrorKind::TaskNotFound => (Kind::Usage, "`weave approvals list` shows the requests that are open"),
        ErrorKind::InvalidParams => (Kind::Usage, "check the ID, --digest and --feedback"),
        ErrorKind::MethodNotFound => (Kind::Protocol, "only agents built on Weave have approvals"),
        ErrorKind::ConnectionLost => {
            (Kind::Unreachable, "`weave approvals list` shows whether the request is still open")
        }
        _ => return error.into(),
    };
    Failure::of(kind, cause).hint(hint)
}
