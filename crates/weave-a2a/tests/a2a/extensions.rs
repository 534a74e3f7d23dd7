//! Typed data under an extension's URI.

use serde::{Deserialize, Serialize};
use serde_json::json;
use weave_a2a::*;

struct Priority;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Rank {
    level: u8,
}

impl Extension for Priority {
    const URI: &'static str = "urn:test:priority";
    type Data = Rank;
}

fn carrying(data: serde_json::Value) -> Message {
    let mut message = Message::user("hi");
    message.metadata.insert(Priority::URI.into(), data);
    message
}

#[test]
fn writing_data_lists_the_extension_once() {
    let message = Message::user("hi").with_extension::<Priority>(&Rank { level: 1 }).unwrap();
    let message = message.with_extension::<Priority>(&Rank { level: 2 }).unwrap();
    assert_eq!(message.extensions, [Priority::URI]);
    assert_eq!(json!(message.metadata), json!({Priority::URI: {"level": 2}}));

    let artifact = Artifact::new("a", "text").with_extension::<Priority>(&Rank { level: 3 }).unwrap();
    assert_eq!(artifact.extensions, [Priority::URI]);
    assert_eq!(artifact.extension_data::<Priority>().unwrap(), Some(Rank { level: 3 }));
}

#[test]
fn absent_data_is_none_and_a_whole_double_is_an_integer() {
    assert_eq!(Message::user("hi").extension_data::<Priority>().unwrap(), None);
    assert_eq!(
        carrying(json!({"level": 2.0})).extension_data::<Priority>().unwrap(),
        Some(Rank { level: 2 })
    );
}

#[test]
fn data_that_does_not_fit_names_the_field_and_not_the_value() {
    let error = carrying(json!({"level": "hush"})).extension_data::<Priority>().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidParams);
    assert_eq!(error.field(), Some(r#"message.metadata["urn:test:priority"].level"#));
    assert!(!error.message().contains("hush"));
}
