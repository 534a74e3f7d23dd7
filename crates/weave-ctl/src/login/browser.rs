//! The sign-in through a browser, which the issuer sends back to a port of ours (RFC 8252).

use std::{env, future, net::Ipv4Addr, process::Stdio, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use tokio::{process::Command, sync::mpsc};
use url::form_urlencoded;
use weave::{
    gateway::oauth::{Client, Tokens},
    transport::{LocalLimits, LocalListener},
};

use super::failure;
use crate::{
    failure::{Failure, Kind},
    output::note,
};

const CALLBACK_PATH: &str = "/callback";
const LIMITS: LocalLimits =
    LocalLimits { max_connections: 32, connection_lifetime: Some(Duration::from_secs(30)) };
const OPENER: &str = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
const PAGE_HEADERS: [(&str, &str); 3] = [
    ("content-type", "text/plain; charset=utf-8"),
    ("cache-control", "no-store"),
    ("x-content-type-options", "nosniff"),
];

#[derive(clap::Args)]
#[group(id = "browser")]
pub(super) struct Args {
    /// Have the issuer ask who you are even if it remembers, for approvals that want a recent sign-in
    #[arg(long)]
    fresh: bool,
    /// Only print the address to open
    #[arg(long)]
    no_browser: bool,
    /// Have the browser sent back to this port of 127.0.0.1 [default: a free one]
    #[arg(long)]
    port: Option<u16>,
}

pub(super) async fn sign_in(args: &Args, client: &Client) -> Result<Tokens, Failure> {
    let wanted = (Ipv4Addr::LOCALHOST, args.port.unwrap_or(0)).into();
    let listener = LocalListener::bind(wanted).await.map_err(|error| {
        Failure::new(Kind::Usage, format!("cannot listen on {wanted}"))
            .because(&error)
            .hint("choose another --port, or sign in with --device")
    })?;
    let redirect_uri = format!("http://{}{CALLBACK_PATH}", listener.local_addr().unwrap_or(wanted));
    let authorization = client.authorization(&redirect_uri, args.fresh).map_err(failure)?;

    let (sender, mut answers) = mpsc::channel(1);
    let state = authorization.state.clone();
    let server = listener.serve(LIMITS, move |request| future::ready(receive(&request, &state, &sender)));
    let url = &authorization.url;
    note(format_args!("to sign in, open this in a browser on this machine:\n  {url}"));
    if !args.no_browser {
        open(url);
    }
    let answer = answers.recv().await.unwrap_or_default();
    server.stop().await;
    let code = client.code_in(&authorization, &answer).map_err(failure)?;
    client.redeem(&authorization, &code).await.map_err(failure)
}

/// Any web page can reach this port. Only the issuer's answer has the state, so nothing else ends the wait.
fn receive<B>(request: &Request<B>, state: &str, answers: &mpsc::Sender<String>) -> Response<Full<Bytes>> {
    let query = request.uri().query().unwrap_or_default();
    let is_awaited = request.method() == Method::GET
        && request.uri().path() == CALLBACK_PATH
        && form_urlencoded::parse(query.as_bytes()).any(|(name, value)| name == "state" && value == state);
    let (status, text) = match is_awaited && answers.try_send(query.to_owned()).is_ok() {
        true => (StatusCode::OK, "You can close this page. Your terminal shows how the sign-in went.\n"),
        false => (StatusCode::BAD_REQUEST, "This is not the sign-in that `weave login` waits for.\n"),
    };
    let mut page = Response::new(Full::from(text));
    *page.status_mut() = status;
    for (name, value) in PAGE_HEADERS {
        page.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    page
}

/// The address has been printed, so it is no error if no browser opens.
fn open(url: &str) {
    let program = env::var_os("BROWSER").filter(|name| !name.is_empty()).unwrap_or_else(|| OPENER.into());
    let mut browser = Command::new(&program);
    browser.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    if let Err(error) = browser.spawn() {
        note(format_args!("warning: cannot start {}: {error}", program.display()));
        note("  hint: open the address yourself; with no browser on this machine, use --device");
    }
}
