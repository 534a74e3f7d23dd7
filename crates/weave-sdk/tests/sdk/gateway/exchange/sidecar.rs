//! An agent behind a sidecar calls the outside service at its egress.

use std::net::SocketAddr;

use http::Response;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use weave::{
    client::plain_http,
    prelude::*,
    transport::{LocalLimits, LocalServer, WebListener},
};

use super::firm::{Firm, free_address};
use crate::{fixture::id, gateway::send};

/// Passes each request on to `calendar`, and gives back the answer as it came.
async fn upstream(egress: SocketAddr) -> (String, LocalServer) {
    let listener = WebListener::bind("127.0.0.1:0".parse().unwrap(), None).await.unwrap();
    let url = format!("http://{}", listener.local_addr());
    let interface = json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
    let skill = json!({"id": "book", "name": "book", "description": "Books"});
    let card =
        json!({"name": "front", "version": "1", "supportedInterfaces": [interface], "skills": [skill]});
    let limits = LocalLimits { max_connections: 16, connection_lifetime: None };
    let server = listener.serve(limits, move |_, request| {
        let card = card.to_string();
        async move {
            let (head, body) = request.into_parts();
            let answer = match head.headers.get("x-weave-token") {
                None => card,
                Some(token) => {
                    let mut call: Value =
                        serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
                    call["params"] = send("book", json!({}));
                    let onward =
                        plain_http::client(false).build().unwrap().post(format!("http://{egress}/calendar/"));
                    let onward =
                        onward.header("x-weave-token", token).header("a2a-version", "1.0").json(&call);
                    onward.send().await.unwrap().text().await.unwrap()
                }
            };
            Response::builder().header("content-type", "application/json").body(Full::from(answer)).unwrap()
        }
    });
    (url, server)
}

#[tokio::test]
async fn an_upstream_calls_as_its_person_and_can_neither_see_nor_ask_for_their_token() {
    let (mut firm, egress) = (Firm::new().await, free_address());
    let (url, _upstream) = upstream(egress).await;
    let mut settings = firm.office.site.settings("front");
    settings["agent"]["data_dir"] = json!(firm.office.site.path("sidecar"));
    settings["sidecar"] = json!({"upstream": url, "egress": egress, "require_token": false});
    settings["people"] = json!({"gateways": [id("gateway")]});
    settings["peers"] = json!({"gateway": {"address": firm.office.gateway.local_addr()}, "calendar": firm.calendar.peer("calendar")});
    let sidecar = Agent::from_value(settings).unwrap().start().await.unwrap();
    firm.settings["peers"]["front"]["address"] = json!(sidecar.local_addr());
    firm.restart(None).await;

    let office = &firm.office;
    for person in ["support-1", "support-2"] {
        let answer = office.rpc(&office.issuer.token(person), "SendMessage", send("book", json!({}))).await;
        assert!(answer.to_string().contains(r#""youSent":"********"#), "{answer}");
        assert_eq!(firm.claims_sent("SendMessage").pop().unwrap()["sub"], person);
    }
    for (peer, method, words) in
        [("calendar", "SendMessage", "for no person"), ("gateway", "ExchangeToken", "-32601")]
    {
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": send("book", json!({}))});
        let request = office.http.post(format!("http://{egress}/{peer}/")).header("a2a-version", "1.0");
        let answer = request.json(&call).send().await.unwrap().text().await.unwrap();
        assert!(answer.contains(words), "{answer}");
    }
    assert_eq!(firm.calendar.tokens("SendMessage").len(), 2);
}
