use std::{env, sync::Arc, time::Duration};

use tonic::Status;
use weave_dev::WorkloadServer;
use weave_id::SpiffeId;
use weave_identity::{Identity, IdentityError, WorkloadApi};

use crate::{
    PATIENCE, ca, partner,
    pki::{Authority, as_issued, uri},
    planner,
    scripted_api::{ScriptedApi, message, proto::X509svidResponse},
    until, worker,
};

async fn connect(id: SpiffeId, endpoint: &str) -> Identity {
    let provider = WorkloadApi::builder(id.clone()).endpoint(endpoint).connect().await.unwrap();
    Identity::new(id, Arc::new(provider)).unwrap()
}

async fn startup_error(endpoint: &str, timeout: Duration) -> String {
    let builder = WorkloadApi::builder(planner()).endpoint(endpoint).startup_timeout(timeout);
    let error = tokio::time::timeout(PATIENCE, builder.connect()).await.unwrap().unwrap_err().to_string();
    assert!(error.contains(endpoint) && error.contains(planner().as_str()), "{error}");
    error
}

async fn rotation(identity: &Identity) {
    let before = identity.svid().unwrap();
    until(identity, || identity.svid().is_ok_and(|svid| svid.chain() != before.chain())).await;
}

#[tokio::test]
async fn rotation_withdrawal_and_restoration_reach_the_identity() {
    let dir = tempfile::tempdir().unwrap();
    let builder = WorkloadServer::builder(ca("example.org"), planner()).lifetime(Duration::from_secs(4));
    let server = builder.bind(dir.path().join("é 100% #1?.sock")).await.unwrap();
    let identity = connect(planner(), &server.endpoint()).await;
    rotation(&identity).await;

    server.withdraw();
    until(&identity, || identity.svid().err() == Some(IdentityError::Withdrawn("no identity issued".into())))
        .await;
    assert_eq!(identity.bundles().domains().count(), 0);
    assert!(matches!(identity.fetch_jwt("hub").await, Err(IdentityError::Withdrawn(_))));

    server.restore();
    until(&identity, || identity.svid().is_ok()).await;
    identity.verify(identity.svid().unwrap().chain()).unwrap();
}

#[tokio::test]
async fn a_server_that_starts_late_or_restarts_is_waited_for() {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("api.sock");
    let builder = WorkloadServer::builder(ca("example.org"), planner());
    let endpoint = format!("unix://{}", socket.display());
    let (identity, server) = tokio::join!(connect(planner(), &endpoint), async {
        tokio::task::yield_now().await;
        builder.clone().bind(&socket).await.unwrap()
    });

    drop(server);
    assert!(matches!(identity.fetch_jwt("hub").await, Err(IdentityError::Provider(_))));
    let _server = builder.bind(&socket).await.unwrap();
    rotation(&identity).await;
}

#[tokio::test]
async fn rotation_goes_on_after_a_clean_end_of_stream_and_an_outage_withdraws_nothing() {
    let (api, root) = (ScriptedApi::start(), Authority::root(as_issued));
    drop(api.next_stream(Ok(message(&root, &[planner()], None))));
    let identity = connect(planner(), &api.endpoint).await;
    let first = identity.svid().unwrap();

    api.next_stream(Err(Status::unavailable("overloaded")));
    api.next_stream(Ok(message(&root, &[planner()], None)));
    until(&identity, || identity.svid().unwrap().chain() != first.chain()).await;
}

#[tokio::test]
async fn the_configured_id_is_chosen_among_several_and_its_absence_withdraws_it() {
    let (api, root) = (ScriptedApi::start(), Authority::root(as_issued));
    let stream = api.next_stream(Ok(message(&root, &[worker(), planner()], None)));
    let identity = connect(planner(), &api.endpoint).await;
    assert_eq!(identity.svid().unwrap().id(), &planner());

    stream.send(Ok(message(&root, &[worker()], None)));
    until(&identity, || matches!(identity.svid(), Err(IdentityError::Withdrawn(_)))).await;
}

/// Makes the first SVID expire in this many seconds.
fn expiring(root: &Authority, seconds: i64, mut message: X509svidResponse) -> X509svidResponse {
    let leaf = root.leaf(|params| {
        params.subject_alt_names = vec![uri(planner().as_str())];
        params.not_after = time::OffsetDateTime::now_utc() + time::Duration::seconds(seconds);
    });
    let svid = &mut message.svids[0];
    (svid.x509_svid, svid.x509_svid_key) = (leaf.chain[0].to_vec(), leaf.key.serialize_der());
    message
}

