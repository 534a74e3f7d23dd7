//! Bundles that a test can bend. The interop tests take those of `opa build`.

use std::{convert::Infallible, fs, sync::Arc, time::Duration};

use aws_lc_rs::{digest, hmac};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use flate2::{Compression, write::GzEncoder};
use http_body_util::Full;
use hyper::{
    Request, Response,
    body::{Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use weave_authz::{Authorizer, Bundle, Outcome, PolicyError, Rego, ServerAccess};

use crate::fixtures::{call, eventually};

const SECRET: &str = "a secret";
const POLICY: &str = "package weave.authz\n\nallow if data.switches.open\n";

type Files = Vec<(String, String)>;

fn files(revision: &str, is_open: bool) -> Files {
    let (manifest, data) = (json!({"revision": revision}).to_string(), json!({"open": is_open}).to_string());
    vec![
        (".manifest".into(), manifest),
        ("policy.rego".into(), POLICY.into()),
        ("switches/data.json".into(), data),
    ]
}

fn signed_with(mut files: Files, secret: &[u8], bend: impl FnOnce(&mut Value)) -> Files {
    let hash = |text: &str| hex::encode(digest::digest(&digest::SHA256, text.as_bytes()));
    let listed =
        files.iter().map(|(name, text)| json!({"name": name, "hash": hash(text), "algorithm": "SHA-256"}));
    let mut claims = json!({"files": Vec::from_iter(listed)});
    bend(&mut claims);
    let signed =
        [json!({"alg": "HS256"}), claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string())).join(".");
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), signed.as_bytes());
    let token = format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature));
    files.push((".signatures.json".into(), json!({"signatures": [token]}).to_string()));
    files
}

fn signed(files: Files) -> Files {
    signed_with(files, SECRET.as_bytes(), |_| {})
}

fn packed(files: &Files) -> Vec<u8> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        tar.append_data(&mut header, name, text.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

fn with_secret(bundle: Bundle) -> Bundle {
    bundle.secret(|| Ok(SECRET.to_owned()))
}

fn load(bundle: &Bundle) -> Result<Rego, PolicyError> {
    Rego::builder().bundle(bundle.clone()).load()
}

async fn state(rego: &Rego) -> (Outcome, String) {
    let verdict = rego.decide(&call()).await;
    (verdict.outcome(), verdict.revision().unwrap().to_owned())
}

#[tokio::test]
async fn a_bundle_that_is_not_sound_is_refused_with_its_cause_and_the_last_good_one_stays() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("bundle.tar.gz");
    let bundle = with_secret(Bundle::file(&path)).keep_in(folder.path().join("kept"));
    fs::write(&path, packed(&signed(files("5", false)))).unwrap();
    load(&bundle).unwrap();

    let newer = || files("6", true);
    let with = |mut files: Files, name: &str, text: &str| {
        files.push((name.into(), text.into()));
        files
    };
    let bent = |bend: fn(&mut Value)| signed_with(newer(), SECRET.as_bytes(), bend);
    let (mut altered, whole) = (signed(files("6", false)), packed(&signed(newer())));
    altered[2].1 = r#"{"open":true}"#.into();
    let cases = [
        (newer(), "is not signed"),
        (signed_with(newer(), b"another", |_| {}), "not by our key"),
        (altered, "switches/data.json was changed"),
        (with(signed(newer()), "more.rego", "package weave.authz"), "does not cover more.rego"),
        (with(signed(newer()), "./policy.rego", POLICY), "is there twice"),
        (
            signed(with(newer(), "deny.rego", "")).into_iter().filter(|it| it.0 != "deny.rego").collect(),
            "but is not in it",
        ),
        (bent(|claims| claims["files"][1]["algorithm"] = "MD5".into()), "use SHA-256"),
        (bent(|claims| claims["scope"] = "staging".into()), "scope \"staging\""),
        (signed(files("4", true)), "is older than \"5\""),
        (signed(files("5", true)), "is not newer"),
        (signed(files("3fa9c01", true)), "does not tell a newer bundle"),
        (signed(with(newer(), "policy.wasm", "")), "holds Wasm"),
        (signed(with(newer(), "patch.json", "{}")), "delta bundle"),
        (signed(with(newer(), "broken.rego", "package weave.authz\nallow if (")), "broken.rego:2"),
        (with(newer(), "large", &"0".repeat(65 << 20)), "over 64 MiB"),
    ];
    let raw = [(whole[..whole.len() - 4].to_vec(), "cannot be unpacked"), (POLICY.into(), "not a .tar.gz")];
    for (bytes, cause) in cases.map(|(files, cause)| (packed(&files), cause)).into_iter().chain(raw) {
        fs::write(&path, bytes).unwrap();
        let rego = load(&bundle).unwrap();
        assert_eq!(state(&rego).await, (Outcome::Undefined, "5".into()), "{cause}");
        assert!(rego.reload_problem().unwrap().contains(cause), "{cause}: {:?}", rego.reload_problem());
        assert_eq!(rego.health().await, Ok(()));
    }
    fs::write(&path, packed(&signed(with(newer(), "a_test.rego", "package weave.authz_test")))).unwrap();
    assert_eq!(state(&load(&bundle).unwrap()).await, (Outcome::Allow, "6".into()));

    fs::write(&path, packed(&signed_with(files("5", true), b"next", |_| {}))).unwrap();
    let refusal = load(&bundle.secret(|| Ok("next".to_owned()))).unwrap_err().to_string();
    assert!(refusal.contains("is older than"), "{refusal}");
}

