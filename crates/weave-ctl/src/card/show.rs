//! `weave card show`.

use std::sync::Arc;

use weave::a2a::{AgentCard, AgentInterface};

use super::source::{Source, read_file};
use crate::{
    config::ConfigFile,
    deadline::Timeout,
    failure::{Failure, Kind},
    output::Output,
    status::Status,
    target,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A card's file, or a peer's name or SPIFFE ID
    #[arg(value_name = "FILE|TARGET")]
    source: Source,
    /// Ask the agent for its card as it is for this identity
    #[arg(long)]
    extended: bool,
    #[command(flatten)]
    timeout: Timeout,
}

pub(super) async fn run(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let card = match &args.source {
        Source::File(_) if args.extended => {
            return Err(Failure::new(Kind::Usage, "only an agent has an extended card")
                .hint("give a peer's name or a SPIFFE ID in place of the file"));
        }
        Source::File(path) => Arc::new(
            AgentCard::read(read_file(path)?.as_bytes())
                .map_err(|error| Failure::new(Kind::Usage, format!("cannot use {path}")).because(&error))?,
        ),
        Source::Agent(name) => {
            let deadline = args.timeout.start();
            let client = target::outbound(name, config, deadline).await?.client(name)?;
            let client = client.with_patience(deadline.remaining());
            match args.extended {
                true => deadline.bound(client.extended_card()).await?,
                false => deadline.bound(client.card()).await?,
            }
        }
    };
    describe(&card, out)?;
    out.json(&card).map(|()| Status::Done)
}

/// Such as `JSONRPC 1.0`.
pub(crate) fn binding_name(interface: &AgentInterface) -> String {
    format!("{} {}", interface.protocol_binding, interface.protocol_version)
}

fn describe(card: &AgentCard, out: &mut Output) -> Result<(), Failure> {
    out.field("name", &card.name)?;
    out.field("version", &card.version)?;
    out.field("description", &card.description)?;
    out.field("callable", callability(card))?;
    for interface in &card.supported_interfaces {
        out.field("interface", format_args!("{} at {}", binding_name(interface), interface.url))?;
    }
    let capabilities = &card.capabilities;
    let features = [
        (capabilities.streaming, "streaming"),
        (capabilities.push_notifications, "push notifications"),
        (capabilities.extended_agent_card, "extended card"),
    ];
    let offered = features.into_iter().filter_map(|(offered, name)| offered?.then_some(name));
    out.field("offers", offered.collect::<Vec<_>>().join(", "))?;
    out.field("security", card.security_schemes.keys().map(String::as_str).collect::<Vec<_>>().join(", "))?;
    if !card.signatures.is_empty() {
        out.field("signed", "not checked; `weave card verify` does that")?;
    }
    for extension in &capabilities.extensions {
        let required = if extension.required { " (required)" } else { "" };
        out.field("extension", format_args!("{}{required}", extension.uri))?;
    }
    card.skills
        .iter()
        .try_for_each(|skill| out.field("skill", format_args!("{}: {}", skill.id, skill.description)))
}

fn callability(card: &AgentCard) -> String {
    match card.callable_interface() {
        Some(interface) => format!("yes, over {}", binding_name(interface)),
        None if card.supported_interfaces.is_empty() => "no: the card gives no URL".into(),
        None => {
            let reasons: Vec<_> = card.supported_interfaces.iter().map(why_not).collect();
            format!("no: {}", reasons.join("; "))
        }
    }
}

fn why_not(interface: &AgentInterface) -> String {
    let at_a_good_url = AgentInterface::new("/", &interface.protocol_binding, &interface.protocol_version);
    match at_a_good_url.binding() {
        Some(_) => format!("{:?} is not a URL", interface.url),
        None => format!("Weave does not speak {}", binding_name(interface)),
    }
}
