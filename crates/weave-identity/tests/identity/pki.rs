//! Certificates that a test can bend, which the development CA would never issue.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, SanType,
};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use time::OffsetDateTime;

use crate::{HOUR, worker};

pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// What a leaf's chain must carry to reach the root.
    intermediates: Vec<CertificateDer<'static>>,
}

pub(crate) struct Leaf {
    pub(crate) chain: Vec<CertificateDer<'static>>,
    pub(crate) key: KeyPair,
}

impl Authority {
    pub(crate) fn root(bend: impl FnOnce(&mut CertificateParams)) -> Self {
        let issuer =
            CertifiedIssuer::self_signed(authority("root", bend), KeyPair::generate().unwrap()).unwrap();
        Self { issuer, intermediates: Vec::new() }
    }

    pub(crate) fn intermediate(&self, bend: impl FnOnce(&mut CertificateParams)) -> Self {
        let params = authority(&format!("intermediate {}", self.intermediates.len()), bend);
        let issuer = CertifiedIssuer::signed_by(params, KeyPair::generate().unwrap(), &self.issuer).unwrap();
        Self { intermediates: [&[issuer.der().clone()], &self.intermediates[..]].concat(), issuer }
    }

    /// An SVID for the worker, unless `bend` spoils it.
    pub(crate) fn leaf(&self, bend: impl FnOnce(&mut CertificateParams)) -> Leaf {
        self.leaf_with_key(KeyPair::generate().unwrap(), bend)
    }

    pub(crate) fn leaf_with_key(&self, key: KeyPair, bend: impl FnOnce(&mut CertificateParams)) -> Leaf {
        let mut params = valid_now("leaf");
        params.subject_alt_names = vec![uri(worker().as_str())];
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        bend(&mut params);
        let leaf = params.signed_by(&key, &self.issuer).unwrap().der().clone();
        Leaf { chain: [&[leaf], &self.intermediates[..]].concat(), key }
    }

    pub(crate) fn der(&self) -> CertificateDer<'static> {
        self.issuer.der().clone()
    }
}

impl Leaf {
    pub(crate) fn key_der(&self) -> PrivateKeyDer<'static> {
        PrivatePkcs8KeyDer::from(self.key.serialize_der()).into()
    }
}

pub(crate) fn uri(text: &str) -> SanType {
    SanType::URI(text.try_into().unwrap())
}

pub(crate) fn as_issued(_: &mut CertificateParams) {}

pub(crate) fn expired(params: &mut CertificateParams) {
    params.not_after = OffsetDateTime::now_utc() - HOUR / 2;
}

fn authority(name: &str, bend: impl FnOnce(&mut CertificateParams)) -> CertificateParams {
    let mut params = valid_now(name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    bend(&mut params);
    params
}

fn valid_now(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = OffsetDateTime::now_utc() - HOUR;
    params.not_after = OffsetDateTime::now_utc() + HOUR;
    params
}
