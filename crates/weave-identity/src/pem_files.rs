use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use rustls_pki_types::CertificateDer;
use tokio::{sync::watch, task::spawn_blocking};
use weave_id::TrustDomain;
use x509_parser::time::ASN1Time;

use crate::{
    Bundles, Credentials, IdentityError, IdentityProvider, Svid,
    certificate::Certificate,
    pem::{self, file_error},
    verifier::verify_at,
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// An identity in PEM files, which are read again every 250 ms.
///
/// A certificate and key that do not make a valid SVID, with the same ID and under our bundle, leave the last
/// good one in use. A root is trusted as soon as it appears, and no longer once it has been missing from two reads in a row.
#[derive(Debug, Clone)]
pub struct PemFiles {
    credentials: watch::Receiver<Credentials>,
}

/// The files of a [`PemFiles`] provider.
#[derive(Debug, Clone)]
#[must_use]
pub struct PemFilesBuilder {
    certificate: PathBuf,
    private_key: PathBuf,
    ca_cert: PathBuf,
    federated: Vec<(TrustDomain, PathBuf)>,
}

impl PemFiles {
    /// Names the chain (leaf first), its key, and the bundle of the leaf's trust domain.
    pub fn builder(
        certificate: impl Into<PathBuf>,
        private_key: impl Into<PathBuf>,
        ca_cert: impl Into<PathBuf>,
    ) -> PemFilesBuilder {
        PemFilesBuilder {
            certificate: certificate.into(),
            private_key: private_key.into(),
            ca_cert: ca_cert.into(),
            federated: Vec::new(),
        }
    }
}

impl IdentityProvider for PemFiles {
    fn credentials(&self) -> watch::Receiver<Credentials> {
        self.credentials.clone()
    }
}

impl PemFilesBuilder {
    /// Adds the bundle of another trust domain.
    pub fn federated(mut self, domain: TrustDomain, path: impl Into<PathBuf>) -> Self {
        self.federated.push((domain, path.into()));
        self
    }

    /// Reads every file, each of which must be usable now, and follows them for as long as anyone listens.
    pub async fn load(self) -> Result<PemFiles, IdentityError> {
        let files = spawn_blocking(|| Files::open(self))
            .await
            .map_err(|error| IdentityError::Provider(error.to_string()))??;
        let (sender, credentials) =
            watch::channel(Credentials::new(files.pair.svid.clone(), files.bundles()));
        tokio::spawn(follow(files, sender));
        Ok(PemFiles { credentials })
    }
}

async fn follow(mut files: Files, sender: watch::Sender<Credentials>) {
    while tokio::time::timeout(POLL_INTERVAL, sender.closed()).await.is_err() {
        let Ok((changed, reread)) = spawn_blocking(move || (files.reread(), files)).await else { return };
        files = reread;
        if changed {
            sender
                .send_modify(|current| *current = current.renewed(files.pair.svid.clone(), files.bundles()));
        }
    }
}

struct Files {
    pair: KeyPairFiles,
    bundles: BTreeMap<TrustDomain, BundleFile>,
}

impl Files {
    fn open(paths: PemFilesBuilder) -> Result<Self, IdentityError> {
        let pair = KeyPairFiles::open(paths.certificate, paths.private_key)?;
        let mut bundles =
            BTreeMap::from([(pair.svid.id().trust_domain().clone(), BundleFile::open(paths.ca_cert)?)]);
        for (domain, path) in paths.federated {
            if bundles.contains_key(&domain) {
                return Err(file_error(
                    &path,
                    format_args!("trust domain {domain} already has a bundle file"),
                ));
            }
            bundles.insert(domain, BundleFile::open(path)?);
        }
        Ok(Self { pair, bundles })
    }

    fn reread(&mut self) -> bool {
        let changed = self.bundles.values_mut().fold(false, |changed, bundle| bundle.reread() | changed);
        let bundles = &self.bundles;
        self.pair.reread(|| bundles_of(bundles)) | changed
    }

    fn bundles(&self) -> Bundles {
        bundles_of(&self.bundles)
    }
}

fn bundles_of(files: &BTreeMap<TrustDomain, BundleFile>) -> Bundles {
    let mut bundles = Bundles::default();
    for (domain, file) in files {
        bundles.insert(domain.clone(), file.trusted.clone());
    }
    bundles
}

struct KeyPairFiles {
    certificate: PathBuf,
    private_key: PathBuf,
    svid: Svid,
    reported: Option<IdentityError>,
}

impl KeyPairFiles {
    fn open(certificate: PathBuf, private_key: PathBuf) -> Result<Self, IdentityError> {
        let svid = pair_with_key(pem::certificates(&certificate)?, &certificate, &private_key)?;
        Ok(Self { certificate, private_key, svid, reported: None })
    }

    fn reread(&mut self, bundles: impl FnOnce() -> Bundles) -> bool {
        match self.replacement(bundles) {
            Ok(replacement) => {
                self.reported = None;
                let Some(svid) = replacement else { return false };
                tracing::info!(id = %svid.id(), "loaded a new SVID");
                self.svid = svid;
                true
            }
            Err(error) => {
                if self.reported.as_ref() != Some(&error) {
                    tracing::warn!(%error, "keeping the last good SVID");
                    self.reported = Some(error);
                }
                false
            }
        }
    }

    /// A chain has only one key, so the key is read only when the chain is new.
    fn replacement(&self, bundles: impl FnOnce() -> Bundles) -> Result<Option<Svid>, IdentityError> {
        let chain = pem::certificates(&self.certificate)?;
        if chain == self.svid.chain() {
            return Ok(None);
        }
        let new = pair_with_key(chain, &self.certificate, &self.private_key)?;
        let (now, bundles) = (SystemTime::now(), bundles());
        let verify = |svid: &Svid| verify_at(now.max(svid.valid_from()), svid.chain(), &bundles, |_| true);
        let problem = match verify(&new) {
            // Anything is as good as an SVID that no longer works.
            _ if verify(&self.svid).is_err() => return Ok(Some(new)),
            _ if new.id() != self.svid.id() => format!("the new certificate is for {}", new.id()),
            Err(error) => format!("our bundle does not verify the new certificate: {error}"),
            Ok(_) => return Ok(Some(new)),
        };
        Err(file_error(&self.certificate, problem))
    }
}

fn end_of(svid: &Svid) -> String {
    let seconds = svid.expires_at().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let time = ASN1Time::from_timestamp(seconds.cast_signed());
    time.map(|time| format!(" (it was valid until {time})")).unwrap_or_default()
}

fn pair_with_key(
    chain: Vec<CertificateDer<'static>>,
    certificate: &Path,
    private_key: &Path,
) -> Result<Svid, IdentityError> {
    let svid =
        Svid::from_der(chain, pem::private_key(private_key)?.clone_key()).map_err(|error| match error {
            IdentityError::InvalidSvid(_) => file_error(certificate, error),
            IdentityError::KeyMismatch => {
                file_error(private_key, format_args!("{error} in {}", certificate.display()))
            }
            _ => file_error(private_key, error),
        })?;
    Credentials::new(svid.clone(), Bundles::default())
        .svid()
        .map_err(|error| file_error(certificate, format_args!("{error}{}", end_of(&svid))))?;
    Ok(svid)
}

/// Trusts the roots of the last two reads, so that one read in the middle of a rewrite drops no connection.
struct BundleFile {
    path: PathBuf,
    last_read: Vec<CertificateDer<'static>>,
    trusted: Vec<CertificateDer<'static>>,
}

impl BundleFile {
    fn open(path: PathBuf) -> Result<Self, IdentityError> {
        let roots = pem::certificates(&path)?;
        if !roots.iter().any(|root| Certificate::parse(root).is_ok_and(|root| root.may_be_root())) {
            return Err(file_error(&path, "none of its certificates is a CA that may sign certificates"));
        }
        Ok(Self { path, last_read: roots.clone(), trusted: roots })
    }

    fn reread(&mut self) -> bool {
        let read = pem::certificates(&self.path);
        let roots = read.clone().unwrap_or_default();
        let mut trusted = roots.clone();
        trusted.extend(self.last_read.drain(..).filter(|root| !roots.contains(root)));
        self.last_read = roots;
        if trusted == self.trusted {
            return false;
        }
        match read {
            Err(error) if trusted.is_empty() => tracing::warn!(%error, "trust in this bundle is withdrawn"),
            _ => {
                tracing::info!(path = %self.path.display(), roots = trusted.len(), "loaded a changed bundle")
            }
        }
        self.trusted = trusted;
        true
    }
}
