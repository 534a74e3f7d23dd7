//! A running `weave proxy`, and a client of it with no identity.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader},
    net::TcpStream,
    process::Child,
    time::timeout,
};
use weave::a2a::{self, Binding, Body, Client, HttpClient, Remote, RemoteSettings, Repeat, async_trait};

use crate::fixture::{PATIENCE, Ran, World, finish};

pub(crate) struct Proxy {
    child: Child,
    pub(crate) url: String,
}

impl Proxy {
    pub(crate) async fn start(world: &World, listen: &str, flags: &[&str]) -> Self {
        let mut child = world.command(&["proxy", "--listen", listen, "worker"]).args(flags).spawn().unwrap();
        let mut line = String::new();
        let mut stdout = BufReader::new(child.stdout.as_mut().unwrap());
        timeout(PATIENCE, stdout.read_line(&mut line)).await.unwrap().unwrap();
        match line.trim_end().strip_prefix("listening on ") {
            Some(url) => Self { child, url: url.to_owned() },
            None => panic!("{line:?}: {}", finish(child).await.stderr),
        }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.url.trim_start_matches("http://").parse().unwrap()
    }

    pub(crate) fn client(&self, binding: Binding) -> Client {
        Client::new(Remote::new(Plaintext(self.address()), RemoteSettings::default().binding(binding)))
    }

    pub(crate) async fn send(&self, request: Request<String>) -> Response<String> {
        send_http1(TcpStream::connect(self.address()).await.unwrap(), request).await
    }

    pub(crate) async fn stop(self, signal: Signal) -> Ran {
        let pid = Pid::from_raw(self.child.id().unwrap().try_into().unwrap()).unwrap();
        kill_process(pid, signal).unwrap();
        finish(self.child).await
    }
}

pub(crate) async fn send_http1(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<String>,
) -> Response<String> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await.unwrap().into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    Response::from_parts(head, String::from_utf8(body.into()).unwrap())
}

pub(crate) async fn send_http2(address: SocketAddr, request: Request<Bytes>) -> Response<Body> {
    let stream = TokioIo::new(TcpStream::connect(address).await.unwrap());
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
    tokio::spawn(connection);
    let response = sender.send_request(request.map(Full::new)).await.unwrap();
    response.map(Body::new)
}

#[track_caller]
pub(crate) fn json_of(response: &Response<String>) -> Value {
    serde_json::from_str(response.body()).unwrap_or_else(|error| panic!("{error}: {response:?}"))
}

struct Plaintext(SocketAddr);

#[async_trait]
impl HttpClient for Plaintext {
    async fn send(&self, mut request: Request<Bytes>, _: Repeat) -> Result<Response<Body>, a2a::Error> {
        *request.uri_mut() = format!("http://{}{}", self.0, request.uri()).parse().unwrap();
        Ok(send_http2(self.0, request).await)
    }
}
