//! `kill -9` while tasks are on their way from memory to the store.

use std::{
    cell::Cell,
    collections::{HashMap, HashSet},
    time::Duration,
};

use bytes::Bytes;
use futures::future::join_all;
use weave::{
    a2a::{Body, Client, Error, ErrorKind, HttpClient, ListTasks, Message, Remote, Repeat, Task, TaskState},
    async_trait,
    transport::{self, Transport},
};

use crate::{
    fleet::{Fleet, eventually, id},
    load::{INTERRUPTED, count, until_answered},
};

const KILLS: usize = 12;
const SEED: u64 = 0x9207;

/// Sends as an agent that is not built on Weave would: once, and with no key unless it is given one.
struct Plain(Transport);

#[async_trait]
impl HttpClient for Plain {
    async fn send(&self, request: http::Request<Bytes>, _: Repeat) -> Result<http::Response<Body>, Error> {
        let response = self.0.send(&id("worker"), request, transport::Repeat::Unsafe).await;
        let response = response.map_err(|error| Error::new(ErrorKind::ConnectionLost, error.to_string()))?;
        Ok(response.map(Body::new))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn kills_around_promotion_lose_no_answered_task_strand_none_and_run_none_twice() {
    let mut fleet = Fleet::default();
    let mut agent = fleet.serve("worker").await;
    let transport = fleet.caller("alice").await.transport().clone();
    let client = Client::new(Remote::new(Plain(transport), Default::default()));

    // An echo ends unsaved. A count is promoted by its first chunk, or by its wait if that is over 2 ms.
    let is_over = Cell::new(false);
    let callers = (0..10_u64).map(async |number| {
        let mut sent = Vec::new();
        while !is_over.get() {
            let message = if number % 5 == 4 { Message::user("1") } else { count(1, number % 5) };
            let keyed = client.with_idempotency_key(&message.message_id);
            let reply = match number < 5 {
                true => client.send_message(message.clone()).await.ok(),
                false => Some(until_answered(|| keyed.send_message(message.clone())).await),
            };
            if reply.is_none() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            sent.push((message.message_id, reply.map(|reply| reply.into_task().unwrap())));
        }
        sent
    });
    let (sent, ()) = tokio::join!(join_all(callers), async {
        let mut random = fastrand::Rng::with_seed(SEED);
        for _ in 0..KILLS {
            until_answered(|| client.send_message(Message::user("1"))).await;
            tokio::time::sleep(Duration::from_millis(random.u64(100..300))).await;
            agent.kill().await;
            agent.restart().await;
        }
        is_over.set(true);
    });

    let stored = eventually(async || {
        Some(all_tasks(&client).await).filter(|all| all.iter().all(|task| task.status.state.is_terminal()))
    })
    .await;
    let by_message: HashMap<_, _> = stored.iter().map(|task| (&task.history[0].message_id, task)).collect();
    assert_eq!(by_message.len(), stored.len(), "a message has two tasks");
    for (message, told) in sent.iter().flatten() {
        assert!(told.as_ref().is_none_or(|told| by_message.get(message) == Some(&told)), "{told:?}");
    }
    let ends: HashSet<_> = (stored.iter())
        .map(|task| match task.status.state {
            TaskState::Completed => task.output().to_string(),
            _ => task.status.text(),
        })
        .collect();
    assert_eq!(ends, ["\"1\"", INTERRUPTED].map(str::to_owned).into());
}

async fn all_tasks(client: &Client) -> Vec<Task> {
    let (mut list, mut tasks) = (ListTasks::default(), Vec::new());
    (list.page_size, list.include_artifacts) = (Some(100), Some(true));
    loop {
        let page = until_answered(|| client.list_tasks(list.clone())).await;
        tasks.extend(page.tasks);
        if page.next_page_token.is_empty() {
            return tasks;
        }
        list.page_token = page.next_page_token;
    }
}