#[tokio::test]
async fn an_expired_svid_does_not_hide_a_good_one_with_the_same_id() {
    let (api, root) = (ScriptedApi::start(), Authority::root(as_issued));
    let message = expiring(&root, -1, message(&root, &[planner(), planner()], None));
    let good = message.svids[1].x509_svid.clone();
    let _stream = api.next_stream(Ok(message));
    assert_eq!(*connect(planner(), &api.endpoint).await.svid().unwrap().chain()[0], good);
}

#[tokio::test]
async fn a_stream_that_stays_silent_as_the_svid_runs_out_is_opened_again() {
    let (api, root) = (ScriptedApi::start(), Authority::root(as_issued));
    let _silent = api.next_stream(Ok(expiring(&root, 5, message(&root, &[planner()], None))));
    let _next = api.next_stream(Ok(message(&root, &[planner()], None)));
    rotation(&connect(planner(), &api.endpoint).await).await;
}

#[tokio::test]
async fn a_federated_bundle_lasts_until_a_message_leaves_it_out() {
    let (api, root, partner_ca) = (ScriptedApi::start(), Authority::root(as_issued), ca("partner.example"));
    let domain = partner_ca.trust_domain();
    let stream = api.next_stream(Ok(message(
        &root,
        &[planner()],
        partner_ca.bundles().roots(domain).first().cloned(),
    )));
    let identity = connect(planner(), &api.endpoint).await.allow_trust_domains([domain.clone()]);
    let buyer = partner_ca.issue(&partner(), crate::HOUR).unwrap();
    assert_eq!(identity.verify(buyer.chain()).unwrap().id(), &partner());

    stream.send(Ok(message(&root, &[planner()], None)));
    until(&identity, || identity.verify(buyer.chain()).is_err()).await;
}

#[tokio::test]
async fn a_message_without_a_mandatory_field_is_discarded_and_the_stream_goes_on() {
    let (api, root) = (ScriptedApi::start(), Authority::root(as_issued));
    let mut broken = message(&root, &[planner()], None);
    broken.svids[0].bundle.clear();
    let good = message(&root, &[planner()], None);
    let leaf = good.svids[0].x509_svid.clone();
    api.next_stream(Ok(broken)).send(Ok(good));
    assert_eq!(*connect(planner(), &api.endpoint).await.svid().unwrap().chain()[0], leaf);
}

#[tokio::test]
async fn a_start_up_error_names_the_socket_and_the_last_answer() {
    let (dir, root) = (tempfile::tempdir().unwrap(), Authority::root(as_issued));
    let missing = format!("unix://{}/missing.sock", dir.path().display());
    let denying =
        WorkloadServer::builder(ca("example.org"), planner()).bind(dir.path().join("a.sock")).await.unwrap();
    denying.withdraw();
    let (starting, mismatched) = (ScriptedApi::start(), ScriptedApi::start());
    let _stream = mismatched.next_stream(Ok(message(&root, &[worker()], None)));

    let cases = [
        (missing, "No such file"),
        (denying.endpoint(), "no identity issued"),
        (starting.endpoint.clone(), "still starting"),
        (mismatched.endpoint.clone(), "only for other IDs: spiffe://example.org/agent/worker"),
    ];
    futures::future::join_all(cases.map(async |(endpoint, answer)| {
        let error = startup_error(&endpoint, Duration::from_secs(3)).await;
        assert!(error.contains(answer), "{error}");
    }))
    .await;
}

#[tokio::test]
async fn an_answer_that_must_not_be_retried_fails_start_up_at_once() {
    for status in [Status::invalid_argument("not like that"), Status::unimplemented("not like that")] {
        let api = ScriptedApi::start();
        api.next_stream(Err(status));
        assert!(startup_error(&api.endpoint, crate::HOUR).await.contains("not like that"));
    }
}

#[tokio::test]
async fn the_subscription_ends_with_the_last_identity() {
    let api = ScriptedApi::start();
    let stream = api.next_stream(Ok(message(&Authority::root(as_issued), &[planner()], None)));
    drop(connect(planner(), &api.endpoint).await);
    tokio::time::timeout(PATIENCE, stream.closed()).await.unwrap();
}

