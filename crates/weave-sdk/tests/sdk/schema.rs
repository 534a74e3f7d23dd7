//! The schema for editors against the reader, and the lines that the reader's errors give.

use serde_json::{Value, json};
use weave::Config;

use crate::fixture::{MINIMAL, Site};

/// Each place in the schema, as the keys that lead to it. `0` is a list's member and `*` any name.
fn places<'a>(schema: &'a Value, path: &[&'a str], found: &mut Vec<(Vec<&'a str>, &'a Value)>) {
    let named =
        schema["properties"].as_object().into_iter().flatten().map(|(key, below)| (key.as_str(), below));
    let unnamed = [("0", &schema["items"]), ("*", &schema["additionalProperties"])];
    for (key, below) in named.chain(unnamed).filter(|(_, below)| below.is_object()) {
        let path = [path, &[key]].concat();
        places(below, &path, found);
        found.push((path, below));
    }
    for choice in schema["anyOf"].as_array().into_iter().flatten() {
        places(choice, path, found);
    }
}

fn all_places(schema: &Value) -> Vec<(Vec<&str>, &Value)> {
    let mut found = Vec::new();
    places(schema, &[], &mut found);
    assert!(found.len() > 120, "only {} places", found.len());
    found
}

/// A document that has only `value`, at `path`.
fn holding(path: &[&str], value: Value) -> Value {
    path.iter().rfold(value, |value, key| match *key {
        "0" => json!([value]),
        "*" if path[0] == "standing" => json!({"spiffe://example.org/a": value}),
        "*" => json!({"name": value}),
        key => json!({key: value}),
    })
}

fn refusal(path: &[&str], value: Value) -> String {
    Config::from_value(holding(path, value)).unwrap_err().to_string()
}

#[test]
fn every_key_is_described() {
    let schema = Config::json_schema();
    for (path, place) in all_places(&schema) {
        let is_named = !matches!(path.last(), Some(&"0" | &"*"));
        assert!(!is_named || place["description"].is_string(), "{}", path.join("."));
    }
}

#[test]
fn the_reader_knows_each_key_and_word_of_the_schema() {
    let schema = Config::json_schema();
    for (path, place) in all_places(&schema) {
        assert!(!refusal(&path, json!(null)).contains("unknown key"), "{}", path.join("."));
        let choices = [place, &place["anyOf"][0], &place["anyOf"][0]["anyOf"][0]];
        for word in choices.into_iter().filter_map(|choice| choice["enum"].as_array()).flatten() {
            let message = refusal(&path, word.clone());
            assert!(!message.contains("one of"), "{word}: {message}");
        }
    }
}

/// The reader names the valid key that is nearest to an unknown one, so probing it lists keys that it knows.
#[test]
fn the_schema_has_each_key_that_the_reader_suggests() {
    let schema = Config::json_schema();
    let root = [(Vec::new(), &schema)];
    for (path, section) in all_places(&schema).into_iter().chain(root) {
        let Some(keys) = section["properties"].as_object() else { continue };
        assert_eq!(section["additionalProperties"], false, "{}", path.join("."));
        for letter in 'a'..='z' {
            for probe in [format!("{letter}_"), format!("{letter}________"), format!("________{letter}")] {
                let message = refusal(&path, json!({probe: 1}));
                let suggested = message.trim_end_matches('`').rsplit(['.', '`']).next().unwrap();
                assert!(keys.contains_key(suggested), "{message}");
            }
        }
    }
}

#[test]
fn the_schema_and_the_reader_agree_on_values() {
    let validator = jsonschema::validator_for(&Config::json_schema()).unwrap();
    let cases = [
        (true, json!({})),
        (true, json!({"server": null, "peers": {"a": null}, "transport": {"retry": null}})),
        (
            true,
            json!({"observability": {"logging": {"level": "WARN"}}, "transport": {"tls_min_version": 1.3}}),
        ),
        (true, json!({"tasks": {"retention_seconds": "forever"}, "server": {"port": 0}})),
        (true, json!({"authorization": {"mode": "Strict", "rules": [{"callers": ["spiffe://*/**"]}]}})),
        (true, json!({"standing": {"spiffe://example.org/a": {"trust": 100}}})),
        (false, json!({"standing": {"spiffe://example.org/a": {"trust": 101}}})),
        (false, json!({"server": {"port": 65_536}})),
        (false, json!({"server": {"prot": 1}})),
        (false, json!({"transport": {"tls_min_version": "1.2"}})),
        (false, json!({"transport": {"retry": {"backoff_base_seconds": 0.05}}})),
        (false, json!({"authorization": {"mode": "lax"}})),
        (false, json!({"authorization": {"rules": [{"callers": []}]}})),
        (false, json!({"agent": {"name": "a"}})),
    ];
    for (is_valid, mut document) in cases {
        let agent = document.as_object_mut().unwrap().entry("agent");
        agent.or_insert(json!({"name": "a", "trust_domain": "example.org"}));
        assert_eq!(validator.is_valid(&document), is_valid, "the schema, of {document}");
        assert_eq!(Config::from_value(document.clone()).is_ok(), is_valid, "the reader, of {document}");
    }
}

#[test]
fn an_error_gives_the_line_of_its_key_in_every_format() {
    let yaml = |sections: &str| ("a.yaml", format!("{MINIMAL}{sections}"));
    let toml =
        |tables: &str| ("a.toml", format!("[agent]\nname = 'a'\ntrust_domain = 'example.org'\n{tables}"));
    let cases = [
        (yaml("# prot\nserver:\n  host: localhost\n  prot: 1\n"), 5),
        (yaml("server:\r\n\r\n  port:\r\n    70000\r\n"), 4),
        (yaml("identity:\n  provider: mtls-static\n"), 2),
        (yaml("peers:\n  a: {}\n  7: {}\n  a.b:\n    adress: x\n"), 6),
        (yaml("standing:\n  spiffe://example.org/a:\n    trust: 101\n"), 4),
        (
            yaml(
                "authorization:\n  rules:\n  - callers: ['spiffe://*/**']\n  - effect: deny\n    actoins: [a]\n",
            ),
            6,
        ),
        (("a.yaml", "\u{feff}agent:\n  name: a\n  trust_domain: A B\n".into()), 3),
        (("a.jsonc", "{\n/* é\n b */ \"agent\": {\n // c\n \"nmae\": 1}}".into()), 5),
        (toml("\n[server]\nprot = 1\n"), 6),
        (toml("[[authorization.rules]]\neffect = 'deny'\n[[authorization.rules]]\nefect = 'deny'\n"), 7),
    ];
    let site = Site::new();
    for ((name, text), line) in cases {
        let error = Config::from_file(site.write(name, &text)).unwrap_err();
        assert_eq!(error.line(), Some(line), "{error}");
        assert!(error.to_string().contains(&format!("{name}:{line}: `")), "{error}");
    }
}
