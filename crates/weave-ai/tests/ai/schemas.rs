//! Each provider is sent as much of a schema as it takes, and what comes back must fit all of it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use weave::prelude::*;

use crate::{formats::*, mcp_server::McpStandIn, rig::Rig, stand_in::*, tools::ask};

const MODELS: [&str; 4] = ["openai/a", "anthropic/a", "gemini/a", "ollama/a"];

#[derive(Serialize, Deserialize, JsonSchema)]
struct Review {
    #[schemars(range(min = 1, max = 5))]
    minimum: u8,
    /// How it feels.
    tone: Tone,
    shape: Option<Shape>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
enum Tone {
    /// At ease.
    Calm,
    /// Not at ease.
    Angry,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind")]
enum Shape {
    Circle(Circle),
    Point,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Circle {
    radius: u32,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Loose {
    counts: BTreeMap<String, u8>,
    pair: (u8, String),
    anything: Value,
    #[serde(flatten)]
    shape: Shape,
}

#[derive(Serialize, Deserialize, JsonSchema)]
enum Expression {
    Number(i64),
    Negated {
        /// What is negated.
        inner: Box<Expression>,
    },
}

/// Each model first gives `wrong`, then `right`. Gives the first request to each.
async fn typed<T>(wrong: Value, right: Value) -> Vec<Value>
where
    T: Serialize + DeserializeOwned + JsonSchema + Send + 'static,
{
    let mut requests = Vec::new();
    for name in MODELS {
        let model = StandIn::start([&wrong, &right].map(|it| ok(text_of(name, &it.to_string(), None)))).await;
        let answer = Rig::start(section(&model, name), |ctx| ctx.ai("Hello").typed::<T>()).await.run().await;
        assert_eq!(&answer["value"], right.get("value").unwrap_or(&right), "{name}: {answer}");
        assert_eq!(model.seen().len(), 2, "{name} refused a request, or the wrong answer passed");
        requests.push(model.seen().remove(0).json);
    }
    requests
}

#[tokio::test]
async fn a_typed_answers_schema_is_cut_down_and_still_enforced() {
    let review =
        |stars: u8| json!({"minimum": stars, "tone": "Calm", "shape": {"kind": "Circle", "radius": 1}});
    let requests = typed::<Review>(review(6), review(5)).await;
    assert_eq!(requests[0]["response_format"]["json_schema"]["strict"], true);
    let places = [
        "/response_format/json_schema/schema",
        "/output_config/format/schema",
        "/generationConfig/responseJsonSchema",
        "/format",
    ];
    for (request, place) in requests.iter().zip(places) {
        let members = &request.pointer(place).unwrap()["properties"];
        assert_eq!(members["minimum"]["type"], "integer");
        assert!(["radius", "Circle", "Point"].iter().all(|it| members["shape"].to_string().contains(it)));
    }
}

#[tokio::test]
async fn maps_tuples_and_flattened_enums_can_be_asked_for() {
    let loose = |kind| json!({"counts": {"a": 1}, "pair": [1, "b"], "anything": [{}], "kind": kind});
    typed::<Loose>(loose("Circle"), loose("Point")).await;
}

#[tokio::test]
async fn a_recursive_enum_with_a_documented_field_can_be_asked_for() {
    let negated = |inner: Value| json!({"value": {"Negated": {"inner": {"Negated": {"inner": inner}}}}});
    typed::<Expression>(negated(json!({"Number": "one"})), negated(json!({"Number": 1}))).await;
}

#[tokio::test]
async fn a_server_that_takes_no_schema_is_asked_by_the_prompt_alone() {
    let refusal = refuses(400, "This response_format type is unavailable now");
    let model = StandIn::start([refusal, says(r#"{"radius": 1}"#)]).await;
    let rig = Rig::start(model.section(json!({})), |ctx| ctx.ai("Hello").typed::<Circle>()).await;
    assert_eq!(rig.run().await["value"], json!({"radius": 1}));
    assert!(model.seen()[1].json["response_format"].is_null() && model.seen()[1].text.contains("radius"));
}

#[tokio::test]
async fn a_tool_with_alternatives_at_the_top_is_offered_and_checked_against_them() {
    let schema = json!({"type": "object", "oneOf": [
        {"properties": {"id": {"type": "integer"}}, "required": ["id"]},
        {"properties": {"ids": {"type": "array"}, "after": {"$ref": "#/oneOf/0/properties/id"}}, "required": ["ids"]},
    ]});
    let tree = json!({"type": "object", "properties": {"child": {"$ref": "#", "description": "A tree"}}});
    let server = McpStandIn::start(json!({"find": schema, "climb": tree})).await;
    for name in MODELS.into_iter().skip(1) {
        let model = StandIn::start([ok(text_of(name, "Done", None))]).await;
        let answer = Rig::start(server.added_to(section(&model, name)), ask).await.run().await;
        assert_eq!(answer["value"], "Done", "{answer}");
        assert!(["ids", "child"].iter().all(|member| model.seen()[0].text.contains(member)));
    }
    let tries = [json!({"id": 1, "ids": []}), json!({"id": 1})].map(|arguments| ("notes__find", arguments));
    let model = StandIn::start([calls(&tries), says("Done")]).await;
    let answer = Rig::start(server.added_to(model.section(json!({}))), ask).await.run().await;
    assert!(answer["trace"]["calls"][0]["error"].as_str().unwrap().contains("do not fit"), "{answer}");
    assert_eq!(server.calls(), [json!({"id": 1})]);
}

#[tokio::test]
async fn a_hostile_schema_takes_down_neither_the_process_nor_the_loop() {
    let nest = |levels, inner, wrap: fn(Value) -> Value| (0..levels).fold(inner, |inner, _| wrap(inner));
    let to = |index: usize| json!({"$ref": format!("#/$defs/{index}")});
    let chained = |count: usize, link: &dyn Fn(Value) -> Value| {
        let mut links: BTreeMap<_, _> =
            (0..count).map(|index| (index.to_string(), link(to(index + 1)))).collect();
        links.insert(count.to_string(), json!({}));
        json!({"type": "object", "properties": {"a": to(0)}, "$defs": links})
    };
    let spiral = nest(54, json!({"properties": {"a": {"$ref": "#"}}}), |it| json!({"not": it}));
    let tools = json!({
        "deep": chained(70, &|next| nest(100, next, |it| json!({"not": it}))),
        "wide": chained(40, &|next| json!({"allOf": [next, next]})),
        "circle": {"type": "object", "allOf": [{"$ref": "#"}]},
        "spiral": {"type": "object", "allOf": [spiral]},
    });
    let server = McpStandIn::start(tools).await;
    let arguments = nest(110, json!({}), |it| json!({"a": it}));
    let tries =
        ["notes__deep", "notes__wide", "notes__circle", "notes__spiral"].map(|it| (it, arguments.clone()));
    let model = StandIn::start([calls(&tries), says("Done")]).await;
    let done = async |ctx: Context| Ok(ask(ctx).await?.value);
    assert_eq!(Rig::start(server.added_to(model.section(json!({}))), done).await.run().await, "Done");
}
