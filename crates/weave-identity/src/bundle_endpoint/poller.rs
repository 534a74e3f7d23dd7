//! Keeps one partner's roots fresh, and across restarts.

use std::{collections::BTreeMap, fs, io, path::PathBuf, time::Duration};

use aws_lc_rs::digest::{Context, SHA256};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use tokio::sync::watch;
use weave_id::TrustDomain;
use weave_watch::replace_file;

use super::{BundleEndpoint, document::Document};
use crate::{Bundles, IdentityError};

const RETRY: Duration = Duration::from_secs(5);

/// What is known of each partner.
pub(super) type Partners = BTreeMap<TrustDomain, Partner>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Partner {
    pub(super) latest: Option<Document>,
    /// How the last request went. `None` before the first has ended.
    pub(super) outcome: Option<Result<(), String>>,
}

pub(super) struct EndpointPoller {
    pub(super) endpoint: BundleEndpoint,
    pub(super) folder: Option<PathBuf>,
    pub(super) is_read_only: bool,
    /// The provider's own bundles at the start.
    pub(super) first: Bundles,
    pub(super) partners: watch::Sender<Partners>,
}

impl EndpointPoller {
    /// Starts from the bundle that an earlier run saved. Without it, first roots that it revoked would count again.
    pub(super) fn restore(&self) -> Result<(), IdentityError> {
        let Some(path) = self.file() else { return Ok(()) };
        let saved = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            read => read.map_err(|error| error.to_string()).and_then(|text| Document::parse(&text)),
        };
        let saved = saved.map_err(|problem| {
            let problem = format!(
                "cannot use {}: {problem}; if you delete it, the first bundle is trusted again",
                path.display()
            );
            IdentityError::BundleEndpoint(self.endpoint.domain.clone(), problem)
        })?;
        self.update(|partner| partner.latest = Some(saved));
        Ok(())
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
            let saving = tokio::task::spawn_blocking(move || replace_file(&path, text.as_bytes())).await;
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
