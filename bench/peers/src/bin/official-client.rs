//! Usage: official-client URL CERTIFICATE KEY CA. For each line of input, a number, makes that many checked echoes
//! through the official Rust SDK, one at a time, and prints a line.

use std::{env, fs, io};

use a2a::{Message, Part, Role, SendMessageRequest, SendMessageResponse, TaskState};
use a2a_client::{A2AClient, jsonrpc::JsonRpcTransport};
use reqwest::{Certificate, Client, Identity};

const TEXT: &str = "hello";

#[tokio::main(flavor = "current_thread")]
async fn main() -> bench_peers::Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1));
    let [url, certificate, key, ca] = &arguments[..] else {
        return Err("expected URL CERTIFICATE KEY CA".into());
    };
    let http = Client::builder()
        .no_proxy()
        .identity(Identity::from_pem(&[fs::read(certificate)?, fs::read(key)?].concat())?)
        .tls_certs_only([Certificate::from_pem(&fs::read(ca)?)?])
        // An SVID names no host.
        .tls_danger_accept_invalid_hostnames(true);
    let client = A2AClient::new(JsonRpcTransport::new(http.build()?, url.clone()));
    for line in io::stdin().lines() {
        for _ in 0..line?.parse::<u32>()? {
            let message = Message::new(Role::User, vec![Part::text(TEXT)]);
            let request = SendMessageRequest { message, configuration: None, metadata: None, tenant: None };
            let SendMessageResponse::Task(task) = client.send_message(&request).await? else {
                return Err("no task".into());
            };
            let output =
                task.artifacts.iter().flatten().flat_map(|artifact| &artifact.parts).find_map(Part::as_text);
            if task.status.state != TaskState::Completed || output != Some(TEXT) {
                return Err("a wrong echo".into());
            }
        }
        println!("done");
    }
    Ok(())
}
