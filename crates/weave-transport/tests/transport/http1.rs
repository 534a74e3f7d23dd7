use std::convert::Infallible;

use bytes::Bytes;
use futures::{StreamExt, future::join_all, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use weave_transport::{Repeat, TransportError};

use crate::{fixture::*, foreign::*};

/// Answers with the request's host and target, except at `/endless`.
pub(crate) async fn serve(stream: ServerStream) {
    let service = service_fn(|request: Request<Incoming>| async move {
        let (head, body) = request.into_parts();
        body.collect().await.unwrap();
        let body = if head.uri == "/endless" {
            StreamBody::new(stream::iter([Ok(Frame::data("open".into()))]).chain(stream::pending()))
                .boxed_unsync()
        } else {
            Full::<Bytes>::from(format!("{} {}", head.headers["host"].to_str().unwrap(), head.uri))
                .boxed_unsync()
        };
        let connection = if head.uri == "/last" { "close" } else { "keep-alive" };
        Ok::<_, Infallible>(Response::builder().header("connection", connection).body(body).unwrap())
    });
    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}

#[tokio::test]
async fn a_peer_with_only_http_1_1_is_called_with_keep_alive() {
    let (caller, callee) = Workload::pair();
    for alpn in [None, Some("http/1.1")] {
        let (address, dialled) = listen(server_config(&callee, alpn), |_, stream| serve(stream)).await;
        let transport = caller.calling(address, once());
        for _ in 0..5 {
            assert_eq!(call(&transport, "/a?b=c").await.unwrap(), format!("{address} /a?b=c"));
        }
        call(&transport, "/last").await.unwrap();
        assert_eq!(dialled.get(), 1);
        call(&transport, "/").await.unwrap();
        assert_eq!(transport.connect(&id(CALLEE)).await.unwrap().id(), &id(CALLEE));
    }
}

#[tokio::test]
async fn http_1_1_takes_one_request_at_a_time_and_a_cut_body_is_an_error() {
    let (caller, callee) = Workload::pair();
    let (address, dialled) = listen(server_config(&callee, None), |_, stream| serve(stream)).await;
    let transport = caller.calling(address, once().max_connections(2).pool_timeout(HOUR));
    let stream = open_stream(&transport).await;
    assert!(join_all((0..20).map(|_| call(&transport, "/"))).await.iter().all(Result::is_ok));
    assert_eq!(dialled.get(), 2);

    drop(open_stream(&transport).await);
    call(&transport, "/").await.unwrap();
    assert_eq!(dialled.get(), 3);
    caller.withdraw();
    assert!(cut_reason(stream).await.contains("retired"));
}

#[tokio::test]
async fn a_refusal_by_an_http_1_1_peer_is_recognised() {
    let (_, callee) = Workload::pair();
    let stranger = Workload::new(&ca("example.org"), CALLER);
    stranger.trust(callee.identity.bundles());
    let (address, dialled) = listen(server_config(&callee, None), |_, stream| serve(stream)).await;
    let transport = stranger.calling(address, quick_retries());
    assert!(matches!(send(&transport, "/", Repeat::Safe).await, Err(TransportError::Refused { .. })));
    assert_eq!(dialled.get(), 1);
    assert!(matches!(transport.connect(&id(CALLEE)).await, Err(TransportError::Refused { .. })));
}
