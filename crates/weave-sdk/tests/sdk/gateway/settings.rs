//! The `gateway` section.

use std::time::Duration;

use reqwest::Certificate;
use serde_json::json;
use weave::{DiagnosisStatus, client::plain_http, gateway::GatewayAgent};

use super::Office;
use crate::fixture::Site;

#[test]
fn a_section_that_is_unsafe_or_could_not_work_is_refused() {
    let site = Site::new();
    let corp = "url: 'https://login.example.org', audience: weave";
    let of_issuer = [
        ("url: 'http://login.example.org', audience: weave", "url", "https://"),
        (
            "url: 'https://login.example.org/.well-known/openid-configuration', audience: a",
            "url",
            "end before",
        ),
        ("url: 'https://login.example.org'", "audience", "required"),
        ("url: 'https://login.example.org', audience: ''", "audience", "empty"),
        ("CORP, algorithms: [HS256]", "algorithms", "public key"),
        ("CORP, algorithms: [none]", "algorithms", "public key"),
        ("CORP, algorithms: []", "algorithms", "public key"),
        ("CORP, client_secret_env: SECRET", "client_id", "required"),
        ("CORP, parameters: {redirect_uri: elsewhere}", "parameters", "sets itself"),
        ("CORP, group_claim: roles", "group_claim", "groups_claim"),
    ];
    let of_issuer = of_issuer.map(|(keys, key, text)| {
        (format!("issuers: {{corp: {{{keys}}}}}"), format!("issuers.corp.{key}"), text)
    });
    let others = [
        ("", "issuers", "at least one"),
        ("issuers: {'my corp': {CORP}}", "issuers", "issuer"),
        (
            "issuers: {a: {CORP}, b: {url: 'https://login.example.org/', audience: b}}",
            "issuers.b.url",
            "count as two",
        ),
        ("ISSUERS, listen: '0.0.0.0:8444'", "listen", "tls_ends_before"),
        ("ISSUERS, listen: '127.0.0.1:8443'", "listen", "server.port"),
        ("ISSUERS, listen: 'everywhere'", "listen", "IP address"),
        ("ISSUERS, tls_ends_before: true", "public_url", "required"),
        ("ISSUERS, tls_ends_before: true, public_url: 'http://agents.example.org'", "public_url", "https://"),
        ("ISSUERS, public_url: 'https://example.org/agents'", "public_url", "end after"),
        ("ISSUERS, certificate_path: tls.crt", "private_key_path", "required"),
        ("ISSUERS, console: {operators: ['group:crop/ops']}", "console.operators", "listed issuer"),
    ];
    for (keys, key, text) in
        of_issuer.into_iter().chain(others.map(|(keys, key, text)| (keys.into(), key.into(), text)))
    {
        let keys = keys.replace("ISSUERS", "issuers: {corp: {CORP}}").replace("CORP", corp);
        let error = site.refusal(&format!("gateway: {{{keys}}}")).to_string();
        assert!(error.contains(&format!("gateway.{key}")) && error.contains(text), "{keys}: {error}");
    }
}

#[tokio::test]
async fn a_diagnosis_tries_each_issuer() {
    let (site, issuer) = (Site::new(), weave_dev::DevIssuer::start([]).await.unwrap());
    let mut settings = site.settings("gateway");
    settings["gateway"] = json!({"issuers": {"corp": {"url": issuer.url(), "audience": "weave"}}});
    let config = weave::Config::from_value(settings).unwrap();
    for (is_away, status) in [(false, DiagnosisStatus::Ok), (true, DiagnosisStatus::Failed)] {
        issuer.set_away(is_away);
        let findings = config.diagnose(Duration::from_secs(30)).await;
        assert_eq!(findings.iter().find(|it| it.check == "issuer corp").unwrap().status, status);
    }
}

/// Writes a new certificate for loopback, and gives it.
fn renew(site: &Site) -> Certificate {
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    site.write("web.key", pair.signing_key.serialize_pem());
    site.write("web.crt", format!("\u{feff}{}", pair.cert.pem().replace('\n', "\r\n")));
    Certificate::from_der(pair.cert.der()).unwrap()
}

#[tokio::test]
async fn a_gateway_serves_tls_under_its_public_url_and_takes_up_a_renewed_certificate() {
    let first = std::sync::OnceLock::new();
    let office = Office::with(|site, name, settings| {
        if name == "gateway" {
            first.get_or_init(|| renew(site));
            let gateway = &mut settings["gateway"];
            gateway["certificate_path"] = json!(site.path("web.crt"));
            gateway["private_key_path"] = json!(site.path("web.key"));
            gateway["public_url"] = "https://Agents.Example.org:443/".into();
        }
    })
    .await;
    let url = format!("https://{}/front/.well-known/agent-card.json", office.gateway.gateway_addr().unwrap());
    let card = async |trusted: &Certificate| {
        let client = plain_http::client(false).tls_certs_only([trusted.clone()]).build().unwrap();
        client.get(&url).send().await?.text().await
    };
    assert!(card(first.get().unwrap()).await.unwrap().contains(r#""https://agents.example.org/front/""#));
    assert!(office.http.get(url.replace("https", "http")).send().await.is_err());

    let second = renew(&office.site);
    let renewed = async {
        while card(&second).await.is_err() {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), renewed).await.unwrap();
}
