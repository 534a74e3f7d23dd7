//! Reads a bundle's bytes, unless they have not changed.

use std::{fmt, os::unix::fs::MetadataExt, path::PathBuf, thread, time::Duration};

use reqwest::{
    Method, StatusCode, Url,
    header::{ETAG, IF_NONE_MATCH},
};

use crate::{
    ServerAccess,
    rego::sources::{MAX_FILE_MIB, bounded_bytes},
    remote::{self, ServerClient},
};

/// For the head of the answer, and for all of it.
const TIMEOUTS: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(120));

#[derive(Clone)]
pub(super) enum Location {
    File(PathBuf),
    Server(Url, ServerAccess),
}

pub(super) struct Download {
    pub(super) bytes: Vec<u8>,
    /// A server's ETag, or a file's identity and times.
    pub(super) tag: Option<String>,
}

impl Location {
    /// `None` if it still has the tag `known`. This blocks.
    pub(super) fn read(&self, known: Option<&str>) -> Result<Option<Download>, String> {
        match self {
            Self::File(path) => {
                let file = path.metadata().map_err(|error| error.to_string())?;
                let tag =
                    Some(format!("{} {} {}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
                let bytes = (tag.as_deref() != known).then(|| bounded_bytes(path)).transpose();
                Ok(bytes.map_err(|error| error.to_string())?.map(|bytes| Download { bytes, tag }))
            }
            Self::Server(url, access) => {
                let fetch = || {
                    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
                    let runtime = runtime.map_err(|error| error.to_string())?;
                    let download = runtime.block_on(download(url, access, known));
                    // A look-up that hangs would hold up the drop.
                    runtime.shutdown_background();
                    download
                };
                // The caller may be on a runtime's thread, where no other can run.
                thread::scope(|scope| scope.spawn(fetch).join()).or(Err("the download panicked"))?
            }
        }
    }
}

async fn download(url: &Url, access: &ServerAccess, known: Option<&str>) -> Result<Option<Download>, String> {
    let failed = |error| remote::causes(error).join(": ");
    let request =
        ServerClient::new(url, access.clone())?.request(Method::GET, url.clone()).await?.timeout(TIMEOUTS.1);
    let request = known.into_iter().fold(request, |request, tag| request.header(IF_NONE_MATCH, tag));
    let response = tokio::time::timeout(TIMEOUTS.0, request.send()).await;
    let response = response.map_err(|_| format!("no answer within {:?}", TIMEOUTS.0))?.map_err(failed)?;
    match response.status() {
        StatusCode::NOT_MODIFIED if known.is_some() => Ok(None),
        StatusCode::OK => {
            let tag = response.headers().get(ETAG).and_then(|tag| tag.to_str().ok()).map(str::to_owned);
            let bytes =
                remote::bounded_body(response, (MAX_FILE_MIB << 20) as usize).await.map_err(failed)?;
            Ok(Some(Download { bytes: bytes.ok_or(format!("it is over {MAX_FILE_MIB} MiB"))?, tag }))
        }
        status if status.is_redirection() => {
            Err(format!("the server answered {status}; redirects are not followed"))
        }
        status => Err(format!("the server answered {status}")),
    }
}

/// A URL's password and query may be secrets.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Server(url, _) => write!(f, "{}{}", url.origin().ascii_serialization(), url.path()),
        }
    }
}
