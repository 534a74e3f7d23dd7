//! Saves a video. Its URL is the provider's word, so it must not lead into our own network.

use std::{io, net::SocketAddr, path::Path, time::Duration};

use http::header::LOCATION;
use reqwest::{Client, Response, redirect};
use tempfile::TempPath;
use tokio::{fs::File, io::AsyncWriteExt, net::lookup_host};
use url::Url;
use weave_agent::is_public_address;

use crate::{AiError, AiErrorKind, Provider, Video};

const MAX_REDIRECTS: usize = 3;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// No key is sent.
pub(super) async fn save(
    provider: &Provider,
    video: &Video,
    path: &Path,
    max_bytes: u64,
) -> Result<(), AiError> {
    let unwritable = |error: io::Error| {
        AiError::new(AiErrorKind::Failed, "the video cannot be written").with_detail(error)
    };
    let too_large = || AiError::new(AiErrorKind::TooLarge, format!("the video is over {max_bytes} bytes"));
    let mut response = open(provider, &video.url).await?;
    if response.content_length().is_some_and(|length| length > max_bytes) {
        return Err(too_large());
    }
    let partial = TempPath::try_from_path(path.with_added_extension(format!("{}.part", video.job_id)))
        .map_err(unwritable)?;
    let (mut file, mut size) = (File::create(&partial).await.map_err(unwritable)?, 0);
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        size += chunk.len() as u64;
        if size > max_bytes {
            return Err(too_large());
        }
        file.write_all(&chunk).await.map_err(unwritable)?;
    }
    if size == 0 {
        return Err(AiError::bad_output("the video is empty"));
    }
    file.flush().await.map_err(unwritable)?;
    file.sync_all().await.map_err(unwritable)?;
    partial.persist(path).map_err(|error| unwritable(error.error))
}

async fn open(provider: &Provider, url: &str) -> Result<Response, AiError> {
    let mut url = Url::parse(url).map_err(|_| forbidden())?;
    for _ in 0..=MAX_REDIRECTS {
        let response = client_for(provider, &url).await?.get(url.clone()).send().await.map_err(broken)?;
        let status = response.status();
        match response.headers().get(LOCATION).and_then(|next| url.join(next.to_str().ok()?).ok()) {
            _ if status.is_success() => return Ok(response),
            Some(next) if status.is_redirection() => url = next,
            _ => {
                let kind =
                    if status.is_server_error() { AiErrorKind::Unavailable } else { AiErrorKind::Refused };
                return Err(AiError::new(
                    kind,
                    format!("the video cannot be fetched (HTTP {})", status.as_u16()),
                ));
            }
        }
    }
    Err(AiError::bad_output("the video's URL redirects too often"))
}

/// The operator chose the provider's own origin. Any other must be public, at the very addresses that are dialled.
async fn client_for(provider: &Provider, url: &Url) -> Result<Client, AiError> {
    let line = provider.line().await?;
    if url.origin() == line.base_url.origin() {
        return Ok(line.client);
    }
    let host = url.host_str().filter(|_| url.scheme() == "https").ok_or_else(forbidden)?;
    let found = lookup_host((host.trim_matches(['[', ']']), url.port().unwrap_or(443))).await;
    let unknown =
        |error| AiError::new(AiErrorKind::Unavailable, "the video's host cannot be found").with_detail(error);
    let addresses: Vec<SocketAddr> =
        found.map_err(unknown)?.filter(|it| is_public_address(it.ip())).collect();
    if addresses.is_empty() {
        return Err(forbidden());
    }
    let client =
        Client::builder().no_proxy().redirect(redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
    client.resolve_to_addrs(host, &addresses).build().map_err(broken)
}

fn forbidden() -> AiError {
    AiError::bad_output("the video's URL is neither at the provider nor at a public https address")
}

/// The URL is left out, since it opens the video to whoever has it.
fn broken(error: reqwest::Error) -> AiError {
    AiError::new(AiErrorKind::Unavailable, "the video's download broke off").with_detail(error.without_url())
}
