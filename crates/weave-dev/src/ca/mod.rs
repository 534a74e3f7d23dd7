mod jwt;

use std::{
    fmt, fs,
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, SanType,
};
use rustls_pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tempfile::NamedTempFile;
use time::OffsetDateTime;
use weave_id::{SpiffeId, TrustDomain};
use weave_identity::{Bundles, Credentials, Identity, Svid};

pub(crate) use self::jwt::{Claims, JwtKey};
use crate::{DevError, ManualProvider};

const ROOT_LIFETIME: Duration = Duration::from_secs(365 * 24 * 60 * 60);
const TEST_LIFETIME: Duration = Duration::from_secs(60 * 60);
/// Allows for a verifier whose clock is a little behind.
const BACKDATING: Duration = Duration::from_secs(10);

/// A certificate authority for one trust domain, whose keys live only in memory. Not for production.
///
/// It signs whatever it is asked to, even an ID of another domain, so that tests can make impostors.
#[derive(Clone)]
pub struct DevCa {
    trust_domain: TrustDomain,
    root: Arc<CertifiedIssuer<'static, KeyPair>>,
    jwt_key: Arc<JwtKey>,
}

/// The files that [`DevCa::write_pem`] wrote.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PemPaths {
    /// The SVID's certificate.
    pub certificate: PathBuf,
    /// Its key, in PKCS#8.
    pub private_key: PathBuf,
    /// The CA's certificate.
    pub ca_cert: PathBuf,
}

impl DevCa {
    /// Makes a new root, valid for a year.
    pub fn new(trust_domain: TrustDomain) -> Result<Self, DevError> {
        let mut params = params("Weave development CA", &format!("spiffe://{trust_domain}"), ROOT_LIFETIME)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let root = CertifiedIssuer::self_signed(params, new_key()?).map_err(DevError::issue)?;
        Ok(Self { trust_domain, root: Arc::new(root), jwt_key: Arc::new(JwtKey::generate()?) })
    }

    /// The domain that this CA vouches for.
    pub fn trust_domain(&self) -> &TrustDomain {
        &self.trust_domain
    }

    /// Bundles that trust this CA alone.
    pub fn bundles(&self) -> Bundles {
        let mut bundles = Bundles::default();
        bundles.insert(self.trust_domain.clone(), vec![self.root().clone()]);
        bundles
    }

    /// Issues an SVID with a new key. Its expiry is rounded up to a whole second; a lifetime of zero gives one
    /// that has already expired.
    pub fn issue(&self, id: &SpiffeId, lifetime: Duration) -> Result<Svid, DevError> {
        let (certificate, key) = self.sign(id, lifetime)?;
        Ok(Svid::from_der(vec![certificate.into()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())?)
    }

    /// A new SVID together with this CA's bundle.
    pub fn credentials(&self, id: &SpiffeId, lifetime: Duration) -> Result<Credentials, DevError> {
        Ok(Credentials::new(self.issue(id, lifetime)?, self.bundles()))
    }

    /// An identity that lasts an hour, and the provider through which a test changes it.
    pub fn identity(&self, id: &SpiffeId) -> Result<(Identity, ManualProvider), DevError> {
        let provider = ManualProvider::new(self.credentials(id, TEST_LIFETIME)?);
        Ok((Identity::new(id.clone(), Arc::new(provider.clone()))?, provider))
    }

    /// Writes a new SVID and this CA's certificate into `dir`, readable by their owner alone.
    ///
    /// The files are named for the ID, so several IDs can share a directory, and a second call rotates them.
    pub fn write_pem(&self, id: &SpiffeId, lifetime: Duration, dir: &Path) -> Result<PemPaths, DevError> {
        let (certificate, key) = self.sign(id, lifetime)?;
        // No ID holds a plus sign, so no two IDs get the same name.
        let name = format!("{}{}", id.trust_domain(), id.path().replace('/', "+"));
        let paths = PemPaths {
            certificate: dir.join(format!("{name}.pem")),
            private_key: dir.join(format!("{name}.key")),
            ca_cert: dir.join(format!("{}.ca.pem", self.trust_domain)),
        };
        fs::create_dir_all(dir).map_err(DevError::at(dir))?;
        for (path, pem) in [
            (&paths.ca_cert, self.root.pem()),
            (&paths.private_key, key.serialize_pem()),
            (&paths.certificate, certificate.pem()),
        ] {
            replace_file(dir, path, &pem).map_err(DevError::at(path))?;
        }
        Ok(paths)
    }

    pub(crate) fn root(&self) -> &CertificateDer<'static> {
        self.root.der()
    }

    pub(crate) fn jwt_key(&self) -> &JwtKey {
        &self.jwt_key
    }

    pub(crate) fn sign(&self, id: &SpiffeId, lifetime: Duration) -> Result<(Certificate, KeyPair), DevError> {
        if id.path().is_empty() {
            return Err(DevError::issue(format_args!("{id} has no path, so it names no workload")));
        }
        let mut params = params("Weave development SVID", id.as_str(), lifetime)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        Ok((params.signed_by(&key, &self.root).map_err(DevError::issue)?, key))
    }
}

impl fmt::Debug for DevCa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DevCa").field("trust_domain", &self.trust_domain).finish_non_exhaustive()
    }
}

pub(crate) fn new_key() -> Result<KeyPair, DevError> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(DevError::issue)
}

/// Certificates and tokens hold whole seconds, so this is rounded up, except for a lifetime of zero.
pub(crate) fn expiry_after(lifetime: Duration) -> Result<OffsetDateTime, DevError> {
    let rounding = if lifetime.is_zero() { Duration::ZERO } else { Duration::from_nanos(999_999_999) };
    time::Duration::try_from(lifetime.saturating_add(rounding))
        .ok()
        .and_then(|lifetime| OffsetDateTime::now_utc().checked_add(lifetime)?.replace_nanosecond(0).ok())
        .ok_or_else(|| DevError::issue("the lifetime is too long"))
}

fn params(common_name: &str, uri: &str, lifetime: Duration) -> Result<CertificateParams, DevError> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "NOT FOR PRODUCTION");
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.subject_alt_names = vec![SanType::URI(uri.try_into().map_err(DevError::issue)?)];
    params.not_before = OffsetDateTime::now_utc() - BACKDATING;
    params.not_after = expiry_after(lifetime)?;
    Ok(params)
}

/// A temporary file has mode 0600 from the start, and a reader never sees it half written.
fn replace_file(dir: &Path, path: &Path, text: &str) -> std::io::Result<()> {
    let mut file = NamedTempFile::new_in(dir)?;
    file.write_all(text.as_bytes())?;
    file.persist(path)?;
    Ok(())
}
