//! The official Python SDK checks the signature on the reference agent's card.

use serde_json::json;

use crate::harness::{Caller, Process};

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn the_sdk_verifies_our_card_unless_it_was_tampered_with() {
    check(None).await;
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn the_sdk_verifies_a_card_that_has_v0_3_members_too() {
    check(Some("v0_3_card")).await;
}

async fn check(switch: Option<&str>) {
    let mut caller = Caller::over_mtls(Process::python("a2a_client.py"), "JSONRPC", switch).await;
    let ours = caller.domain.certificate("reference");
    let card = caller.call("VerifyAgentCard", json!({"certificate": ours, "changes": {}})).await;
    assert_eq!(card["name"], "reference");

    let mut interfaces = card["supportedInterfaces"].clone();
    interfaces[0]["url"] = "https://elsewhere.invalid".into();
    let [anothers, ..] = caller.domain.pem_files("another");
    for (certificate, changes) in [
        (&ours, json!({"name": "impostor"})),
        (&ours, json!({"supportedInterfaces": interfaces})),
        // The SDK leaves empty values out of what it verifies, so these two are easily left unsigned.
        (&ours, json!({"securitySchemes": {}})),
        (&ours, json!({"securityRequirements": []})),
        (&anothers, json!({})),
    ] {
        let params = json!({"certificate": certificate, "changes": changes});
        let error = caller.attempt("VerifyAgentCard", params).await.expect_err(&changes.to_string());
        assert_eq!(error["type"], "InvalidSignaturesError", "{changes}: {error}");
    }
}
