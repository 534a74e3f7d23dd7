use std::{
    collections::BTreeSet,
    net::SocketAddr,
    process::Command,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    response::Response,
};
use reqwest::{Client, redirect::Policy};
use serde_json::Value;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{Browser, Process, free_address, provided};

/// Of every person and client in the realm.
const PASSWORD: &str = "only-for-this-test";

/// Keycloak with the realm in `interop/keycloak`, behind a relay that notes each token that it issues.
pub(crate) struct Keycloak {
    /// The issuer's.
    pub(crate) url: String,
    relay: Relay,
    _serving: AbortOnDropHandle<()>,
    _process: Process,
    _folder: TempDir,
}

#[derive(Clone)]
struct Relay {
    keycloak: SocketAddr,
    http: Client,
    issued: Arc<Mutex<BTreeSet<String>>>,
}

impl Keycloak {
    /// Of every confidential client.
    pub(crate) const CLIENT_SECRET: &str = PASSWORD;

    pub(crate) async fn start() -> Self {
        let (address, folder) = (free_address(), TempDir::new().unwrap());
        let mut java = Command::new("java");
        java.current_dir(provided("WEAVE_TEST_KEYCLOAK").get_program());
        java.args(["@conf/java-arguments", "start", "--optimized", "--import-realm"]);
        java.arg(format!("--http-port={}", address.port())).env("WEAVE_TEST_PASSWORD", PASSWORD);
        // The settings turn off the provider that uses D-Bus. Should that fail, it finds nothing here.
        java.env("DBUS_SYSTEM_BUS_ADDRESS", format!("unix:path={}/no-bus", folder.path().display()));
        let mut process = Process::start(&mut java);
        // It is slow to start, and each step gets the whole patience.
        for step in ["Initializing database schema", "Initializing master realm", "Listening on"] {
            process.wait_for(|line| line.contains(step).then_some(())).await;
        }

        let http = Client::builder().no_proxy().redirect(Policy::none()).build().unwrap();
        let relay = Relay { keycloak: address, http, issued: Arc::default() };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/realms/corp", listener.local_addr().unwrap());
        let routes = Router::new().fallback(pass_on).with_state(relay.clone());
        let serving = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { url, relay, _serving: AbortOnDropHandle::new(serving), _process: process, _folder: folder }
    }

    /// Fills in the form that the browser has been sent to.
    pub(crate) async fn sign_in(&self, browser: &mut Browser, person: &str) {
        browser.fill("#username", person).await;
        assert!(browser.address().await.starts_with(&self.url));
        browser.fill("#password", PASSWORD).await;
        browser.click("#kc-login").await;
    }

    /// The token endpoint's answer when `person` gives their password to `client`.
    pub(crate) async fn tokens_of(&self, person: &str, client: &str) -> Value {
        let who = format!("username={person}&password={PASSWORD}");
        self.grant(format!("grant_type=password&scope=openid&client_id={client}&{who}")).await
    }

    /// Its answer to a client that acts for nobody.
    pub(crate) async fn tokens_of_program(&self, client: &str) -> Value {
        self.grant(format!("grant_type=client_credentials&client_id={client}&client_secret={PASSWORD}")).await
    }

    /// Every access, refresh and ID token so far, whoever asked for it.
    pub(crate) fn issued(&self) -> BTreeSet<String> {
        self.relay.issued.lock().unwrap().clone()
    }

    async fn grant(&self, form: String) -> Value {
        let request = self.relay.http.post(format!("{}/protocol/openid-connect/token", self.url));
        let request = request.header("content-type", "application/x-www-form-urlencoded").body(form);
        request.send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
    }
}

/// The request keeps its `Host`, from which Keycloak makes its URLs.
async fn pass_on(State(relay): State<Relay>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let request = relay.http.request(head.method, format!("http://{}{}", relay.keycloak, head.uri));
    let request = request.headers(head.headers).body(to_bytes(body, usize::MAX).await.unwrap());
    let answer = request.send().await.unwrap();
    let (status, mut headers) = (answer.status(), answer.headers().clone());
    headers.remove("transfer-encoding");
    let body = answer.bytes().await.unwrap();

    let members: Value = serde_json::from_slice(&body).unwrap_or_default();
    let tokens = ["access_token", "refresh_token", "id_token"].map(|name| members[name].as_str());
    relay.issued.lock().unwrap().extend(tokens.into_iter().flatten().map(String::from));

    let mut response = Response::new(Body::from(body));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}
