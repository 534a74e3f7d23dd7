//! `weave approvals`.

use std::num::NonZeroUsize;

use clap::builder::NonEmptyStringValueParser;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use weave::{
    a2a::ErrorKind,
    agent::{ApprovalDecision, ApprovalRequest, Approvals, CallError},
};

use crate::{
    call::Allowance,
    config::ConfigFile,
    deadline::{Deadline, Timeout},
    escape,
    failure::{Failure, Kind},
    output::{Output, note},
    pages,
    person::described,
    signed_in::{Inbox, Peer, SignedIn},
    status::Status,
    target,
};

const AGENTS_AT_ONCE: usize = 8;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the open requests that this identity could decide
    List {
        /// A peer's name or a SPIFFE ID [default: through a gateway, all its agents]
        target: Option<String>,
        /// At most this many requests of an agent
        #[arg(long, value_name = "N", default_value = "10000")]
        limit: NonZeroUsize,
        #[command(flatten)]
        timeout: Timeout,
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
pub(crate) struct Decide {
    /// A peer's name or a SPIFFE ID
    target: String,
    /// The request's ID
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    id: String,
    /// Words for the capability that asked
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    feedback: Option<String>,
    /// Decide only if the action has this SHA-256
    #[arg(long, value_name = "HEX")]
    digest: Option<String>,
    #[command(flatten)]
    timeout: Timeout,
}

pub(crate) async fn run(command: Command, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let (approval_decision, args) = match &command {
        Command::List { target, limit, timeout } => {
            return list(target.as_deref(), limit.get(), config, timeout.start(), out).await;
        }
        Command::Approve(args) => (ApprovalDecision::approve(&args.id), args),
        Command::Reject(args) => (ApprovalDecision::reject(&args.id), args),
        Command::RequestChanges(args) => {
            (ApprovalDecision::request_changes(&args.id, args.feedback.as_deref().unwrap_or_default()), args)
        }
    };
    let approval_decision = args.feedback.iter().fold(approval_decision, ApprovalDecision::feedback);
    let approval_decision = args.digest.iter().fold(approval_decision, ApprovalDecision::digest);
    let deadline = args.timeout.start();
    let approvals = reach(&args.target, config, deadline).await?;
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

async fn reach(target: &str, config: &ConfigFile, deadline: Deadline) -> Result<Approvals, Failure> {
    let approvals = match config.gateway()? {
        Some(gateway) => Approvals::new(SignedIn::at(gateway)?.client(target, None)?),
        None => target::outbound(target, config, deadline).await?.approvals(target)?,
    };
    Ok(approvals.with_patience(deadline.remaining()))
}

async fn list(
    target: Option<&str>,
    limit: usize,
    config: &ConfigFile,
    deadline: Deadline,
    out: &mut Output,
) -> Result<Status, Failure> {
    let (mut requests, status) = match target {
        Some(target) => {
            let requests =
                deadline.bound(open_requests(reach(target, config, deadline).await?, limit)).await?;
            (requests.into_iter().map(|request| (None, request)).collect(), Status::Done)
        }
        None => of_all_agents(limit, config, deadline).await?,
    };
    requests.sort_by_key(|(_, request)| request.asked_at);
    if requests.is_empty() {
        out.line("no open request that this identity could decide")?;
    }
    for (index, (agent, request)) in requests.iter().enumerate() {
        if index > 0 {
            out.line("")?;
        }
        out.field("agent", agent.as_deref().unwrap_or_default())?;
        show(request, out)?;
    }
    let requests = requests.iter().map(|(agent, request)| to_json(agent.as_deref().or(target), request));
    out.json(&Vec::from_iter(requests)).map(|()| status)
}

/// Each request with its agent's name. One agent that is away does not hide the others' requests.
async fn of_all_agents(
    limit: usize,
    config: &ConfigFile,
    deadline: Deadline,
) -> Result<(Vec<(Option<String>, ApprovalRequest)>, Status), Failure> {
    let signed_in = &SignedIn::at(config.gateway()?.ok_or_else(|| {
        Failure::new(Kind::Usage, "name the agent whose requests to list")
            .hint("only through a gateway can all agents be asked; see `weave login`")
    })?)?;
    let ask = |Peer { name }| async move {
        let asking = async {
            let approvals = Approvals::new(signed_in.client(&name, None)?);
            open_requests(approvals.with_patience(deadline.remaining()), limit).await
        };
        (deadline.bound(asking).await, name)
    };
    let Inbox { agents, unanswered } = deadline.bound(signed_in.inbox()).await?;
    let mut answers = stream::iter(agents).map(ask).buffer_unordered(AGENTS_AT_ONCE);
    let (mut all, mut allowance, mut status) = (Vec::new(), Allowance::default(), Status::Done);
    if unanswered > 0 {
        note(format_args!(
            "warning: {unanswered} agent(s) gave the gateway no answer, so requests may be missing"
        ));
        status = Status::Unreachable;
    }
    while let Some((answer, name)) = answers.next().await {
        match answer {
            Ok(requests) => {
                allowance.spend(&requests)?;
                all.extend(requests.into_iter().map(|request| (Some(name.clone()), request)));
            }
            Err(failure) if failure.kind == Kind::NoIdentity => return Err(failure),
            Err(failure) => {
                let why = [std::slice::from_ref(&failure.message), &failure.causes].concat().join(": ");
                note(escape::inline(&format!("warning: the requests of {name} are missing: {why}")));
                status = failure.status();
            }
        }
    }
    Ok((all, status))
}

async fn open_requests(approvals: Approvals, limit: usize) -> Result<Vec<ApprovalRequest>, Failure> {
    let page = async |token: String| {
        let page = approvals.list(&token).await.map_err(failure)?;
        Ok((page.approvals, page.next_page_token))
    };
    pages::all(limit, page).await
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

fn to_json(agent: Option<&str>, request: &ApprovalRequest) -> Value {
    json!({
        "agent": agent,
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
