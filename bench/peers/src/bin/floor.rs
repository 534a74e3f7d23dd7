//! Usage: floor CERTIFICATE KEY CA. The least that an echo can cost: no store, no IDs and no checks.

use std::{convert::Infallible, env};

use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response,
    body::{Bytes, Incoming},
    service::service_fn,
};
use serde_json::{Value, json};

#[tokio::main]
async fn main() -> bench_peers::Result<()> {
    bench_peers::serve(service_fn(echo), &Vec::from_iter(env::args().skip(1))).await
}

async fn echo(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    let body = request.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let request: Value = serde_json::from_slice(&body).unwrap_or_default();
    let message = &request["params"]["message"];
    let task = json!({
        "id": message["messageId"],
        "contextId": message["messageId"],
        "status": {"state": "TASK_STATE_COMPLETED"},
        "artifacts": [{"artifactId": "output", "parts": message["parts"]}],
        "history": [message],
    });
    Ok(Response::new(
        json!({"jsonrpc": "2.0", "id": request["id"], "result": {"task": task}}).to_string().into(),
    ))
}
