//! The rules that SPIFFE adds to X.509 (X509-SVID sections 2 to 5).

use std::time::{Duration, SystemTime};

use rustls_pki_types::CertificateDer;
use weave_id::SpiffeId;
use x509_parser::prelude::{
    ASN1Time, FromDer, GeneralName, GeneralSubtree, X509Certificate, X509Error, X509Version,
};

use crate::VerifyError;

/// The leaf, webpki's six intermediates and a root that the peer need not have sent.
const MAX_CHAIN: usize = 8;

pub(crate) struct Certificate<'a>(X509Certificate<'a>);

impl<'a> Certificate<'a> {
    pub(crate) fn parse(der: &'a [u8]) -> Result<Self, VerifyError> {
        match X509Certificate::from_der(der) {
            Ok(([], certificate)) => Ok(Self(certificate)),
            _ => Err(VerifyError::Malformed),
        }
    }

    pub(crate) fn leaf_of(chain: &'a [CertificateDer<'_>]) -> Result<Self, VerifyError> {
        if chain.len() > MAX_CHAIN {
            return Err(VerifyError::ChainTooLong(MAX_CHAIN));
        }
        Self::parse(chain.first().ok_or(VerifyError::EmptyChain)?)
    }

    /// The ID in a leaf that keeps every rule. It is only a claim until the path is validated.
    pub(crate) fn workload_id(&self) -> Result<SpiffeId, VerifyError> {
        let id = self.only_uri()?.parse::<SpiffeId>().map_err(VerifyError::InvalidId)?;
        if id.path().is_empty() {
            return Err(VerifyError::NoPath);
        }
        let usage = well_formed(self.0.key_usage())?.map(|usage| usage.value);
        if self.is_ca()? || usage.is_some_and(|usage| usage.key_cert_sign() || usage.crl_sign()) {
            return Err(VerifyError::LeafIsAuthority);
        }
        if !usage.is_some_and(|usage| usage.digital_signature()) {
            return Err(VerifyError::NoDigitalSignature);
        }
        if !self.serves_both_roles() {
            return Err(VerifyError::ExtendedKeyUsage);
        }
        Ok(id)
    }

    pub(crate) fn may_be_intermediate(&self) -> bool {
        matches!(self.0.key_usage(), Ok(Some(usage)) if usage.value.key_cert_sign())
            && self.serves_both_roles()
    }

    /// The operator chose the roots, so one may be silent on its use, as `openssl req -x509` leaves it.
    pub(crate) fn may_be_root(&self) -> bool {
        (self.0.version() == X509Version::V1 || self.is_ca() == Ok(true))
            && self.0.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()))
    }

    pub(crate) fn valid_from(&self) -> SystemTime {
        moment(self.0.validity().not_before)
    }

    pub(crate) fn expires_at(&self) -> SystemTime {
        moment(self.0.validity().not_after)
    }

    pub(crate) fn public_key(&self) -> &x509_parser::x509::SubjectPublicKeyInfo<'a> {
        &self.0.tbs_certificate.subject_pki
    }

    pub(crate) fn signed_part(&self) -> &[u8] {
        self.0.tbs_certificate.as_ref()
    }

    /// The permitted and the excluded URI names, if there are any.
    pub(crate) fn uri_constraints(&self) -> Option<(Vec<&str>, Vec<&str>)> {
        fn uris<'a>(subtrees: &Option<Vec<GeneralSubtree<'a>>>) -> Vec<&'a str> {
            let names = subtrees.iter().flatten().map(|subtree| &subtree.base);
            names
                .filter_map(|name| if let GeneralName::URI(uri) = name { Some(*uri) } else { None })
                .collect()
        }
        let constraints = self.0.name_constraints().ok()??.value;
        Some((uris(&constraints.permitted_subtrees), uris(&constraints.excluded_subtrees)))
            .filter(|(permitted, excluded)| !permitted.is_empty() || !excluded.is_empty())
    }

    fn only_uri(&self) -> Result<&str, VerifyError> {
        match self.uris()?[..] {
            [uri] => Ok(uri),
            ref uris => Err(VerifyError::UriCount(uris.len())),
        }
    }

    pub(crate) fn uris(&self) -> Result<Vec<&str>, VerifyError> {
        let mut uris = Vec::new();
        for name in
            well_formed(self.0.subject_alternative_name())?.iter().flat_map(|san| &san.value.general_names)
        {
            match name {
                GeneralName::URI(uri) => uris.push(*uri),
                // It could be a second URI that another verifier would read.
                GeneralName::Invalid(..) => return Err(VerifyError::Malformed),
                _ => {}
            }
        }
        Ok(uris)
    }

    fn is_ca(&self) -> Result<bool, VerifyError> {
        Ok(well_formed(self.0.basic_constraints())?.is_some_and(|constraints| constraints.value.ca))
    }

    fn serves_both_roles(&self) -> bool {
        let usage = self.0.extended_key_usage();
        usage.is_ok_and(|usage| usage.is_none_or(|usage| usage.value.server_auth && usage.value.client_auth))
    }
}

fn moment(time: ASN1Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(u64::try_from(time.timestamp()).unwrap_or(0))
}

fn well_formed<T>(extension: Result<T, X509Error>) -> Result<T, VerifyError> {
    extension.map_err(|_| VerifyError::Malformed)
}
