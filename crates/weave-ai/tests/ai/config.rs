//! The `ai` section.

use serde_json::json;
use weave::Config;

use crate::rig::config;

#[test]
fn a_mistake_names_its_key() {
    let provider = |url| json!({"providers": {"local": {"base_url": url}}});
    for (section, expected) in [
        (json!({"model": "gpt-4o"}), "`ai.model`: a model is named provider/model"),
        (
            json!({"model": "opnai/a", "base_url": "http://127.0.0.1:1"}),
            "`ai.model`: there is no provider `opnai`",
        ),
        (json!({"model": "gemini/../files"}), "`ai.model`"),
        (json!({"modle": "openai/a"}), "the nearest valid one is `ai.model`"),
        (json!({"base_url": "http://127.0.0.1:1"}), "`ai.base_url`: has no effect without `model`"),
        (json!({"model": "openai/a", "base_url": null}), "`ai.base_url`: expected text"),
        (json!({"tools": {"agents": []}}), "`ai.tools.agents`: is empty"),
        (json!({"realtime": {"turn_detection": {"type": "semantic_vad", "threshold": 0.2}}}), "`threshold`"),
        (json!({"fallback_models": ["openai/a"]}), "`ai.fallback_models`"),
        (
            json!({"model": "openai/a", "api_key_env": "sk-pasted"}),
            "`ai.api_key_env`: must be the name of a variable",
        ),
        (
            json!({"model": "openai/a", "daily_budget_cents": 5}),
            "`ai.prices`: a limit on cost needs the price of openai/a",
        ),
        (json!({"prices": {"openai/a": {"input": 1}}}), "needs `input` and `output`"),
        (json!({"prices": {"openai/a": {"second": -1}}}), "0 or more"),
        (
            provider("http://models.test/v1"),
            "`ai.providers.local.base_url`: the base URL of `local` is plain http",
        ),
        (provider("https://me:secret@models.test/v1"), "no user, password"),
        (
            json!({"tools": {"approvals": [{"tool": "a", "approvers": "ada"}]}}),
            "`ai.tools.approvals.0.approvers`",
        ),
        (json!({"mcp_servers": {"files": {}}}), "`ai.mcp_servers.files`: needs either"),
        (json!({"mcp_servers": {"files": {"url": "http://tools.test/mcp"}}}), "is plain http"),
        (json!({"video": {"model": "MiniMax-H3"}}), "`ai.video.model`"),
        (json!({"realtime": {"model": "anthropic/a"}}), "`ai.realtime.model`"),
        (json!({"realtime": {"turn_detection": {"type": "server_vad", "threshold": 2}}}), "from 0 to 1"),
    ] {
        let error = Config::from_value(config("asker", json!({"ai": section}))).unwrap_err().to_string();
        assert!(
            error.contains(expected) && !error.contains("secret") && !error.contains("pasted"),
            "{section}: {error}"
        );
    }
}

#[test]
fn a_missing_key_is_a_warning_and_a_models_name_may_have_dots() {
    let prices = json!({"openai/gpt-4.1": {"input": 2, "output": 8}});
    let section = json!({"model": "openai/gpt-4.1", "api_key_file": "no-such-key", "max_cost_cents": 5, "prices": prices});
    let warnings = Config::from_value(config("asker", json!({"ai": section}))).unwrap().check().unwrap();
    assert!(warnings.iter().any(|warning| warning.contains("there is no key for `openai`")), "{warnings:?}");
}

#[test]
fn a_mark_for_approval_that_names_no_peer_or_server_is_a_warning() {
    let marks = ["note/burn", "notes/burn", "bank/*", "*/pay"]
        .map(|tool| json!({"tool": tool, "approvers": "spiffe://example.org/user/*"}));
    let ai = json!({"mcp_servers": {"notes": {"command": ["notes"]}}, "tools": {"approvals": marks}});
    let sections = json!({"ai": ai, "peers": {"bank": {"address": "127.0.0.1:1"}}});
    let mut warnings = Config::from_value(config("asker", sections)).unwrap().check().unwrap();
    warnings.retain(|warning| warning.contains("ai.tools.approvals"));
    assert!(matches!(&warnings[..], [only] if only.contains("\"note\"")), "{warnings:?}");
}