#[test]
fn a_signature_needs_a_key_and_a_public_key_is_no_secret() {
    let folder = tempfile::tempdir().unwrap();
    let ([path, key_path], key) = (
        ["bundle.tar.gz", "key.pem"].map(|name| folder.path().join(name)),
        rcgen::KeyPair::generate().unwrap(),
    );
    let refusal = |bundle| load(&bundle).unwrap_err().to_string();
    for secret in [key.public_key_pem().as_bytes(), key.public_key_raw()] {
        fs::write(&path, packed(&signed_with(files("1", true), secret, |_| {}))).unwrap();
        fs::write(&key_path, format!("\u{feff}{}", key.public_key_pem().replace('\n', "\r\n  "))).unwrap();
        assert!(refusal(Bundle::file(&path).public_key(&key_path)).contains("not by our key"));
    }
    assert!(refusal(Bundle::file(&path)).contains("no key to verify it"));
    fs::write(&key_path, key.serialize_pem()).unwrap();
    assert!(refusal(Bundle::file(&path).public_key(&key_path)).contains("no private key"));
    assert!(Bundle::url("http://bundles.example/a.tar.gz", ServerAccess::default()).is_err());
}

#[derive(Default)]
struct Served {
    /// With none, the server fails.
    bundle: Option<(&'static str, Vec<u8>)>,
    statuses: Vec<u16>,
}

async fn serve(served: Arc<Mutex<Served>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/bundle.tar.gz?key=hidden", listener.local_addr().unwrap());
    let service = service_fn(move |request: Request<Incoming>| {
        let (mut served, header) =
            (served.lock(), |name| request.headers().get(name).map(|it| it.to_str().unwrap()));
        let (status, tag, body) = match served.bundle.clone() {
            _ if header("authorization") != Some("Bearer token") => (401, "", Vec::new()),
            None => (503, "", Vec::new()),
            Some((tag, _)) if header("if-none-match") == Some(tag) => (304, tag, Vec::new()),
            Some((tag, body)) => (200, tag, body),
        };
        served.statuses.push(status);
        let response =
            Response::builder().status(status).header("etag", tag).body(Full::new(Bytes::from(body)));
        std::future::ready(Ok::<_, Infallible>(response.unwrap()))
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
        }
    });
    url
}

// A load blocks, and needs the server to answer meanwhile.
#[tokio::test(flavor = "multi_thread")]
async fn a_server_is_polled_by_etag_and_its_outage_changes_nothing_even_across_a_restart() {
    let (served, folder) = (Arc::<Mutex<Served>>::default(), tempfile::tempdir().unwrap());
    let access = ServerAccess::default().bearer_token(|| Ok("token".into()));
    let bundle = Bundle::url(&serve(served.clone()).await, access).unwrap();
    let bundle = with_secret(bundle).poll_interval(Duration::ZERO).keep_in(folder.path());
    let refusal = load(&bundle).unwrap_err().to_string();
    assert!(refusal.contains("503") && !refusal.contains("hidden"), "{refusal}");

    served.lock().bundle = Some(("\"a\"", packed(&signed(files("1", false)))));
    let rego = load(&bundle).unwrap().watch();
    eventually("it has asked again", async || served.lock().statuses.len() > 3).await;
    assert_eq!(served.lock().statuses[..4], [503, 200, 304, 304]);

    let mut changes = rego.changes();
    served.lock().bundle = Some(("\"b\"", packed(&signed(files("2", true)))));
    tokio::time::timeout(crate::fixtures::PATIENCE, changes.changed()).await.unwrap();
    let bundle_served = served.lock().bundle.take();
    eventually("the outage shows", async || rego.reload_problem().is_some()).await;
    for rego in [&rego, &load(&bundle).unwrap()] {
        assert_eq!(state(rego).await, (Outcome::Allow, "2".into()));
    }
    served.lock().bundle = bundle_served;
    eventually("the outage is over", async || rego.reload_problem().is_none()).await;
}
