//! Stands between the provider client and the network, on loopback and for one request.
//!
//! That client reads bodies of any size and logs providers' errors, which may quote the key. Through the relay it
//! never holds the key, and sees only a successful answer of bounded size.

use std::{convert::Infallible, future::pending, net::Ipv4Addr};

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

use crate::{AiError, AiErrorKind, web::Line};

const MAX_REQUEST_BYTES: usize = 32 << 20;

/// What becomes of the provider's answer.
#[derive(Clone, Copy)]
pub(super) enum Passing {
    /// It is read whole, and passed on as this leaves it.
    Whole(fn(Bytes) -> Bytes),
    Streamed,
}

#[derive(Clone)]
struct Relay {
    line: Line,
    limit: usize,
    passing: Passing,
    failures: mpsc::Sender<AiError>,
}

/// Runs `client`, which is given the base URL to use. A failure of the provider's ends it at once.
pub(super) async fn relayed<T, F>(
    line: &Line,
    limit: usize,
    passing: Passing,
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
    let relay = Relay { line: line.clone(), limit, passing, failures };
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
        let (head, body) = request.into_parts();
        let too_large = |_| AiError::new(AiErrorKind::Invalid, "the request to the model is over 32 MiB");
        let body = to_bytes(body, MAX_REQUEST_BYTES).await.map_err(too_large)?;
        let mut url = self.line.base_url.clone();
        url.set_path(&format!("{}{}", url.path(), head.uri.path().trim_start_matches('/')));
        url.set_query(head.uri.query());
        let is_wanted = |name: &str| name == "content-type" || name.starts_with("anthropic-");
        let headers = head.headers.iter().filter(|(name, _)| is_wanted(name.as_str()));
        let request = self.line.request(Method::POST, url).body(body);
        let response =
            self.line.send(headers.fold(request, |it, (name, value)| it.header(name, value))).await?;
        Ok(match self.passing {
            Passing::Whole(mend) => {
                ([(CONTENT_TYPE, "application/json")], mend(self.line.read(response, self.limit).await?))
                    .into_response()
            }
            Passing::Streamed => self.clone().stream(response).into_response(),
        })
    }

    fn stream(self, mut response: reqwest::Response) -> Body {
        Body::from_stream(async_stream::stream! {
            let mut sent = 0;
            while let Some(chunk) = response.chunk().await.transpose() {
                sent += chunk.as_ref().map_or(0, Bytes::len);
                yield Ok::<_, Infallible>(match chunk {
                    Ok(_) if sent > self.limit => self.fail(self.line.too_large(self.limit)).await,
                    Ok(chunk) => chunk,
                    Err(error) => self.fail(self.line.broken(error)).await,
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
