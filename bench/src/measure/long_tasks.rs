//! What a turn, a read and a chunk cost as a task grows, on the default store.

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::{
    connection::{Connection, Dialer, Http},
    echo::{JSON, rpc, start},
    load::micros_each,
    process::Server,
    site::Site,
};

const TURNS: [usize; 3] = [100, 1000, 5000];
const CHUNKS: [usize; 2] = [1000, 100_000];
/// CPU time is counted in hundredths of a second, so each figure needs many requests.
const TIMED_TURNS: usize = 50;
const CHATS: usize = 10;
const TIMED_READS: usize = 2000;

struct Agent {
    server: Server,
    connection: Connection,
}

pub(super) async fn run(site: &Site) -> Result<()> {
    turns(Agent::start(site).await?).await?;
    for chunks in CHUNKS {
        let mut agent = Agent::start(site).await?;
        let before = agent.server.process.cpu()?;
        for _ in 0..CHUNKS[1] / chunks {
            let request = rpc("SendStreamingMessage", start("count", json!({"data": {"to": chunks}})));
            let stream = agent.connection.post("/", JSON, request).await?.collect().await?.to_bytes();
            ensure!(
                String::from_utf8_lossy(&stream).matches("artifactUpdate").count() == chunks,
                "chunks are lost"
            );
        }
        let chunk = micros_each(agent.server.process.cpu()? - before, CHUNKS[1]);
        let newest = agent.ask("ListTasks", json!({"pageSize": 1})).await?["tasks"][0]["contextId"].take();
        let list = json!({"contextId": newest, "historyLength": 0});
        let list = agent.cpu_each(TIMED_READS, |_| ("ListTasks", list.clone())).await?;
        println!("{chunks} chunks on a task: {chunk:.1} µs of CPU for each, {list:.0} µs for ListTasks");
    }
    Ok(())
}

async fn turns(mut agent: Agent) -> Result<()> {
    let (mut chats, mut done) = (Vec::new(), 0);
    for _ in 0..CHATS {
        chats.push(agent.ask("SendMessage", turn(&Value::Null)).await?["task"]["id"].take());
    }
    for turns in TURNS {
        let send = |number: usize| ("SendMessage", turn(&chats[number % CHATS]));
        agent.cpu_each((turns - TIMED_TURNS - done) * CHATS, send).await?;
        let turn = agent.cpu_each(TIMED_TURNS * CHATS, send).await?;
        let get =
            agent.cpu_each(TIMED_READS, |_| ("GetTask", json!({"id": chats[0], "historyLength": 0}))).await?;
        println!("{turns} turns of a chat: {turn:.0} µs of CPU for a turn, {get:.0} µs for GetTask");
        done = turns;
    }
    Ok(())
}

fn turn(task: &Value) -> Value {
    let mut send = start("chat", json!({"text": "hello"}));
    send["message"]["taskId"] = task.clone();
    send["configuration"] = json!({"returnImmediately": true, "historyLength": 0});
    send
}

impl Agent {
    async fn start(site: &Site) -> Result<Self> {
        let server = site.reference_agent(json!({})).await?;
        let connection = Dialer::new(site, "load", server.address, Http::One)?.connect().await?;
        Ok(Self { server, connection })
    }

    async fn ask(&mut self, method: &str, params: Value) -> Result<Value> {
        let reply = self.connection.post("/", JSON, rpc(method, params)).await?.collect().await?.to_bytes();
        let result = serde_json::from_slice::<Value>(&reply)?.get_mut("result").map(Value::take);
        result.with_context(|| format!("{method} failed: {}", String::from_utf8_lossy(&reply)))
    }

    async fn cpu_each(
        &mut self,
        count: usize,
        request: impl Fn(usize) -> (&'static str, Value),
    ) -> Result<f64> {
        let before = self.server.process.cpu()?;
        for (method, params) in (0..count).map(request) {
            self.ask(method, params).await?;
        }
        Ok(micros_each(self.server.process.cpu()? - before, count))
    }
}
