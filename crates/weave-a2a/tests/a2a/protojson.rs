use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use weave_a2a::*;

/// What is written after reading `input` as a `T`.
fn rewritten<T: DeserializeOwned + Serialize>(input: Value) -> Value {
    json!(serde_json::from_str::<T>(&input.to_string()).unwrap())
}

fn is_refused<T: DeserializeOwned>(input: Value) -> bool {
    serde_json::from_str::<T>(&input.to_string()).is_err()
}

#[test]
fn nulls_blank_ids_and_unknown_members_read_as_absent() {
    let message = json!({
        "messageId": "m", "role": 1, "kind": "message", "taskId": "", "contextId": null, "metadata": null,
        "extensions": null, "parts": [{"text": "", "raw": null, "url": null, "data": null, "kind": "text"}],
    });
    assert_eq!(
        rewritten::<SendMessage>(
            json!({"message": message, "configuration": null, "tenant": null, "x": [{}]})
        ),
        json!({"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": ""}]}})
    );
}

#[test]
fn enums_are_read_by_number_and_written_by_name() {
    let names =
        "UNSPECIFIED SUBMITTED WORKING COMPLETED FAILED CANCELED INPUT_REQUIRED REJECTED AUTH_REQUIRED";
    for (number, name) in names.split(' ').enumerate() {
        assert_eq!(rewritten::<TaskState>(json!(number)), format!("TASK_STATE_{name}"));
    }
    assert_eq!(rewritten::<Role>(json!(2)), "ROLE_AGENT");
    assert!([json!(9), json!(-1), json!(1.5), json!("working")].into_iter().all(is_refused::<TaskState>));
}

#[test]
fn integers_may_be_strings_or_whole_doubles_and_zero_is_kept() {
    for zero in [json!(0), json!("0"), json!(0.0)] {
        assert_eq!(rewritten::<ListTasks>(json!({"historyLength": zero})), json!({"historyLength": 0}));
    }
    for wrong in [json!(1.5), json!("x"), json!("NaN"), json!(1_i64 << 31), json!(true)] {
        assert!(is_refused::<ListTasks>(json!({"historyLength": wrong})));
    }
}

#[test]
fn the_counts_of_a_page_may_be_strings_too() {
    let page: TaskPage = serde_json::from_value(json!({"pageSize": "50", "totalSize": 2.0})).unwrap();
    assert_eq!((page.page_size, page.total_size), (50, 2));
}

#[test]
fn any_base64_is_read_and_the_padded_standard_one_written() {
    for raw in ["+/8=", "+/8", "-_8=", "-_8"] {
        assert_eq!(rewritten::<Part>(json!({"raw": raw})), json!({"raw": "+/8="}));
    }
}

#[test]
fn a_part_has_exactly_one_content_and_null_is_data() {
    assert_eq!(rewritten::<Part>(json!({"data": null})), json!({"data": null}));
    for wrong in
        [json!({}), json!({"text": null}), json!({"text": "a", "url": "b"}), json!({"text": "a", "data": 1})]
    {
        assert!(is_refused::<Part>(wrong));
    }
}

#[test]
fn whole_doubles_in_data_become_integers_while_that_is_exact() {
    let part = Part::from(json!({"a": [2.0, 2.5, 1e16, i64::MAX]}));
    assert_eq!(part.data(), Some(json!({"a": [2, 2.5, 1e16, i64::MAX]})));
}

#[test]
fn timestamps_are_written_in_utc_with_their_precision() {
    for (input, output) in [
        ("2030-01-02T03:04:05Z", "2030-01-02T03:04:05.000Z"),
        ("2030-01-02T04:04:05.12+01:00", "2030-01-02T03:04:05.120Z"),
        ("2030-01-02T03:04:05.123456Z", "2030-01-02T03:04:05.123456000Z"),
    ] {
        assert_eq!(rewritten::<Timestamp>(json!(input)), output);
    }
}

#[test]
fn required_members_are_written_even_when_empty_and_others_are_not() {
    assert_eq!(
        json!(TaskPage::default()),
        json!({"tasks": [], "nextPageToken": "", "pageSize": 0, "totalSize": 0})
    );
    assert_eq!(
        json!(Reply::Task(Task::default())),
        json!({"task": {"id": "", "contextId": "", "status": {"state": "TASK_STATE_UNSPECIFIED"}}})
    );
    let part = Part::from("x").with_file("x.txt", "text/plain");
    let mut update = ArtifactUpdate::new("t".into(), "c".into(), Artifact::new("a", part));
    update.last_chunk = true;
    let artifact =
        json!({"artifactId": "a", "parts": [{"text": "x", "filename": "x.txt", "mediaType": "text/plain"}]});
    assert_eq!(
        json!(Update::ArtifactUpdate(update)),
        json!({"artifactUpdate": {"taskId": "t", "contextId": "c", "artifact": artifact, "lastChunk": true}})
    );
}

#[test]
fn a_oneof_ignores_null_and_unknown_siblings_but_refuses_a_second_member() {
    let update = rewritten::<Update>(json!({"task": null, "statusUpdate": {}, "final": true}));
    assert_eq!(update.as_object().unwrap().keys().collect::<Vec<_>>(), ["statusUpdate"]);
    assert_eq!(
        rewritten::<SecurityScheme>(
            json!({"apiKeySecurityScheme": null, "mtlsSecurityScheme": {}, "type": "mutualTLS"})
        ),
        json!({"mtlsSecurityScheme": {}})
    );
    assert!(is_refused::<SecurityScheme>(json!({"apiKeySecurityScheme": {}, "mtlsSecurityScheme": {}})));
    assert!(is_refused::<Update>(json!({"task": {}, "message": {}})));
    assert!(is_refused::<Reply>(json!({"statusUpdate": {}})));
}

#[test]
fn a_skill_id_that_is_not_a_string_is_an_error() {
    let mut message = Message::user("hi").with_skill("add");
    assert_eq!(message.skill().unwrap(), Some("add"));
    message.metadata.insert("skillId".into(), json!(["add"]));
    assert_eq!(message.skill().unwrap_err().field(), Some("message.metadata.skillId"));
}
