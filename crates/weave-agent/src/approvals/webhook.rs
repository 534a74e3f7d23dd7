//! Tells the operator's own service that a request is open. Nothing can be decided this way.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use aws_lc_rs::hmac;
use reqwest::{StatusCode, Url, header::CONTENT_TYPE};
use serde::Serialize;
use tokio::sync::Semaphore;
use weave_a2a::{TaskId, Timestamp};
use weave_client::plain_http;
use weave_guard::SecretSource;
use weave_id::{Principal, SpiffeId};
use weave_tasks::Delivery;

use crate::Result;

const SIGNATURE: &str = "weave-signature";
const TRY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_UNDER_WAY: usize = 256;

/// Where each approval request is announced, signed with HMAC-SHA256. Cheap to clone.
#[derive(Clone)]
pub struct ApprovalWebhook {
    shared: Arc<Shared>,
    console: Option<Arc<Url>>,
}

struct Shared {
    url: Url,
    secret: SecretSource,
    /// Made on first use, since loading the system's roots would slow the start.
    client: OnceLock<reqwest::Result<reqwest::Client>>,
    room: Semaphore,
}

/// Why approval requests cannot be announced as described. No message holds the URL or the secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ApprovalWebhookError {
    /// The URL would expose the announcements, or is none.
    #[error("the approval webhook's URL must be https, or http to this machine, with no user or password")]
    Url,
    /// The console's URL would expose a sign-in, or cannot take a request's address.
    #[error("the console's URL must be https, or http to this machine, with no user, query or fragment")]
    ConsoleUrl,
    /// The secret cannot be had.
    #[error("the approval webhook has no secret: {0}")]
    Secret(String),
}

/// The body. It has no place for the action, which only an approver may read.
#[derive(Serialize)]
#[serde(tag = "event", rename = "approval_requested", rename_all = "camelCase")]
pub(crate) struct Announcement<'a> {
    pub(crate) id: &'a str,
    pub(crate) task_id: &'a TaskId,
    pub(crate) agent: &'a SpiffeId,
    pub(crate) capability: &'a str,
    pub(crate) requester: &'a SpiffeId,
    /// The person for whom the work is done, as `user:ISSUER/SUBJECT`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) user: Option<String>,
    pub(crate) approvers: &'a [Principal],
    pub(crate) quorum: u32,
}

impl ApprovalWebhook {
    /// Posts to `url`, which is `https`, or `http` on loopback. The secret is read for each post.
    pub fn new(url: &str, secret: SecretSource) -> Result<Self, ApprovalWebhookError> {
        let url = Url::parse(url).ok().filter(plain_http::is_private).ok_or(ApprovalWebhookError::Url)?;
        let room = Semaphore::new(MAX_UNDER_WAY);
        Ok(Self { shared: Arc::new(Shared { url, secret, client: OnceLock::new(), room }), console: None })
    }

    /// Gives each post the address of its request in the console at `url`, such as `https://HOST/_console/`.
    pub fn with_console_url(self, url: &str) -> Result<Self, ApprovalWebhookError> {
        let is_fit = |url: &Url| plain_http::is_private(url) && url.query().or(url.fragment()).is_none();
        let mut url = Url::parse(url).ok().filter(is_fit).ok_or(ApprovalWebhookError::ConsoleUrl)?;
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        Ok(Self { console: Some(Arc::new(url)), ..self })
    }

    /// What to post.
    pub(crate) fn body(&self, announcement: &Announcement<'_>) -> String {
        let mut body = serde_json::json!(announcement);
        if let Some(console) = &self.console {
            // No other character of either ID needs an escape.
            let agent = announcement.agent.as_str().replace(':', "%3A").replace('/', "%2F");
            body["url"] = format!("{console}#/approvals/{agent}/{}", announcement.id).into();
        }
        body.to_string()
    }

    /// Reads the secret as a post would, but opens no socket.
    pub fn check(&self) -> Result<(), ApprovalWebhookError> {
        self.shared.key().map(drop)
    }

    /// One try. The engine keeps the announcement, and tries again.
    pub(crate) async fn deliver(&self, body: &str) -> Delivery {
        let Ok(_place) = self.shared.room.try_acquire() else {
            return Delivery::Failed("too many posts are under way".into());
        };
        match self.shared.post(body).await {
            Ok(status) if status.is_success() => Delivery::Done,
            // The service is the operator's own, so even a 401 or a 404 is likely to be mended.
            Ok(status) => Delivery::Failed(format!("HTTP {status}")),
            Err(error) => Delivery::Failed(format!("{error:#}")),
        }
    }
}

impl Shared {
    async fn post(&self, body: &str) -> Result<StatusCode> {
        let seconds = Timestamp::now().unix_millis() / 1000;
        let signature = hex::encode(hmac::sign(&self.key()?, format!("{seconds}.{body}").as_bytes()));
        let client = self.client().as_ref().map_err(|error| crate::Error::internal(error.to_string()))?;
        let request = (client.post(self.url.clone()))
            .header(CONTENT_TYPE, "application/json")
            .header(SIGNATURE, format!("t={seconds},v1={signature}"))
            .body(body.to_owned());
        // The URL is left out of the error, since its path or query may be a secret.
        Ok(request.send().await.map_err(reqwest::Error::without_url)?.status())
    }

    fn key(&self) -> Result<hmac::Key, ApprovalWebhookError> {
        let secret = self.secret.read().map_err(ApprovalWebhookError::Secret)?;
        Ok(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
    }

    fn client(&self) -> &reqwest::Result<reqwest::Client> {
        self.client.get_or_init(|| {
            plain_http::client(self.url.scheme() == "https")
                .pool_max_idle_per_host(2)
                .timeout(TRY_TIMEOUT)
                .build()
        })
    }
}

impl fmt::Debug for ApprovalWebhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApprovalWebhook").field("host", &self.shared.url.host_str()).finish_non_exhaustive()
    }
}
