//! How a task's budget is shared among the upstream's calls.

use serde_json::{Value, json};
use weave_authz::Verdict;

use super::{
    inspect,
    rig::{Job, Rig},
    send,
};
use crate::world::until;

async fn budget(rig: &Rig, job: &Job, headers: &[(&str, &str)]) -> Result<Value, String> {
    inspect(rig, &[&[job.header()], headers].concat()).await.map(|seen| seen["budget"].clone())
}

#[tokio::test]
async fn calls_share_their_tasks_budget_and_neither_a_denial_nor_a_repeat_takes_from_it() {
    let rig = Rig::new(true).await;
    let job = rig.job("alice", |call| call.budget(100)).await;
    let budget = async |headers: &[(&str, &str)]| budget(&rig, &job, headers).await;
    rig.sidecar
        .policy
        .set(|input| if input.action() == "echo" { Verdict::denied() } else { Verdict::allow() });
    rig.call(&[job.header()], "SendMessage", send("echo", json!("hi"))).await.unwrap_err();

    for _ in 0..2 {
        assert_eq!(budget(&[("x-weave-budget", "30"), ("idempotency-key", "k")]).await, Ok(json!(30)));
    }
    assert!(budget(&[("x-weave-budget", "71")]).await.unwrap_err().contains("70 cents left"));
    for typo in ["", "-1", "1.50", "4294967296"] {
        assert!(budget(&[("x-weave-budget", typo)]).await.unwrap_err().contains("whole number of cents"));
    }
    for half_of_the_rest in [35, 18, 9] {
        assert_eq!(budget(&[]).await, Ok(json!(half_of_the_rest)));
    }
}

#[tokio::test]
async fn the_share_of_a_call_that_started_nothing_comes_back() {
    let rig = Rig::new(true).await;
    let job = rig.job("alice", |call| call.budget(100)).await;
    let everything = [job.header(), ("x-weave-budget", "100")];

    let nowhere = rig.http.post(format!("{}/nobody/message:send?A2A-Version=1.0", rig.url));
    let nowhere = nowhere.header("x-weave-token", &job.token).json(&send("echo", json!("hi")));
    assert_eq!(nowhere.send().await.unwrap().status(), 502);
    let unfit = rig.call(&everything, "SendMessage", send("add", json!({}))).await.unwrap_err();
    assert_eq!(unfit["code"], -32602, "{unfit}");
    rig.peer.policy.deny_all();
    assert_eq!(inspect(&rig, &everything).await.unwrap_err(), "closed today");
    rig.peer.policy.allow_all();

    assert_eq!(inspect(&rig, &everything).await.unwrap()["budget"], 100);
}

#[tokio::test]
async fn the_share_of_a_call_that_may_have_spent_it_does_not() {
    let rig = Rig::new(true).await;
    let job = rig.job("alice", |call| call.budget(100)).await;
    let twenty = [job.header(), ("x-weave-budget", "20")];
    rig.call(&twenty, "SendMessage", send("fail", json!(false))).await.unwrap();

    // The refusal of a repeat says nothing of the first try.
    let keyed = [("x-weave-budget", "20"), ("idempotency-key", "k")];
    budget(&rig, &job, &keyed).await.unwrap();
    rig.peer.policy.deny_all();
    budget(&rig, &job, &keyed).await.unwrap_err();
    rig.peer.policy.allow_all();

    // Nor does a refusal that comes while the peer is at work.
    let revoke = async {
        let peer = rig.sidecar.outbound().client("peer").unwrap();
        until(async || peer.list_tasks(Default::default()).await.unwrap().tasks.len() == 3).await;
        rig.peer.policy.deny_all();
    };
    tokio::join!(rig.call(&twenty, "SendMessage", send("gated", json!(1))), revoke).0.unwrap_err();
    rig.peer.policy.allow_all();

    assert!(budget(&rig, &job, &[("x-weave-budget", "41")]).await.unwrap_err().contains("40 cents left"));
}

#[tokio::test]
async fn a_refusal_that_follows_a_lost_connection_gives_nothing_back() {
    let rig = Rig::new(true).await;
    let job = rig.job("alice", |call| call.budget(100)).await;
    let other = rig.world.member("other");
    let first = other.serve().await;
    let sending = rig.http.post(format!("{}/other/message:send?A2A-Version=1.0", rig.url));
    let sending = sending.header("x-weave-token", &job.token).json(&send("gated", json!(1))).send();
    let crash = async {
        let client = rig.sidecar.outbound().client("other").unwrap();
        until(async || !client.list_tasks(Default::default()).await.unwrap().tasks.is_empty()).await;
        drop(first);
        let next = rig.world.member("other");
        next.policy.deny_all();
        next.serve().await
    };
    assert_eq!(tokio::join!(sending, crash).0.unwrap().status(), 403);
    assert!(budget(&rig, &job, &[("x-weave-budget", "51")]).await.unwrap_err().contains("50 cents left"));
}
