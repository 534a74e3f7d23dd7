use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use futures::FutureExt;
use tokio::sync::watch;
use weave_dev::ManualProvider;
use weave_identity::{Bundles, Credentials, Identity, IdentityError, IdentityProvider, JwtSvid, VerifiedJwt};

use crate::{HOUR, ca, partner, planner, until, worker};

/// Sends no update, and gives the same answer about every token.
struct Fixed(Credentials, VerifiedJwt);

#[async_trait]
impl IdentityProvider for Fixed {
    fn credentials(&self) -> watch::Receiver<Credentials> {
        watch::channel(self.0.clone()).1
    }

    async fn fetch_jwt(&self, _: &str) -> Result<JwtSvid, IdentityError> {
        Ok(JwtSvid::new(self.1.id().clone(), "token", self.1.expires_at()))
    }

    async fn validate_jwt(&self, _: &str, _: &str) -> Result<VerifiedJwt, IdentityError> {
        Ok(self.1.clone())
    }
}

fn fixed(lifetime: Duration, subject: weave_id::SpiffeId, token_expiry: SystemTime) -> Identity {
    let credentials = ca("example.org").credentials(&planner(), lifetime).unwrap();
    let jwt = VerifiedJwt::new(subject, vec!["hub".to_owned()], token_expiry);
    Identity::new(planner(), Arc::new(Fixed(credentials, jwt))).unwrap()
}

#[test]
fn an_identity_needs_a_valid_svid_for_its_own_id_at_start_and_later() {
    let ca = ca("example.org");
    let (identity, provider) = ca.identity(&planner()).unwrap();
    for (credentials, error) in [
        (
            ca.credentials(&worker(), HOUR).unwrap(),
            IdentityError::WrongId { expected: planner(), found: worker() },
        ),
        (ca.credentials(&planner(), Duration::ZERO).unwrap(), IdentityError::Expired(planner())),
        (Credentials::withdrawn("gone", ca.bundles()), IdentityError::Withdrawn("gone".to_owned())),
    ] {
        assert_eq!(
            Identity::new(planner(), Arc::new(ManualProvider::new(credentials.clone()))).unwrap_err(),
            error
        );
        provider.set(credentials);
        assert_eq!(identity.svid().unwrap_err(), error);
    }
}

#[test]
fn verification_follows_the_current_bundles() {
    let (identity, provider) = ca("example.org").identity(&planner()).unwrap();
    let svid = identity.svid().unwrap();
    let peer = identity.verify(svid.chain()).unwrap();
    provider.set(Credentials::new(svid, Bundles::default()));
    assert!(identity.verify(peer.chain()).is_err());
}

#[tokio::test]
async fn changes_report_each_later_update_once_even_after_a_cancelled_wait() {
    let ca = ca("example.org");
    let (identity, provider) = ca.identity(&planner()).unwrap();
    provider.set(ca.credentials(&planner(), HOUR).unwrap());
    let mut changes = identity.changes();
    assert!(changes.changed().now_or_never().is_none());

    provider.set(ca.credentials(&planner(), HOUR).unwrap());
    assert!(changes.changed().now_or_never().is_some());
    assert!(changes.changed().now_or_never().is_none());
}

#[tokio::test]
async fn after_a_provider_stops_its_svid_stands_until_expiry_and_then_nothing_changes() {
    let identity = fixed(Duration::from_secs(2), planner(), SystemTime::now());
    let mut changes = identity.changes();
    assert!(changes.changed().now_or_never().is_none());

    until(&identity, || identity.svid().is_err()).await;
    assert_eq!(identity.svid().unwrap_err(), IdentityError::Expired(planner()));
    changes.changed().await;
    assert!(tokio::time::timeout(Duration::from_millis(50), changes.changed()).await.is_err());
}

#[tokio::test]
async fn a_lenient_provider_cannot_widen_which_tokens_are_accepted() {
    let later = SystemTime::now() + HOUR;
    assert_eq!(fixed(HOUR, worker(), later).validate_jwt("token", "hub").await.unwrap().id(), &worker());
    for (identity, token, audience, problem) in [
        (fixed(HOUR, partner(), later), "token", "hub", "not allowed"),
        (fixed(HOUR, worker(), later), "token", "other", "another audience"),
        (fixed(HOUR, worker(), SystemTime::now()), "token", "hub", "expired"),
        (fixed(HOUR, worker(), later), &"a".repeat(20_000), "hub", "longer than"),
    ] {
        let error = identity.validate_jwt(token, audience).await.unwrap_err();
        assert!(error.to_string().contains(problem), "{error}");
    }
    assert!(matches!(
        fixed(HOUR, worker(), later).fetch_jwt("hub").await,
        Err(IdentityError::WrongId { .. })
    ));
}

#[tokio::test]
async fn a_provider_without_jwt_svids_says_so() {
    let (identity, _) = ca("example.org").identity(&planner()).unwrap();
    assert!(matches!(identity.fetch_jwt("hub").await, Err(IdentityError::Unsupported(_))));
    assert!(matches!(identity.validate_jwt("token", "hub").await, Err(IdentityError::Unsupported(_))));
}
