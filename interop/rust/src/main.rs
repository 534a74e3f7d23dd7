//! Usage: a2a-rust-client URL BINDING. Calls an agent through the official SDK, over plain HTTP.
//!
//! Commands and reports are those of `interop/python/a2a_client.py`.

use std::{env, error::Error, io, sync::Arc};

use a2a::A2AError;
use a2a_client::{
    A2AClientFactory, TransportFactory, agent_card::AgentCardResolver, jsonrpc::JsonRpcTransportFactory,
    rest::RestTransportFactory,
};
use futures::TryStreamExt;
use serde_json::{Value, from_value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [url, binding] = &arguments[..] else { return Err("usage: a2a-rust-client URL BINDING".into()) };
    for line in io::stdin().lines() {
        let report = match call(url, binding, serde_json::from_str(&line?)?).await {
            Ok(results) => json!({"results": results}),
            Err(error) => {
                let error = error.downcast::<A2AError>()?;
                json!({"error": {"code": error.code, "message": error.message}})
            }
        };
        println!("{report}");
    }
    Ok(())
}

async fn call(url: &str, binding: &str, mut command: Value) -> Result<Value> {
    let transport: Arc<dyn TransportFactory> = match binding {
        "JSONRPC" => Arc::new(JsonRpcTransportFactory::new(None)),
        "HTTP+JSON" => Arc::new(RestTransportFactory::new(None)),
        _ => return Err(format!("unknown binding {binding}").into()),
    };
    let card = AgentCardResolver::new(None).resolve(url).await?;
    let factory = A2AClientFactory::builder().no_defaults().register(transport).build();
    let client = factory.create_from_card(&card).await?;

    let params = command["params"].take();
    Ok(match command["method"].as_str() {
        Some("SendMessage") => json!([client.send_message(&from_value(params)?).await?]),
        Some("SendStreamingMessage") => {
            let events = client.send_streaming_message(&from_value(params)?).await?;
            json!(events.try_collect::<Vec<_>>().await?)
        }
        Some("GetTask") => json!([client.get_task(&from_value(params)?).await?]),
        Some("CancelTask") => json!([client.cancel_task(&from_value(params)?).await?]),
        method => return Err(format!("unknown method {method:?}").into()),
    })
}
