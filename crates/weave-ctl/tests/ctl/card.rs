use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixture::{HOSTILE, PLANNER, Ran, WORKER, World, run, weave};

async fn show(content: impl AsRef<[u8]>, flags: &[&str]) -> Ran {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("card"), content).unwrap();
    run(weave(&["card", "show", "card"]).args(flags).current_dir(&dir)).await
}

fn old_card() -> Value {
    json!({"name": "Zoë", "url": "https://agent.example/a2a", "protocolVersion": "0.3.0", "skills": [{"id": "sum"}]})
}

#[tokio::test]
async fn an_old_card_in_a_file_needs_no_config_and_comes_out_in_the_current_form() {
    let saved = format!("\u{feff}{:#}\n", old_card()).replace('\n', "\r\n");
    assert!(show(&saved, &[]).await.exits(0).stdout.contains("yes, over JSONRPC 0.3"));
    let card = show(&saved, &["--json"]).await.exits(0).json();
    assert_eq!((&card["name"], card.get("url")), (&json!("Zoë"), None));
    assert_eq!(card["supportedInterfaces"][0]["url"], "https://agent.example/a2a");
}

#[tokio::test]
async fn a_card_that_cannot_be_called_is_shown_with_the_reason() {
    let offering = |url, binding| json!({"name": "a", "supportedInterfaces": [{"url": url, "protocolBinding": binding, "protocolVersion": "1.0"}]});
    for (card, reason) in [
        (json!({"name": "a", "skills": []}), "no: the card gives no URL"),
        (offering("https://agent.example", "SMOKE"), "no: Weave does not speak SMOKE 1.0"),
        (offering("ask me", "JSONRPC"), r#"no: "ask me" is not a URL"#),
    ] {
        let shown = show(card.to_string(), &[]).await.exits(0).stdout;
        assert!(shown.contains(reason), "{shown}");
    }
}

#[tokio::test]
async fn a_cards_text_cannot_steer_the_terminal_or_forge_a_line() {
    let mut card = old_card();
    card["description"] = format!("{HOSTILE}\ncallable forged").into();
    let shown = show(card.to_string(), &[]).await.exits(0).stdout;
    assert!(!shown.contains(|c: char| c.is_control() && c != '\n'), "{shown:?}");
    assert_eq!(shown.lines().filter(|line| line.starts_with("callable")).count(), 1);
}

#[tokio::test]
async fn a_file_that_is_no_card_exits_2_with_the_cause() {
    show("{", &[]).await.exits(2).says("not valid JSON");
    show("[]", &[]).await.exits(2).says("not an agent card");
    show(b"\xff\xfe{\0}\0", &[]).await.exits(2).says("UTF-8");
    show(old_card().to_string(), &["--extended"]).await.exits(2).says("only an agent");
    run(&mut weave(&["card", "show", "missing.json"])).await.exits(2).says("cannot read missing.json");
}

#[tokio::test]
async fn an_agents_extended_card_leaves_out_what_we_may_not_call() {
    let world = World::new().await;
    assert!(world.run(&["card", "show", WORKER]).await.exits(0).stdout.contains("guarded"));
    let extended = world.run(&["card", "show", "worker", "--extended"]).await.exits(0).stdout;
    assert!(extended.contains("mirror") && !extended.contains("guarded"), "{extended}");
}

#[tokio::test]
async fn an_agents_card_verifies_against_its_own_id_only() {
    let world = World::new().await;
    let verdict = world.run(&["card", "verify", "worker", "--json"]).await.exits(0).json();
    assert_eq!(verdict, json!({"verified": true, "spiffe_id": WORKER}));
    world.run(&["card", "verify", "worker", "--id", PLANNER]).await.exits(1).says(WORKER);

    world.write("saved.json", world.run(&["card", "show", "worker", "--json"]).await.exits(0).stdout);
    world.run(&["card", "verify", "saved.json", "--id", WORKER]).await.exits(0);
}

#[tokio::test]
async fn a_generated_card_verifies_unless_it_is_unsigned_altered_or_from_another_ca() {
    let world = World::new().await;
    let verify = ["card", "verify", "card.json", "--id", PLANNER];
    let unsigned = world.run(&["card", "generate"]).await.exits(0);
    assert_eq!(unsigned.json()["name"], "planner");
    world.write("card.json", unsigned.stdout);
    world.run(&verify).await.exits(1).says("no signature");

    assert_eq!(world.run(&["card", "generate", "--sign", "-o", "card.json"]).await.exits(0).stdout, "");
    world.run(&verify).await.exits(0);
    world.run(&verify[..3]).await.exits(2).says("--id");

    let signed = fs::read_to_string(world.dir.path().join("card.json")).unwrap();
    world.write("card.json", signed.replace("\"planner\"", "\"admin\""));
    let altered = world.run(&[&verify[..], &["--json"]].concat()).await.exits(1).json();
    assert_eq!(altered["kind"], "unverified");

    let elsewhere = World::new().await;
    elsewhere.write("card.json", signed);
    elsewhere.run(&verify).await.exits(1).says("not trusted");
}

#[tokio::test]
async fn a_config_given_to_generate_outranks_the_commands_own() {
    let card = World::new().await.run(&["card", "generate", "worker.json", "--json"]).await.exits(0).json();
    assert_eq!(card["name"], "worker");
}
