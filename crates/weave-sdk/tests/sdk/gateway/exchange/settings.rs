//! The keys of an exchange, and what `weave doctor` says of them.

use std::time::Duration;

use serde_json::json;
use weave::{Config, DiagnosisStatus};

use super::Firm;
use crate::fixture::Site;

#[test]
fn an_exchange_that_is_unsafe_or_could_not_work_is_refused() {
    let site = Site::new();
    let (key, client) = ("sealing_key_env: KEY,", "client_id: weave, client_secret_env: SECRET");
    for (key, exchange, words) in [
        ("", "exchange: {CLIENT, audiences: {calendar: {}}}", "`sealing_key_env` is required"),
        (key, "", "has no use"),
        (key, "exchange: {client_id: weave, audiences: {calendar: {}}}", "needs `client_secret_file`"),
        (key, "exchange: {client_secret_env: SECRET, audiences: {calendar: {}}}", "exchange.client_id"),
        (key, "exchange: {CLIENT}", "at least one"),
        (key, "exchange: {CLIENT, audiences: {'api://weave': {}}}", "the gateway's own"),
        (key, "exchange: {CLIENT, audiences: {calendar: {resource: 'api://weave'}}}", "the gateway's own"),
        (key, "exchange: {CLIENT, audiences: {calendar: {resource: calendar}}}", "absolute URI"),
        (key, "exchange: {CLIENT, audiences: {calendar: {scopes: ['read write']}}}", "apart"),
        (key, "exchange: {CLIENT, audiences: {'my calendar': {}}}", "no space"),
    ] {
        let issuer = format!("url: 'https://login.example.org', audience: 'api://weave', {exchange}");
        let section =
            format!("gateway: {{{key} issuers: {{corp: {{{}}}}}}}", issuer.replace("CLIENT", client));
        let error = site.refusal(&section).to_string();
        assert!(error.contains(words), "{section}: {error}");
    }
    for (keys, words) in
        [("person_token: a, api_key_env: KEY", "one credential"), ("person_token: ''", "1 to 256")]
    {
        let error =
            site.refusal(&format!("peers: {{a: {{external: {{url: 'https://example.org', {keys}}}}}}}"));
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[tokio::test]
async fn the_doctor_tries_the_client_and_the_key() {
    let firm = Firm::new().await;
    let mut settings = firm.settings.clone();
    settings["gateway"]["issuers"]["corp"]["exchange"]["audiences"] =
        json!({"https://calendar.example.org/v1": {}});
    let status_of = async |check: &str| {
        let findings = Config::from_value(settings.clone()).unwrap().diagnose(Duration::from_secs(30)).await;
        findings.into_iter().find(|finding| finding.check == check).unwrap().status
    };
    assert_eq!(status_of("exchange corp").await, DiagnosisStatus::Ok);
    firm.office.site.write("client-secret", "not the secret");
    assert_eq!(status_of("exchange corp").await, DiagnosisStatus::Failed);
    assert_ne!(status_of("config").await, DiagnosisStatus::Failed);
    firm.office.site.write("key", "short");
    assert_eq!(status_of("config").await, DiagnosisStatus::Failed);
}
