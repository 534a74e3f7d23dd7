//! An agent's questions.

use super::*;

fn retry(greeting: &str, asked: &Value, response: Value) -> Value {
    json!({
        "name": "shop__greet", "arguments": input(greeting),
        "requestState": asked["requestState"], "inputResponses": {"answer": response},
    })
}

fn question(asked: &Value) -> &Value {
    &asked["inputRequests"]["answer"]["params"]["message"]
}

#[tokio::test]
async fn a_request_state_serves_one_answer_to_the_call_that_it_was_made_for() {
    let egress = Egress::start().await;
    let (client, other) =
        (egress.client("ada", "/_mcp").await.with_forms(), egress.client("bob", "/_mcp").await);
    let first = client.call("shop__greet", input("Hello")).await;
    assert!(first["resultType"] == "input_required" && question(&first) == "Your first name?", "{first}");

    let altered = json!({"requestState": format!("A{}", first["requestState"].as_str().unwrap())});
    for (client, greeting, asked) in
        [(&other, "Hello", &first), (&client, "Bye", &first), (&client, "Hello", &altered)]
    {
        assert_eq!(
            client.ask("tools/call", retry(greeting, asked, accept("X"))).await["error"]["code"],
            -32602
        );
    }
    let again = client.ask("tools/call", retry("Hello", &first, json!({"action": "accept"}))).await;
    assert_eq!(question(&again), "Your first name?");
    let second = client.ask("tools/call", retry("Hello", &again, accept("First"))).await;
    assert_eq!(question(&second), "And your last?");
    assert_eq!(client.ask("tools/call", retry("Hello", &again, accept("X"))).await["error"]["code"], -32602);
    assert_eq!(
        text(&client.ask("tools/call", retry("Hello", &second, accept("Last"))).await),
        "Hello, First Last"
    );
}

#[tokio::test]
async fn a_client_of_2025_is_asked_on_its_stream() {
    let egress = Egress::start().await;
    let client = egress.client("ada", "/_mcp").await.with_forms().with_session().await;
    let other = Mcp { session: client.session.clone(), ..egress.client("bob", "/_mcp").await };
    let call = json!({"name": "shop__greet", "arguments": input("Hello")});
    let mut as_task = call.clone();
    as_task["task"] = json!({});
    let task = client.ask("tools/call", as_task).await["task"]["taskId"].take();
    client.task_when(&task, "input_required").await;

    for request in
        [client.request("tools/call", call), client.request("tasks/result", json!({"taskId": task}))]
    {
        let mut events = Events::of(request).await;
        for (question, answer) in [("Your first name?", "First"), ("And your last?", "Last")] {
            let asked = events.next().await;
            assert!(
                asked["method"] == "elicitation/create" && asked["params"]["message"] == question,
                "{asked}"
            );
            other.tell(json!({"id": asked["id"], "result": accept("Not theirs")})).await;
            client.tell(json!({"id": asked["id"], "result": accept(answer)})).await;
        }
        assert_eq!(text(&events.next().await["result"]), "Hello, First Last");
    }
}

#[tokio::test]
async fn a_declined_question_cancels_its_task_and_one_that_cannot_be_put_is_an_error() {
    let egress = Egress::start().await;
    let client = egress.client("ada", "/_mcp").await;
    let unasked = client.call("shop__greet", input("Hello")).await;
    assert!(unasked["isError"] == true && text(&unasked).contains("Your first name?"), "{unasked}");

    let client = client.with_forms();
    let asked = client.call("shop__greet", input("Hello")).await;
    let declined = client.ask("tools/call", retry("Hello", &asked, json!({"action": "decline"}))).await;
    assert!(declined["isError"] == true && text(&declined).contains("canceled"), "{declined}");
    until_done(&egress.effects, "stopped").await;
}

#[tokio::test]
async fn a_tasks_questions_are_answered_by_updates() {
    let egress = Egress::start().await;
    let client = egress.client("ada", "/_mcp").await.with_forms().with_tasks();
    // Only a session can demand a task at once, and the ID serves either revision.
    let call = json!({"name": "shop__greet", "arguments": input("Hello"), "task": {}});
    let id = client.clone().with_session().await.ask("tools/call", call).await["task"]["taskId"].take();
    let mut responses = json!({});
    for answer in ["First", "Last"] {
        let task = client.task_when(&id, "input_required").await;
        let key = task["inputRequests"].as_object().unwrap().keys().next().unwrap();
        assert!(responses.get(key).is_none(), "{task}");
        responses[key] = accept(answer);
        for _ in 0..2 {
            client.ask("tasks/update", json!({"taskId": id, "inputResponses": responses})).await;
        }
    }
    assert_eq!(text(&client.task_when(&id, "completed").await["result"]), "Hello, First Last");
}
