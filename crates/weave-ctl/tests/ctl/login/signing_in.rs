use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

use serde_json::json;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::{Company, Waiting, browse, issuer, section};
use crate::fixture::{PATIENCE, run, weave};

#[tokio::test]
async fn a_browser_signs_in_and_logout_revokes() {
    let company = Company::start().await;
    let status = ["login", "--status", "--json"];
    company.run("support", &status).await.exits(4);
    let shown = company.sign_in("support").await.stdout;
    assert!(shown.contains("user:corp/support (support@example.org)"), "{shown}");
    let who = company.run("support", &status).await.exits(0).json();
    assert_eq!(
        json!([who["gateway"], who["issuer"], who["subject"]]),
        json!([company.url, "corp", "support"])
    );

    let mut copy = company.kept("support");
    assert!(company.run("support", &["logout"]).await.exits(0).stdout.contains(&company.url));
    assert_eq!(company.kept("support"), json!(null));
    company.run("support", &["logout"]).await.exits(0).says("not signed in");
    let call = ["call", "worker", "who", "--gateway", &company.url];
    company.run("support", &call).await.exits(4).says(&format!("run `weave login {}`", company.url));

    copy["expires_in"] = 0.into();
    company.keep("support", &copy);
    company.run("support", &call).await.exits(4).says("has ended").says("run `weave login");
}

#[tokio::test]
async fn the_browser_is_given_the_address_that_is_printed() {
    let company = Company::start().await;
    let (browser, opened) = (company.dir.path().join("browser"), company.dir.path().join("opened"));
    // Written by another process, since a child of ours that held it open would keep it from running.
    let script = r#"printf '#!/bin/sh\necho "$1" > opened\n' > browser; chmod +x browser"#;
    let mut shell = tokio::process::Command::new("/bin/sh");
    assert!(shell.args(["-c", script]).current_dir(&company.dir).status().await.unwrap().success());
    let login = |flags: &[&str]| {
        let mut login = company.command("support", &["login", &company.url]);
        login.args(flags).env("BROWSER", &browser);
        login
    };

    let waiting = Waiting::start(&mut login(&["--no-browser"])).await;
    assert_eq!(waiting.parameter("code_challenge_method").as_deref(), Some("S256"));
    assert_eq!(waiting.parameter("prompt"), None);
    waiting.pick("support").await.exits(0);
    assert!(!opened.exists());

    let waiting = Waiting::start(&mut login(&["--fresh"])).await;
    assert_eq!(waiting.parameter("prompt").as_deref(), Some("login"));
    let opening = async {
        while fs::read_to_string(&opened).ok() != Some(format!("{}\n", waiting.page)) {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(PATIENCE, opening).await.unwrap();
    waiting.pick("support").await.exits(0);

    let waiting = Waiting::start(login(&[]).env("BROWSER", company.dir.path().join("missing"))).await;
    waiting.pick("support").await.exits(0).says("cannot start");
}

#[tokio::test]
async fn only_the_issuers_answer_ends_the_wait() {
    let company = Company::start().await;
    let waiting = company.begin_login("support", &[]).await;
    let callback = waiting.parameter("redirect_uri").unwrap();
    for query in ["", "?code=x", "?code=x&state=guess", "?error=access_denied&state="] {
        assert_eq!(browse(&format!("{callback}{query}")).await, 400);
    }
    waiting.open_with("cancel", "true").await.exits(3).says("access_denied");

    let waiting = company.begin_login("support", &[]).await;
    let [callback, state] = ["redirect_uri", "state"].map(|name| waiting.parameter(name).unwrap());
    browse(&format!("{callback}?code=x&state={state}&iss=https://other.invalid")).await;
    waiting.finish().await.exits(3).says("no code of this issuer");

    company.run("support", &["login", &company.url, "--timeout", "1"]).await.exits(4).says("within 1s");
    assert!(!company.token_file("support").exists());
}

#[tokio::test]
async fn a_device_code_signs_in() {
    let company = Company::start().await;
    let waiting = company.begin_login("support", &["--device"]).await;
    let code = waiting.parameter("user_code").unwrap();
    waiting.pick("support").await.exits(0).says(&format!("your code is {code}"));
    assert_eq!(
        company.run("support", &["call", "worker", "who"]).await.exits(0).stdout,
        "user:corp/support\n"
    );
    company.begin_login("finance-1", &["--device"]).await.open_with("cancel", "true").await.exits(3);
}

#[tokio::test]
async fn one_of_several_issuers_is_named_once() {
    let partner = issuer().await;
    let company = Company::with(|config| config["gateway"]["issuers"]["partner"] = section(&partner)).await;
    company.run("support", &["login", &company.url]).await.exits(2).says("one of: corp, partner");
    company.run("support", &["login", &company.url, "--issuer", "other"]).await.exits(2).says("no issuer");
    company.begin_login("support", &["--issuer", "partner"]).await.pick("support").await.exits(0);
    Waiting::start(&mut company.command("support", &["login"])).await.pick("finance-1").await.exits(0);
    let seen = company.run("support", &["call", "worker", "who"]).await.exits(0);
    assert_eq!(seen.stdout, "user:partner/finance-1\n");
}

#[tokio::test]
async fn a_token_that_the_gateway_refuses_is_not_kept() {
    let company =
        Company::with(|config| config["gateway"]["issuers"]["corp"]["audience"] = "other".into()).await;
    company.begin_login("support", &[]).await.pick("support").await.exits(4).says("401").says("its operator");
    assert!(!company.token_file("support").exists());
}

#[tokio::test]
async fn the_tokens_go_where_the_environment_says_and_are_closed_to_others() {
    let company = Company::start().await;
    let dir = TempDir::new().unwrap();
    for (variable, value, file) in
        [("WEAVE_TOKEN_FILE", "new/mine", "new/mine"), ("XDG_CONFIG_HOME", "xdg", "xdg/weave/tokens.json")]
    {
        let mut login = company.command("support", &["login", &company.url]);
        Waiting::start(login.env(variable, dir.path().join(value))).await.pick("support").await.exits(0);
        let file = dir.path().join(file);
        let modes = [&*file, file.parent().unwrap()]
            .map(|path| path.metadata().unwrap().permissions().mode() & 0o777);
        assert_eq!(modes, [0o600, 0o700]);
    }
    assert!(!company.home("support").exists());
    run(&mut weave(&["login", &company.url])).await.exits(2).says("WEAVE_TOKEN_FILE");
}

#[tokio::test]
async fn a_url_that_would_expose_a_token_is_refused() {
    for (url, problem) in [
        ("http://gateway.invalid", "https://"),
        ("gateway.invalid", "https://"),
        ("https://ada:secret@gateway.invalid", "no password"),
        ("https://gateway.invalid/_console/", "no path"),
        ("dev", "no `weave dev`"),
    ] {
        for command in [&["login", url][..], &["call", "worker", "who", "--gateway", url]] {
            assert!(!run(&mut weave(command)).await.exits(2).says(problem).stderr.contains("secret"));
        }
    }
    run(&mut weave(&["login"])).await.exits(2).says("no gateway");
    run(&mut weave(&["ping", "worker", "--gateway", "dev"])).await.exits(2).says("does not take --gateway");
}
