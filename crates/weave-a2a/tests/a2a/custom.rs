use serde_json::{Value, json};
use weave_a2a::*;

use crate::fixtures::*;

fn mirror() -> Server<()> {
    let server = server(|_, request| match request {
        Request::Custom(custom) => Ok(Response::Custom(json!([custom.method(), custom.params::<Value>()?]))),
        _ => Ok(Response::Empty),
    });
    server.custom_methods(&["Mirror", "ListTasks"])
}

#[tokio::test]
async fn only_a_declared_method_reaches_the_handler_and_none_replaces_a_standard_one() {
    let server = mirror();
    assert_eq!(ask(&server, rpc("Mirror", json!({"a": 1}))).await.1["result"], json!(["Mirror", {"a": 1}]));
    assert_eq!(ask(&server, rpc("Other", json!({}))).await.1["error"]["code"], -32601);
    assert_eq!(ask(&server, rpc("ListTasks", json!({}))).await.1["result"], json!({}));
    assert!(CustomRequest::new("ListTasks", &json!({})).is_err());
}

#[tokio::test]
async fn parameters_are_an_object_of_bounded_depth() {
    let deep = (0..65).fold(json!(1), |inner, _| json!({"a": inner}));
    for params in [json!([1]), deep] {
        assert_eq!(ask(&mirror(), rpc("Mirror", params)).await.1["error"]["code"], -32602);
    }
}

#[tokio::test]
async fn a_custom_call_goes_over_json_rpc_whatever_is_preferred_and_is_not_repeated() {
    let agent = Scripted::new(card(true), [json_answer(200, &result(json!(5)))]);
    let client = agent.client_with(RemoteSettings::default().binding(Binding::Rest));
    let request = CustomRequest::new("Mirror", &json!({"token": "secret-detail"})).unwrap();
    assert!(!format!("{request:?}").contains("secret-detail"));
    assert_eq!(client.custom::<u8>(request).await.unwrap(), 5);
    let (sent, repeat) = agent.seen.lock().pop().unwrap();
    assert_eq!(serde_json::from_slice::<Value>(sent.body()).unwrap()["method"], "Mirror");
    assert_eq!(repeat, Repeat::Unsafe);
}