#[tokio::test]
async fn a_jwt_svid_is_accepted_only_for_its_audience_and_from_an_allowed_domain() {
    let (dir, partner_ca) = (tempfile::tempdir().unwrap(), ca("partner.example"));
    let ours = WorkloadServer::builder(ca("example.org"), planner()).federate(&partner_ca);
    let ours = ours.bind(dir.path().join("ours.sock")).await.unwrap();
    let theirs =
        WorkloadServer::builder(partner_ca, partner()).bind(dir.path().join("theirs.sock")).await.unwrap();
    let identity = connect(planner(), &ours.endpoint()).await;
    let jwt = connect(partner(), &theirs.endpoint()).await.fetch_jwt("hub").await.unwrap();
    assert!(!format!("{jwt:?}").contains(jwt.token()));
    assert!(matches!(identity.validate_jwt(jwt.token(), "hub").await, Err(IdentityError::InvalidJwt(_))));

    let identity = identity.allow_trust_domains([partner().trust_domain().clone()]);
    let verified = identity.validate_jwt(jwt.token(), "hub").await.unwrap();
    assert_eq!((verified.id(), verified.expires_at()), (&partner(), jwt.expires_at()));
    for (token, audience) in
        [(jwt.token(), "other"), (&jwt.token()[..jwt.token().len() - 4], "hub"), ("", "hub")]
    {
        assert!(matches!(identity.validate_jwt(token, audience).await, Err(IdentityError::InvalidJwt(_))));
    }
}

#[test]
fn addresses_are_checked_offline() {
    for good in ["unix:///run/api.sock", "tcp://127.0.0.1:8081", "tcp://[::1]:8081"] {
        assert_eq!(WorkloadApi::check_endpoint(good), Ok(()));
    }
    for bad in
        ["", "/run/api.sock", "unix://run/api.sock", "unix:api.sock", "tcp://localhost:1", "tcp://127.0.0.1"]
    {
        assert!(
            matches!(WorkloadApi::check_endpoint(bad), Err(IdentityError::InvalidEndpoint { .. })),
            "{bad}"
        );
    }
}

#[tokio::test]
#[ignore = "needs a Workload API: set WEAVE_TEST_WORKLOAD_API and WEAVE_TEST_SPIFFE_ID"]
async fn an_outside_workload_api_gives_usable_x509_and_jwt_svids() {
    let id: SpiffeId = env::var("WEAVE_TEST_SPIFFE_ID").expect("WEAVE_TEST_SPIFFE_ID").parse().unwrap();
    let identity =
        connect(id.clone(), &env::var("WEAVE_TEST_WORKLOAD_API").expect("WEAVE_TEST_WORKLOAD_API")).await;
    assert_eq!(identity.verify(identity.svid().unwrap().chain()).unwrap().id(), &id);
    let jwt = identity.fetch_jwt("weave-test").await.unwrap();
    assert_eq!(identity.validate_jwt(jwt.token(), "weave-test").await.unwrap().id(), &id);
}

#[tokio::test]
async fn an_svid_that_begins_later_is_taken_only_then() {
    let root = Authority::root(as_issued);
    let begins = time::OffsetDateTime::now_utc().replace_nanosecond(0).unwrap() + Duration::from_secs(3);
    let next = root.leaf(|params| {
        (params.subject_alt_names, params.not_before) = (vec![uri(planner().as_str())], begins);
    });
    // It comes alone, or ahead of a valid one.
    let renewals = [vec![planner()], vec![planner(), planner()]].map(async |ids| {
        let api = ScriptedApi::start();
        let stream = api.next_stream(Ok(message(&root, &[planner()], None)));
        let identity = connect(planner(), &api.endpoint).await;
        let mut renewal = message(&root, &ids, None);
        let svid = &mut renewal.svids[0];
        (svid.x509_svid, svid.x509_svid_key) = (next.chain[0].to_vec(), next.key.serialize_der());
        stream.send(Ok(renewal));
        until(&identity, || identity.svid().unwrap().chain() == next.chain).await;
        identity.verify(&next.chain).unwrap();
    });
    futures::future::join_all(renewals).await;
}
