//! People who sign in, through a gateway to `front`, which calls `back`.

#[cfg(feature = "console")]
mod console;
mod exchange;
mod people;
mod settings;
mod streams;
mod tokens;

use std::time::Duration;

use reqwest::{Client, RequestBuilder, Response};
use serde_json::{Value, json};
use weave::{client::plain_http, gateway::GatewayAgent, prelude::*};
use weave_dev::{DevIssuer, DevPerson};

use crate::fixture::{Site, id};

struct Office {
    site: Site,
    issuer: DevIssuer,
    gateway: RunningAgent,
    front: RunningAgent,
    _back: RunningAgent,
    http: Client,
}

fn capabilities(agent: Agent) -> Agent {
    let whoami = Capability::new("whoami", |ctx: Context, _: Value| async move {
        Ok(json!({"user": ctx.user(), "caller": ctx.caller(), "chain": ctx.chain()}))
    });
    let count = Capability::new("count", |ctx: Context, _: Value| async move {
        Ok(json!({"count": ctx.memory(Scope::Caller).update("count", |count: &mut u32| *count += 1).await?}))
    });
    let relay = Capability::new("relay", |ctx: Context, input: Value| async move {
        tokio::time::sleep(Duration::from_millis(input["after"].as_u64().unwrap_or(0))).await;
        Ok(ctx.call::<_, Value>("back", input["to"].as_str().unwrap_or("whoami"), &json!({})).await?)
    });
    let ask = Capability::new("ask", |ctx: Context, _: Value| async move {
        ctx.progress("asking").await?;
        let approval = Approval::of(&json!({"refund": 7})).approvers("group:corp/finance");
        Ok(json!({"decision": ctx.approval(approval).await?.decision()}))
    });
    agent.capability(whoami).capability(count).capability(relay).capability(ask)
}

impl Office {
    async fn new() -> Self {
        Self::with(|_, _, _| {}).await
    }

    /// `adjust` is given each agent's name and settings.
    async fn with(adjust: impl Fn(&Site, &str, &mut Value)) -> Self {
        let people = [("support-1", ["support"]), ("finance-1", ["finance"]), ("operator", ["ops"])];
        let issuer =
            DevIssuer::start(people.map(|(name, groups)| DevPerson::new(name, &groups))).await.unwrap();
        let site = Site::new();
        let agent = |name: &str, more: Value| {
            let mut settings = site.settings(name);
            settings["people"] = json!({"gateways": [id("gateway")]});
            settings.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            adjust(&site, name, &mut settings);
            Agent::from_value(settings).unwrap()
        };
        let back = capabilities(agent("back", json!({}))).start().await.unwrap();
        let front = agent("front", json!({"peers": {"back": {"address": back.local_addr()}}}));
        let front = capabilities(front).start().await.unwrap();
        let corp =
            json!({"url": issuer.url(), "audience": DevIssuer::AUDIENCE, "client_id": DevIssuer::CLIENT_ID});
        let sections = json!({
            "peers": {"front": {"address": front.local_addr()}, "back": {"address": back.local_addr()}},
            "gateway": {"listen": "127.0.0.1:0", "issuers": {"corp": corp}, "console": {"operators": ["group:corp/ops"]}},
        });
        let gateway = agent("gateway", sections).start().await.unwrap();
        Self { site, issuer, gateway, front, _back: back, http: plain_http::client(false).build().unwrap() }
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.gateway.gateway_addr().unwrap())
    }

    /// A token of `name` with `changes` to its claims. Null takes one away.
    fn token_with(&self, typ: &str, name: &str, changes: Value) -> String {
        let mut claims = self.issuer.claims(name);
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        self.issuer.sign(typ, &claims)
    }

    fn request(&self, method: &str, params: Value) -> RequestBuilder {
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        self.http.post(self.url("/front/")).header("a2a-version", "1.0").json(&body)
    }

    async fn post(&self, token: &str, method: &str, params: Value) -> Response {
        self.request(method, params).bearer_auth(token).send().await.unwrap()
    }

    async fn rpc(&self, token: &str, method: &str, params: Value) -> Value {
        self.post(token, method, params).await.json().await.unwrap()
    }

    async fn status(&self, token: &str) -> u16 {
        self.post(token, "ListTasks", json!({})).await.status().as_u16()
    }

    /// The output of a capability of `front`.
    async fn call(&self, token: &str, capability: &str, input: Value) -> Value {
        let answer = self.rpc(token, "SendMessage", send(capability, input)).await;
        let output = &answer["result"]["task"]["artifacts"][0]["parts"][0]["data"];
        assert!(output.is_object(), "{answer}");
        output.clone()
    }
}

fn send(capability: &str, input: Value) -> Value {
    let id = weave::a2a::TaskId::generate();
    json!({"message": {"messageId": id, "role": "ROLE_USER", "parts": [{"data": input}], "metadata": {"skillId": capability}}})
}

fn now() -> i64 {
    weave::a2a::Timestamp::now().unix_millis() / 1000
}
