//! Keeps one partner's roots fresh, and across restarts.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use aws_lc_rs::digest::{Context, SHA256};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use tokio::sync::watch;
use weave_id::TrustDomain;

use super::{BundleEndpoint, document::Document};
use crate::Bundles;

const RETRY: Duration = Duration::from_secs(5);

/// What is known of each partner.
pub(super) type Partners = BTreeMap<TrustDomain, Partner>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Partner {
    pub(super) latest: Option<Document>,
    /// How the last request went. `None` before the first has ended.
    pub(super) outcome: Option<Result<(), String>>,
}

pub(super) struct Follower {
    pub(super) endpoint: BundleEndpoint,
    pub(super) folder: Option<PathBuf>,
    pub(super) is_read_only: bool,
    /// The provider's own bundles at the start.
    pub(super) first: Bundles,
    pub(super) partners: watch::Sender<Partners>,
}

impl Follower {
    /// Starts from the bundle that an earlier run saved.
    pub(super) fn restore(&self) {
        let saved = self.file().and_then(|path| Document::parse(&fs::read_to_string(path).ok()?).ok());
        self.update(|partner| partner.latest = saved);
    }

    /// `bundles` gives those in force.
    pub(super) async fn run(self, bundles: impl Fn() -> Bundles) {
        loop {
            let refreshed = self.refresh(bundles()).await;
            let outcome = Some(refreshed.clone().map(drop));
            self.update(|partner| {
                if let Some(Err(problem)) = outcome.as_ref().filter(|_| partner.outcome != outcome) {
                    tracing::warn!(domain = %self.endpoint.domain, problem, "no new bundle from the endpoint");
                }
                partner.outcome = outcome;
            });
            if tokio::time::timeout(refreshed.unwrap_or(RETRY), self.partners.closed()).await.is_ok() {
                return;
            }
        }
    }

    /// Gives the time until the next request.
    async fn refresh(&self, bundles: Bundles) -> Result<Duration, String> {
        let text = self.endpoint.fetch(bundles).await?;
        let new = Document::parse(&text)?;
        let (domain, refresh) = (&self.endpoint.domain, new.refresh);
        let old = self.partners.borrow().get(domain).and_then(|partner| partner.latest.clone());
        // A bundle with no number counts as older, or it could clear the way for one that is.
        if let Some(ours) =
            old.as_ref().and_then(|old| old.sequence).filter(|&ours| new.sequence < Some(ours))
        {
            let theirs = new
                .sequence
                .map_or("no sequence number".to_owned(), |it| format!("the sequence number {it}"));
            return Err(format!("its bundle has {theirs}, and ours has {ours}"));
        }
        if old.as_ref() != Some(&new) {
            tracing::info!(%domain, roots = new.roots.len(), "loaded a changed bundle");
            self.update(|partner| partner.latest = Some(new));
        }
        if let Some(path) = self.file().filter(|_| !self.is_read_only) {
            let saving = tokio::task::spawn_blocking(move || save(&path, &text)).await;
            saving
                .unwrap_or_else(|error| Err(error.into()))
                .map_err(|error| format!("cannot save its bundle: {error}"))?;
        }
        Ok(refresh)
    }

    fn update(&self, change: impl FnOnce(&mut Partner)) {
        self.partners.send_if_modified(|partners| {
            let partner = partners.entry(self.endpoint.domain.clone()).or_default();
            let before = partner.clone();
            change(partner);
            *partner != before
        });
    }

    /// The name depends on all that the operator gave, so that new settings or first roots start afresh.
    fn file(&self) -> Option<PathBuf> {
        let BundleEndpoint { domain, url, server, .. } = &self.endpoint;
        let mut digest = Context::new(&SHA256);
        digest.update(format!("{url} {} ", server.as_ref().map_or("", |id| id.as_str())).as_bytes());
        self.first.roots(domain).iter().for_each(|root| digest.update(root));
        let digest = BASE64_URL_SAFE_NO_PAD.encode(&digest.finish().as_ref()[..9]);
        Some(self.folder.as_ref()?.join(format!("{domain}.{digest}.json")))
    }
}

fn save(path: &Path, text: &str) -> io::Result<()> {
    if fs::read_to_string(path).is_ok_and(|saved| saved == text) {
        return Ok(());
    }
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}
