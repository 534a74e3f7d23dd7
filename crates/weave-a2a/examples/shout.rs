//! An A2A agent and its client, joined by a function call where a real program has an HTTP stack.

use bytes::Bytes;
use http_body_util::Full;
use weave_a2a::{
    AgentCard, AgentInterface, Body, Call, Client, Error, Handler, HttpClient, Message, Remote,
    RemoteSettings, Repeat, Reply, Request, Response, Server, async_trait,
};

struct Shout;

#[async_trait]
impl Handler<&'static str> for Shout {
    async fn handle(&self, call: Call<&'static str>, request: Request) -> Result<Response, Error> {
        match request {
            Request::GetAgentCard => {
                let mut card = AgentCard::default();
                card.name = "shout".into();
                card.supported_interfaces.push(AgentInterface::new("https://localhost/", "JSONRPC", "1.0"));
                Ok(Response::Card(card.into()))
            }
            Request::SendMessage(send) => {
                let text = format!("{}, {}!", send.message.text(), call.caller).to_uppercase();
                Ok(Response::Reply(Reply::Message(Message::agent(text))))
            }
            other => Err(Error::unsupported(&other)),
        }
    }
}

struct InProcess(Server<&'static str>);

#[async_trait]
impl HttpClient for InProcess {
    async fn send(&self, request: http::Request<Bytes>, _: Repeat) -> Result<http::Response<Body>, Error> {
        println!("{} {} {}", request.method(), request.uri(), String::from_utf8_lossy(request.body()));
        Ok(self.0.respond("alice", request.map(Full::new)).await)
    }
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let client = Client::new(Remote::new(InProcess(Server::new(Shout)), RemoteSettings::default()));
    println!("{}", client.send_message(Message::user("hello")).await?.output());
    Ok(())
}
