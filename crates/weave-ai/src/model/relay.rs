//! Stands between the provider client and the network, on loopback and for one request.
//!
//! That client reads bodies of any size and logs providers' errors, which may quote the key. Through the relay it
//! never holds the key, and sees only a successful answer of bounded size.

use std::{convert::Infallible, future::pending, net::Ipv4Addr, sync::Arc};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    handler::Handler,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{Method, header::CONTENT_TYPE};
use tokio::{net::TcpListener, sync::mpsc};

use super::{api::Api, wire::Wire};
use crate::{AiError, AiErrorKind};

const MAX_REQUEST_BYTES: usize = 32 << 20;
const JSON: &str = "application/json";

#[derive(Clone)]
struct Relay {
    wire: Arc<Wire>,
    limit: usize,
    failures: mpsc::Sender<AiError>,
}

/// Runs `client`, which is given the base URL to use. A failure of the provider's ends it at once.
pub(super) async fn relayed<T, F>(
    wire: &Arc<Wire>,
    limit: usize,
    client: impl FnOnce(String) -> F,
) -> Result<T, AiError>
where
    F: Future<Output = Result<T, AiError>>,
{
    let no_port =
        |error| AiError::new(AiErrorKind::Unavailable, "no loopback port is free").with_detail(error);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(no_port)?;
    // Any process on the host can reach the port, and only we know the path.
    let path = format!("/{}", uuid::Uuid::new_v4());
    let url = format!("http://{}{path}/", listener.local_addr().map_err(no_port)?);
    let (failures, mut failure) = mpsc::channel(1);
    let relay = Relay { wire: wire.clone(), limit, failures };
    let router = Router::new().nest_service(&path, forward.with_state(relay));
    tokio::select! {
        biased;
        Some(error) = failure.recv() => Err(error),
        done = client(url) => done,
        Err(error) = async { axum::serve(listener, router).await } => Err(no_port(error)),
    }
}

async fn forward(State(relay): State<Relay>, request: Request) -> Response {
    match relay.pass(request).await {
        Ok(response) => response,
        Err(error) => relay.fail(error).await,
    }
}

impl Relay {
    async fn pass(&self, request: Request) -> Result<Response, AiError> {
        let ((head, body), wire, line) = (request.into_parts(), &self.wire, &self.wire.line);
        let too_large = || AiError::invalid("the request to the model is over 32 MiB");
        let body = to_bytes(body, MAX_REQUEST_BYTES).await.map_err(|_| too_large())?;
        let too_deep = |_| AiError::invalid("the request to the model is nested too deeply");
        let body = wire.request(serde_json::from_slice(&body).map_err(too_deep)?).to_string();
        if body.len() > MAX_REQUEST_BYTES {
            return Err(too_large());
        }
        let is_wanted = |name: &str| name == "content-type" || name.starts_with("anthropic-");
        let headers = head.headers.iter().filter(|(name, _)| is_wanted(name.as_str()));
        let request = line.request(Method::POST, wire.url()).body(body);
        let response = line.send(headers.fold(request, |it, (name, value)| it.header(name, value))).await?;
        // MiniMax answers a request for a stream with plain JSON when it has an error.
        let is_json =
            response.headers().get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(JSON.as_bytes()));
        if wire.is_streamed && (!is_json || wire.form.api == Api::Ollama) {
            return Ok(self.clone().stream(response).into_response());
        }
        Ok(([(CONTENT_TYPE, JSON)], wire.answer(line.read(response, self.limit).await?)).into_response())
    }

    /// A connection that breaks ends the body. Whether the answer was whole by then, its last event says.
    fn stream(self, mut response: reqwest::Response) -> Body {
        Body::from_stream(async_stream::stream! {
            let (line, mut sent) = (&self.wire.line, 0);
            while let Ok(Some(chunk)) = response.chunk().await {
                sent += chunk.len();
                yield Ok::<_, Infallible>(match str::from_utf8(&chunk) {
                    _ if sent > self.limit => self.fail(line.too_large(self.limit)).await,
                    Ok(text) => Bytes::from(line.mask.text(text)),
                    Err(_) => chunk,
                });
            }
        })
    }

    /// The client is dropped before it can make an error of its own, and its connection takes this with it.
    async fn fail<T>(&self, error: AiError) -> T {
        self.failures.try_send(error).ok();
        pending().await
    }
}
