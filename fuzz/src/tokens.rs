//! Delegation links and handoff tokens, presented to a running agent by a caller with a good certificate.

use std::sync::{Arc, LazyLock};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use bytes::Bytes;
use serde_json::{Value, json};
use weave_a2a::{IRONBOOK_EXTENSION, IronBookData, Message, Secret, SendMessage};
use weave_agent::{AgentBuilder, CHAIN_EXTENSION, Capability, Context, Handoff, RunningAgent};
use weave_authz::{AllowAll, AuditLog, Enforcer, Mode};
use weave_dev::DevCa;
use weave_handoff::BuiltinAuthority;
use weave_transport::{ClientSettings, Directory, Repeat, Transport};

use crate::{RUNTIME, first_line};

static PARTIES: LazyLock<(RunningAgent, Transport)> = LazyLock::new(|| {
    RUNTIME.block_on(async {
        let ca = DevCa::new("example.org".parse().unwrap()).unwrap();
        let transport = |name: &str, directory: Directory| {
            let (identity, _) =
                ca.identity(&format!("spiffe://example.org/agent/{name}").parse().unwrap()).unwrap();
            Transport::new(identity, Arc::new(directory), ClientSettings::default())
        };
        let echo = |name| Capability::new(name, |_: Context, text: String| async { Ok(text) });
        let (own, policy) = (transport("worker", Directory::default()), Arc::new(AllowAll));
        let agent = AgentBuilder::new(
            "worker",
            own.identity().clone(),
            Enforcer::new(policy.clone(), Mode::Strict, AuditLog::off()),
            own,
        )
        .capability(echo("echo"))
        .capability(echo("infer").handoff(Handoff::new("infer", "llm://responses")))
        .authority(Arc::new(BuiltinAuthority::new(policy)));
        let agent = agent.start().await.unwrap();
        let caller = transport(
            "caller",
            Directory::default().with_peer(agent.id().clone(), agent.local_addr().try_into().unwrap()),
        );
        (agent, caller)
    })
});

/// `links` or `handoff`, then a token a line. One that starts with a brace is claims, which get a good signature.
/// In them, `SOON` is a good expiry and `PREV` the digest of the token before.
pub(crate) fn present(input: &[u8]) {
    refusal(input);
}

/// A token is bound to its request by a digest, so none that is made up may pass.
fn refusal(input: &[u8]) -> String {
    let ((agent, caller), (kind, tokens)) = (&*PARTIES, first_line(input));
    let (tokens, is_handoff) = (String::from_utf8_lossy(tokens), kind == b"handoff");
    let typ = if is_handoff { "weave-handoff+jwt" } else { "weave-chain+jwt" };
    let mut tokens = tokens.lines().scan(String::new(), |before, line| {
        let line = line.replace("PREV", &URL_SAFE_NO_PAD.encode(digest(&SHA256, before.as_bytes())));
        *before = if line.starts_with('{') { signed(caller, typ, &line) } else { line };
        Some(before.clone())
    });
    let mut send =
        SendMessage::from(Message::user("hello").with_skill(if is_handoff { "infer" } else { "echo" }));
    if is_handoff {
        let token = Secret::new(tokens.next().unwrap_or_default());
        IronBookData::new("did:weave:example.org:agent:caller".into(), token, Default::default())
            .put(&mut send);
    } else {
        send.metadata.insert(CHAIN_EXTENSION.into(), json!({"links": tokens.collect::<Vec<_>>()}));
    }
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": send});
    let request = http::Request::post("/")
        .header("content-type", "application/json")
        .header("a2a-version", "1.0")
        .header("a2a-extensions", IRONBOOK_EXTENSION)
        .header("idempotency-key", "key")
        .body(Bytes::from(body.to_string()));
    let answer = RUNTIME.block_on(async {
        let response = caller.send(agent.id(), request.unwrap(), Repeat::Unsafe).await.unwrap();
        http_body_util::BodyExt::collect(response.into_body()).await.unwrap().to_bytes()
    });
    let error = &serde_json::from_slice::<Value>(&answer).unwrap()["error"];
    assert!(error["code"] == -32000 || error["code"] == -32602, "{answer:?}");
    error["message"].to_string()
}

fn signed(caller: &Transport, typ: &str, claims: &str) -> String {
    let svid = caller.identity().svid().unwrap();
    let certificates: Vec<_> = svid.chain().iter().map(|certificate| STANDARD.encode(certificate)).collect();
    let header = json!({"alg": svid.jws_algorithm(), "typ": typ, "x5c": certificates});
    // A fixed time would soon have passed, or would outlive the certificate.
    let claims = claims.replace("SOON", &(weave_a2a::Timestamp::now().unix_millis() / 1000 + 30).to_string());
    let signed = [header.to_string(), claims].map(|part| URL_SAFE_NO_PAD.encode(part)).join(".");
    format!("{signed}.{}", svid.sign_jws(signed.as_bytes()).unwrap())
}

#[test]
fn the_seeds_get_past_their_signatures() {
    assert!(refusal(include_bytes!("../inputs/tokens/link")).contains("another request"));
    assert!(refusal(include_bytes!("../inputs/tokens/chain")).contains("another request"));
    assert!(refusal(include_bytes!("../inputs/tokens/handoff")).contains("another context"));
}
