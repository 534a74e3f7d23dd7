//! An operator finds runs, follows the picture's lines and opens links in tabs.

use weave::{User, hub::StandingChange};

use super::*;
use crate::harness::id;

const ROWS: &str = "tbody tr";

/// Presses Search, and gives the text of the rows.
async fn search(browser: &mut Browser, words: &str) -> String {
    browser.fill("[name=search]", words).await;
    browser.click("button:text-is('Search')").await;
    browser.read(".loaded .panel").await
}

#[tokio::test]
#[ignore = "needs Chromium; run by cargo xtask interop"]
async fn a_run_is_found_by_its_person_task_state_and_time() {
    let mut fleet = Fleet::open().await;
    fleet.add("worker", json!({"people": {"gateways": [id("client")]}})).await;
    let client = fleet.client().await;
    let person = User::new("corp", "17").unwrap().with_name(Some(format!("Support {MARKUP}")));
    client.for_user(person).call::<_, String>("worker", "echo", "hi").await.unwrap();
    client.call::<_, Value>("worker", "deploy", &json!({"environment": "test"})).await.unwrap_err();

    let browser = &mut fleet.browser;
    browser.click("nav >> text=Runs").await;
    browser.read("tr:has-text('deploy'):has-text('Awaits approval')").await;
    assert_eq!(browser.read("tr:has-text('echo') .person").await, format!("Support {MARKUP}"));
    assert_eq!(browser.count("main :is(img, script, b)").await, 0);
    browser.click("a.run:text-is('deploy')").await;
    browser.click(".tree summary").await;
    let task = browser.read(".tree a.run").await;

    browser.click("nav >> text=Runs").await;
    for (words, found, other) in [("SUPPORT", "echo", "deploy"), (&task.to_uppercase(), "deploy", "echo")] {
        let rows = search(browser, words).await;
        assert!(rows.contains(found) && !rows.contains(other), "{words}: {rows}");
    }
    browser.choose("[name=state]", "Completed").await;
    assert!(search(browser, "Worker").await.contains("echo"));
    assert_eq!(browser.count(ROWS).await, 1);
    browser.fill("[name=until]", "2020-01-01T00:00").await;
    assert!(search(browser, "worker").await.contains("No run fits"));
    browser.click("text=Show all runs").await;
    browser.click("tr .person").await;
    browser.read("[name=search][value='user:corp/17']").await;
    assert!(!browser.read("tbody").await.contains("deploy"));
    assert_eq!(browser.close().await, json!([]));
}

#[tokio::test]
#[ignore = "needs Chromium; run by cargo xtask interop"]
async fn a_line_shows_both_counts_and_opens_its_own_calls_in_a_new_tab() {
    let mut fleet = Fleet::open().await;
    fleet.add("worker", json!({})).await;
    fleet.add("planner", json!({})).await;
    let client = fleet.client().await;
    client.call::<_, Value>("worker", "whoami", &json!({})).await.unwrap_err();
    fleet.relay("planner", "echo", json!("hello")).await.await.unwrap();
    fleet.relay("planner", "whoami", json!({})).await.await.unwrap_err();
    client.call::<_, Value>("worker", "add", &json!({"a": 1, "b": 2})).await.unwrap();

    let browser = &mut fleet.browser;
    browser.click("nav >> text=Overview").await;
    browser.read(".count[aria-label^='client to worker']").await;
    let line = ".count[aria-label^='planner to worker: 2 calls, 0 failed, 1 denied']";
    assert_eq!(browser.read(&format!("{line}.denied text")).await, "1 denied");
    assert_eq!(browser.read(&format!("{line}:not(.denied) text")).await, "2");
    browser.click_into_a_tab(&format!("{line}:not(.denied)")).await;
    browser.read("text=Only planner to worker").await;
    browser.read(&format!("{ROWS} >> nth=1")).await;
    assert!(!browser.read("tbody").await.contains("add"));

    // That tab can hand on what it was given, and an address alone gives nothing.
    browser.click_into_a_tab("a.run").await;
    browser.read("h1:text-is('Run of relay')").await;
    let address = browser.address().await;
    assert!(address.contains("/#/run?id="), "{address}");
    browser.open_a_tab(&address.replace("#/", "#tab=guessed/")).await;
    browser.read("text=This tab has no valid token").await;
    assert_eq!(browser.close().await, json!([]));
}

#[tokio::test]
#[ignore = "needs Chromium; run by cargo xtask interop"]
async fn long_names_push_nothing_off_a_card() {
    let (mut fleet, name) = (Fleet::open().await, "reconciliation".repeat(4));
    fleet.add(&name, json!({"people": {"gateways": [id("client")]}})).await;
    let person = User::new("corp", "x".repeat(200)).unwrap();
    let client = fleet.client().await.for_user(person);
    client.call::<_, String>(name.as_str(), "echo", "hi").await.unwrap();
    let suspension = StandingChange::of(id(&name)).suspend("y".repeat(200));
    fleet.operator().await.set_standing(&suspension).await.unwrap();

    let browser = &mut fleet.browser;
    for width in [1280, 390] {
        browser.resize(width).await;
        for (link, shown) in [
            ("nav >> text=Overview", ".rows .person"),
            ("nav >> text=Agents", ".card >> text=Suspended"),
            (".card a", ".suspend q"),
            ("a.button:text-is('Runs')", "tr .person"),
            ("a.run", ".tree"),
        ] {
            browser.click(link).await;
            browser.read(shown).await;
            assert_eq!(browser.overflowing(BOXES).await, json!([]), "{link} at {width}");
        }
    }
    assert_eq!(browser.close().await, json!([]));
}
