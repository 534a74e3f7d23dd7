//! The guard alone, in front of a backend of our own.

use std::sync::Arc;

use weave_a2a::{Call, Error, Handler, Message, Reply, Request, Response, async_trait};
use weave_authz::{AuditLog, Enforcer, Mode, Rule, Rules};
use weave_guard::{Backend, Guard, InboundPolicy, Permitted, Policy, Roster};

/// Answers each message with its own text, and keeps no tasks.
struct Echo;

#[async_trait]
impl Backend for Echo {
    async fn serve(&self, permitted: Permitted<'_>) -> Result<Response, Error> {
        let send = permitted.request.as_send().ok_or_else(|| Error::unsupported(&permitted.request))?;
        Ok(Response::Reply(Reply::Message(Message::agent(send.message.text()))))
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let ca = weave_dev::DevCa::new("example.org".parse()?)?;
    let (identity, _provider) = ca.identity(&"spiffe://example.org/agent/echo".parse()?)?;
    let rules = Rules::new(vec![Rule::allow(["spiffe://example.org/agent/alice".parse()?])]);
    let enforcer = Enforcer::new(Arc::new(rules), Mode::Strict, AuditLog::stderr());
    let policy = Policy::new(identity.clone(), enforcer, Roster::new(identity.id().clone()), Vec::new());
    let guard = Guard::new(Arc::new(InboundPolicy::new(policy, Vec::new())), Arc::new(Echo));

    // A listener gives the guard its caller. Here we verify the certificates by hand.
    for name in ["alice", "mallory"] {
        let (caller, _provider) = ca.identity(&format!("spiffe://example.org/agent/{name}").parse()?)?;
        let call = Call::new(identity.verify(caller.svid()?.chain())?);
        match guard.handle(call, Request::SendMessage(Message::user("hello").into())).await {
            Ok(Response::Reply(reply)) => println!("{name} gets {}", reply.output()),
            Ok(other) => println!("{name} gets {other:?}"),
            Err(refusal) => println!("{name} is refused: {}", refusal.kind().reason()),
        }
    }
    Ok(())
}
