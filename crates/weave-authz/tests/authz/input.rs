use std::sync::Arc;

use serde_json::{Map, Value, json};
use weave_authz::{AgentInfo, AuditLevel, Direction, Mode, PolicyInput};

use crate::fixtures::{agent, call};

#[test]
fn a_bare_input_has_every_key() {
    let input = call();
    let now = jiff::Timestamp::try_from(input.timestamp()).unwrap();
    let (planner, worker) = (agent("planner"), agent("worker"));
    assert_eq!(
        json!(input),
        json!({
            "version": 1, "direction": "inbound", "timestamp": now, "validation_mode": "strict",
            "operation": "SendMessage", "action": "SendMessage",
            "caller_spiffe_id": planner, "caller_trust_domain": "example.org",
            "resource_spiffe_id": worker, "callee_spiffe_id": worker, "resource_trust_domain": "example.org",
            "source_agent": {"name": planner, "description": "", "url": "", "capabilities": []},
            "target_agent": {"name": worker, "description": "", "url": "", "capabilities": []},
            "chain": [], "chain_attested_by": null, "user": null, "capabilities": [], "trust": null,
            "communication": {"timestamp": now, "message_preview": null, "message_length": 0},
            "arguments": null, "resource": "", "context": {},
        })
    );
}

#[test]
fn each_builder_fills_its_keys() {
    let callee = "spiffe://partner.example/agent/x".parse().unwrap();
    let target =
        AgentInfo::new("x").with_description("d").with_url("u").with_capabilities(vec!["add".into()]);
    let input = PolicyInput::new(Direction::Outbound, agent("planner"), callee, "GetTask")
        .with_action("add")
        .with_agents(AgentInfo::new("planner"), target)
        .with_arguments(Arc::new(json!({"a": 1})))
        .with_standing(vec!["delegate".into()], Some(60))
        .with_chain(vec![agent("origin")], Some(agent("witness")))
        .with_resource("llm://x".into())
        .with_context(Map::from_iter([("role".into(), json!("executor"))]));
    let expected = json!({
        "direction": "outbound", "operation": "GetTask", "action": "add",
        "caller_trust_domain": "example.org", "resource_trust_domain": "partner.example",
        "source_agent": {"name": "planner", "description": "", "url": "", "capabilities": []},
        "target_agent": {"name": "x", "description": "d", "url": "u", "capabilities": ["add"]},
        "arguments": {"a": 1}, "capabilities": ["delegate"], "trust": 60,
        "chain": [agent("origin")], "chain_attested_by": agent("witness"), "user": null,
        "resource": "llm://x", "context": {"role": "executor"},
    });
    let document = json!(input);
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&document[key], value, "{key}");
    }
}

#[test]
fn the_preview_and_the_length_count_characters() {
    let document = json!(call().with_message(&"é".repeat(150)));
    assert_eq!(document["communication"]["message_preview"], "é".repeat(100));
    assert_eq!(document["communication"]["message_length"], 150);
    assert_eq!(json!(call().with_message(""))["communication"]["message_preview"], Value::Null);
}

#[test]
fn debug_hides_the_payload() {
    let shown = format!("{:?}", call().with_message("secret").with_arguments(Arc::new(json!("secret"))));
    assert!(shown.contains("planner") && !shown.contains("secret"), "{shown}");
}

#[test]
fn settings_ignore_case_and_space_but_not_typos() {
    assert_eq!(" Permissive\n".parse(), Ok(Mode::Permissive));
    assert_eq!(serde_json::from_value::<AuditLevel>(json!("WARNING")).unwrap(), AuditLevel::Warning);
    assert_eq!((Mode::default(), AuditLevel::default()), (Mode::Strict, AuditLevel::Info));
    let error = "disable".parse::<Mode>().unwrap_err().to_string();
    assert!(error.contains("strict, permissive, disabled"), "{error}");
}
