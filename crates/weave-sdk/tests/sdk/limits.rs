//! The `limits` section.

use serde_json::json;
use weave::{a2a::ErrorKind, prelude::*};

use crate::fixture::{Site, echo};

#[tokio::test]
async fn the_first_override_that_fits_decides_and_inherits_what_it_leaves_out() {
    let site = Site::new();
    let mut settings = site.settings("worker");
    let only = |name: &str| [format!("spiffe://example.org/agent/{name}")];
    settings["limits"] = json!({
        "requests_per_second": 0.001,
        "burst": 3,
        "overrides": [
            {"callers": only("batch-main"), "requests_per_second": "unlimited"},
            {"callers": only("batch-*"), "burst": 2},
            {"callers": only("narrow"), "max_concurrent": 1},
            {"callers": only("slow"), "requests_per_second": 0.002},
        ],
    });
    let worker = Agent::from_value(settings).unwrap().capability(echo()).start().await.unwrap();
    for (name, allowed) in
        [("anyone", 3), ("batch-main", 5), ("batch-1", 2), ("batch-2", 2), ("narrow", 3), ("slow", 1)]
    {
        let client = site.client(name, &worker).await.client("worker").unwrap();
        for number in 1..=5 {
            let refusal = client.send_message(Message::user("hi")).await.err().map(|error| error.kind());
            assert_eq!(refusal, (number > allowed).then_some(ErrorKind::RateLimited), "{name}'s {number}");
        }
    }
}

#[test]
fn limits_that_are_wrong_or_could_have_no_effect_are_refused() {
    let site = Site::new();
    let all = "callers: ['spiffe://example.org/agent/*']";
    let overrides = |entries: &str| format!("{{overrides: [{}]}}", entries.replace("ALL", all));
    for (section, key, text) in [
        ("{requests_per_second: 0}".into(), "requests_per_second", "or `unlimited`"),
        ("{requests_per_second: 10/s}".into(), "requests_per_second", "from 0.001 to 1000000"),
        ("{burst: 5}".into(), "burst", "no effect"),
        ("{max_concurrent: 0}".into(), "max_concurrent", "whole number"),
        (overrides("{callers: [], burst: 1}"), "overrides.0.callers", "at least one"),
        (overrides("{callers: [batch], max_concurrent: 1}"), "overrides.0.callers", "spiffe://"),
        (overrides("{ALL}"), "overrides.0", "must set"),
        (overrides("{ALL, requests_per_second: unlimited, burst: 1}"), "overrides.0.burst", "no effect"),
        (overrides("{ALL, max_concurrent: 1}, {ALL, max_concurrent: 2}"), "overrides.1.callers", "no effect"),
        (
            overrides(
                "{ALL, max_concurrent: 1}, {callers: ['spiffe://example.org/agent/a'], max_concurrent: 2}",
            ),
            "overrides.1.callers",
            "no effect after spiffe://example.org/agent/*",
        ),
    ] {
        let refusal = site.refusal(&format!("limits: {section}")).to_string();
        assert!(refusal.contains(&format!("limits.{key}")) && refusal.contains(text), "{refusal}");
    }
}
