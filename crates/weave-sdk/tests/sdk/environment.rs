use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use serde_json::{Value, json};
use weave::{
    authz::{AuditLog, Mode},
    prelude::*,
};

use crate::fixture::{MINIMAL, Site, id, inbound, own_case, this_test_again, with_environment};

#[test]
fn variables_override_the_file_and_digits_stay_text_where_text_is_wanted() {
    let variables = [
        ("WEAVE_AGENT__NAME", "other"),
        ("WEAVE_AGENT__DESCRIPTION", "007"),
        ("WEAVE_AGENT__SPIFFE_ID", "null"),
        ("WEAVE_SERVER__PORT", "9000"),
        ("WEAVE_SERVER__HOST", ""),
        ("WEAVE_TRANSPORT__DNS_TEMPLATE", "{name}.agents:8443"),
        ("WEAVE_AUTHORIZATION__AUDIT__ENABLED", "true"),
        ("WEAVE_PEERS__MY_PLANNER__CAPABILITIES", "[plan, review]"),
        ("WEAVE_CONFIG", "not a setting"),
    ];
    with_environment(&variables, || {
        let agent = "agent: {name: worker, trust_domain: example.org, spiffe_id: 'spiffe://example.org/w'}";
        let config =
            Site::new().load(&format!("{agent}\nserver: {{port: bad}}\npeers: {{my-planner: {{}}}}"));
        let config = config.unwrap();
        assert_eq!(config.spiffe_id(), &id("other"));
        let input = serde_json::to_value(inbound(&config, id("my-planner"))).unwrap();
        assert_eq!(input["target_agent"]["description"], "007");
        assert_eq!(input["source_agent"]["capabilities"], json!(["plan", "review"]));
    });
}

#[test]
fn an_error_names_the_variable_that_caused_it() {
    for (variable, value, reason) in [
        ("WEAVE_SERVER__PROT", "1", "`server.port`"),
        ("WEAVE_SEVER__PORT", "1", "`server`"),
        ("WEAVE_SERVER__PORT", "high", "a number"),
        ("WEAVE_IDENTITY__ALLOWED_TRUST_DOMAINS", "[a, [b]", "line"),
        ("WEAVE_IDENTITY__CA_CERT_PATH", "ca.pem", "no effect"),
        ("WEAVE_AUTHORIZATION__MODE", "disabled", "refused in production"),
        ("WEAVE_AUTHORIZATION__AUDIT__ENABLED", "false", "refused in production"),
        ("A2A_VALIDATION_MODE", "DISABLED", "refused in production"),
        ("A2A_VALIDATION_MODE", "lax", "strict, permissive, disabled"),
    ] {
        with_environment(&[(variable, value)], || {
            let message = Site::new().refusal("").to_string();
            assert!(
                message.contains(&format!("variable {variable}: ")) && message.contains(reason),
                "{message}"
            );
        });
    }
}

#[test]
fn a_mistake_in_the_file_is_not_blamed_on_a_variable_beside_it() {
    with_environment(&[("WEAVE_SERVER__PORT", "1")], || {
        assert!(Site::new().refusal("server: {hots: a}").to_string().contains("weave.yaml:2: `server.hots`"));
    });
}

#[test]
fn the_validation_mode_variable_has_the_last_word() {
    with_environment(&[("A2A_VALIDATION_MODE", "strict"), ("WEAVE_AUTHORIZATION__MODE", "disabled")], || {
        let config = Site::new().load(&format!("{MINIMAL}authorization: {{mode: permissive}}")).unwrap();
        assert_eq!(config.enforcer_with(AuditLog::off()).unwrap().mode(), Mode::Strict);
    });
}

#[test]
fn the_spiffe_socket_variable_counts_unless_an_endpoint_is_configured() {
    with_environment(&[("SPIFFE_ENDPOINT_SOCKET", "malformed")], || {
        let site = Site::new();
        assert!(site.refusal("").to_string().contains("SPIFFE_ENDPOINT_SOCKET"));
        let config = site.load(&format!("{MINIMAL}identity: {{spiffe_endpoint: 'unix:///nowhere'}}"));
        assert!(config.unwrap().check().is_ok());
    });
}

#[tokio::test]
async fn a_running_agent_logs_json_lines_to_standard_error_if_told_to() {
    if let Some(file) = own_case() {
        return Agent::from_file(file).unwrap().run().await.unwrap();
    }
    let site = Site::new();
    let file = site.write("weave.json", site.settings("worker").to_string());
    let mut command = this_test_again(file.to_str().unwrap());
    command.env("WEAVE_OBSERVABILITY__LOGGING__OUTPUT", "stderr");
    let mut process = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(process.stderr.take().unwrap()).lines();
    let (sender, first_line) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send({ lines }.next()));
    let first_line = first_line.recv_timeout(std::time::Duration::from_secs(60));
    process.kill().unwrap();
    process.wait().unwrap();

    let event: Value = serde_json::from_str(&first_line.unwrap().unwrap().unwrap()).unwrap();
    assert_eq!((&event["message"], &event["spiffe_id"]), (&json!("listening"), &json!(id("worker"))));
}
