//! The task that keeps `FetchX509SVID` open and turns its messages into credentials.

use std::{
    pin::pin,
    time::{Duration, SystemTime},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use rustls_pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use spiffe::{
    WorkloadApiClient, WorkloadApiError, X509Context,
    transport::{Endpoint, GrpcStatusCode, TransportError},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use weave_id::SpiffeId;

use super::{ANSWER_TIMEOUT, is_denial};
use crate::{Bundles, Credentials, IdentityError, NoSvid, Svid, error::describe};

const MAX_DELAY: Duration = Duration::from_secs(2);
const MIN_PATIENCE: Duration = Duration::from_secs(1);
const PATIENCE_WITHOUT_SVID: Duration = Duration::from_secs(60);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(MAX_DELAY)
    .with_jitter()
    .without_max_times();

pub(super) struct Subscription {
    pub(super) id: SpiffeId,
    pub(super) hint: Option<String>,
    pub(super) endpoint: Endpoint,
    pub(super) credentials: watch::Sender<Credentials>,
    /// The latest thing that went wrong, for the start-up error and to log each problem once.
    pub(super) answers: watch::Sender<(NoSvid, String)>,
}

impl Subscription {
    pub(super) async fn run(self) {
        tokio::select! {
            () = self.credentials.closed() => {}
            () = self.keep_subscribing() => {}
        }
    }

    async fn keep_subscribing(&self) {
        let mut delays = BACKOFF.build();
        loop {
            match self.subscribe(|| delays = BACKOFF.build()).await {
                Ok(()) => {}
                Err(error) if is_denial(&error) => {
                    self.withdraw(NoSvid::NotRegistered, describe(&error), Bundles::default())
                }
                Err(error) if is_final(&error) => {
                    let answer = describe(&error);
                    tracing::error!(id = %self.id, answer, "the Workload API refuses our request; rotation has stopped");
                    self.answers.send_replace((NoSvid::Unreachable, answer));
                    return;
                }
                Err(error) => self.report(NoSvid::Unreachable, describe(&error)),
            }
            sleep(delays.next().unwrap_or(MAX_DELAY)).await;
        }
    }

    /// Follows one stream to its end.
    async fn subscribe(&self, mut on_valid_update: impl FnMut()) -> Result<(), WorkloadApiError> {
        let opening = async {
            let client = WorkloadApiClient::connect(self.endpoint.clone()).await?;
            let mut stream = Box::pin(client.stream_x509_contexts().await?);
            let first = stream.next().await;
            Ok::<_, WorkloadApiError>(first.map(|first| futures::stream::iter([first]).chain(stream)))
        };
        let Some(stream) = timeout(ANSWER_TIMEOUT, opening).await.unwrap_or(Ok(None))? else {
            self.report(NoSvid::Unreachable, "connected, but no message came".to_owned());
            return Ok(());
        };
        let mut stream = pin!(stream);
        while let Ok(Some(message)) = timeout(self.patience(), stream.next()).await {
            match message {
                Ok(context) => {
                    if self.publish(&context) {
                        on_valid_update();
                    }
                }
                Err(error) if is_denial(&error) || matches!(error, WorkloadApiError::Transport(_)) => {
                    return Err(error);
                }
                Err(error) => {
                    self.report(NoSvid::Unusable, format!("a message was discarded: {}", describe(&error)))
                }
            }
        }
        Ok(())
    }

    /// How long a stream may be silent. A dead TCP connection looks no different, and must not outlast the SVID.
    fn patience(&self) -> Duration {
        let Ok(expiry) = self.credentials.borrow().svid().map(|svid| svid.expires_at()) else {
            return PATIENCE_WITHOUT_SVID;
        };
        (expiry.duration_since(SystemTime::now()).unwrap_or_default() * 3 / 4).max(MIN_PATIENCE)
    }

    /// Each message is the whole state, so its bundles apply even when it has no SVID for us.
    fn publish(&self, context: &X509Context) -> bool {
        let bundles = bundles_of(context);
        // SPIRE sends one for each registration entry, so several may have our ID.
        let ours = context.svids().iter().filter(|svid| {
            svid.spiffe_id().to_string() == self.id.as_str()
                && (self.hint.is_none() || svid.hint() == self.hint.as_deref())
        });
        let ours: Vec<_> = ours.map(|svid| unexpired(svid)).collect();
        let now = SystemTime::now();
        let valid = ours.iter().flatten().find(|svid| svid.valid_from() <= now);
        let upcoming = ours.iter().flatten().find(|svid| svid.valid_from() > now);
        if valid.or(upcoming).is_none() {
            let (cause, reason) = match ours.first() {
                Some(Err(error)) => (NoSvid::Unusable, error.to_string()),
                _ => self.mismatch(context),
            };
            self.withdraw(cause, reason, bundles);
            return false;
        }
        tracing::debug!(id = %self.id, "received credentials from the Workload API");
        self.answers.send_replace(Default::default());
        self.credentials.send_modify(|current| {
            for svid in valid.into_iter().chain(upcoming) {
                *current = current.renewed(svid.clone(), bundles.clone());
            }
        });
        true
    }

    fn mismatch(&self, context: &X509Context) -> (NoSvid, String) {
        let ids = context.svids().iter().filter_map(|svid| svid.spiffe_id().to_string().parse().ok());
        let mut ids: Vec<SpiffeId> = ids.collect();
        if let Some(hint) = self.hint.as_ref().filter(|_| ids.contains(&self.id)) {
            return (NoSvid::OtherHints, format!("no SVID for this ID has the hint {hint:?}"));
        }
        ids.truncate(5);
        let listed = Vec::from_iter(ids.iter().map(SpiffeId::as_str)).join(", ");
        (NoSvid::OtherIds(ids), format!("SVIDs were issued only for other IDs: {listed}"))
    }

    fn withdraw(&self, cause: NoSvid, reason: String, bundles: Bundles) {
        self.report(cause, reason.clone());
        let withdrawn = Credentials::withdrawn(reason, bundles);
        // Each retry is denied anew, which is no news to listeners.
        self.credentials.send_if_modified(|current| {
            let differs =
                current.svid().err() != withdrawn.svid().err() || current.bundles() != withdrawn.bundles();
            *current = withdrawn;
            differs
        });
    }

    fn report(&self, cause: NoSvid, answer: String) {
        if self.answers.send_replace((cause, answer.clone())).1 != answer {
            tracing::warn!(id = %self.id, endpoint = ?self.endpoint, answer, "no new SVID from the Workload API");
        }
    }
}

/// The Workload Endpoint specification forbids retrying these.
fn is_final(error: &WorkloadApiError) -> bool {
    matches!(error, WorkloadApiError::Transport(TransportError::Status(status))
        if matches!(status.code(), GrpcStatusCode::InvalidArgument | GrpcStatusCode::Unimplemented))
}

fn unexpired(svid: &spiffe::X509Svid) -> Result<Svid, IdentityError> {
    let key = PrivatePkcs8KeyDer::from(svid.private_key().as_bytes().to_vec());
    Credentials::new(Svid::from_der(owned(svid.cert_chain()), key.into())?, Bundles::default())
        .svid()
        .cloned()
}

fn bundles_of(context: &X509Context) -> Bundles {
    let mut bundles = Bundles::default();
    for (domain, bundle) in context.bundle_set().iter() {
        // A name that we cannot parse is in no ID that we would accept.
        if let Ok(domain) = domain.to_string().parse() {
            bundles.insert(domain, owned(bundle.authorities()));
        }
    }
    bundles
}

fn owned(certificates: &[spiffe::Certificate]) -> Vec<CertificateDer<'static>> {
    certificates.iter().map(|certificate| certificate.as_bytes().to_vec().into()).collect()
}
