//! The engine behind a server, called by a remote client over connections that break.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use parking_lot::Mutex;
use weave_a2a::*;

use crate::fixtures::*;

const STORY: [&str; 5] = ["1 task SUBMITTED", "2 WORKING", "3 a", "4 b", "5 COMPLETED"];

/// Cuts each response after the next number of bytes in `cuts`.
struct Wire {
    server: Server<()>,
    cuts: Mutex<VecDeque<usize>>,
    /// A proxy may end a body in good order when its upstream breaks.
    cleanly: bool,
    made: Arc<AtomicUsize>,
}

#[async_trait]
impl HttpClient for Wire {
    async fn send(&self, request: http::Request<Bytes>, _: Repeat) -> Result<http::Response<Body>, Error> {
        let cut = (request.uri() != CARD_PATH).then(|| self.cuts.lock().pop_front()).flatten();
        let (head, mut body) = self.server.respond((), request.map(Full::new)).await.into_parts();
        let (mut left, cleanly, made) = (cut.unwrap_or(usize::MAX), self.cleanly, self.made.clone());
        let frames = async_stream::stream! {
            while let Some(frame) = body.frame().await {
                let data = frame.unwrap().into_data().unwrap();
                if data.len() > left {
                    made.fetch_add(1, SeqCst);
                    yield Ok(Frame::data(data.slice(..left)));
                    if !cleanly {
                        yield Err(BoxError::from("reset"));
                    }
                    return;
                }
                left -= data.len();
                yield Ok(Frame::data(data));
            }
        };
        Ok(http::Response::from_parts(head, Body::new(StreamBody::new(frames))))
    }
}

/// A client, and a count of the cuts that it has suffered.
fn remote(agent: &Agent, cuts: &[usize], cleanly: bool) -> (Client, Arc<AtomicUsize>) {
    let (made, cuts) = (Arc::<AtomicUsize>::default(), Mutex::new(cuts.iter().copied().collect()));
    let wire = Wire { server: Server::new(agent.alice.clone()), cuts, cleanly, made: made.clone() };
    (Client::new(Remote::new(wire, RemoteSettings::default())), made)
}

async fn work(agent: &Agent) -> TaskId {
    let job = agent.job().await;
    job.chunk("a", false).await;
    settle().await;
    job.chunk("b", true).await;
    job.complete().await
}

#[tokio::test(start_paused = true)]
async fn a_stream_cut_at_any_byte_has_no_gap_and_no_repeat() {
    for cleanly in [false, true] {
        for at in 0.. {
            let agent = Agent::new();
            let (client, made) = remote(&agent, &[at, at / 2], cleanly);
            let listen = async { told(client.send_streaming_message(go()).await.unwrap()).await };
            assert_eq!(tokio::join!(listen, work(&agent)).0, STORY, "cut at {at}");
            assert!(agent.has_no_new_job().await, "cut at {at}");
            if made.load(SeqCst) == 0 {
                assert!(at > 1000, "the stream had only {at} bytes");
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_send_whose_answer_is_lost_runs_once() {
    let agent = Agent::new();
    let (client, made) = remote(&agent, &[0, 1, 100], false);
    let (reply, id) = tokio::join!(soon(client.send_message(go())), work(&agent));
    assert_eq!(reply.unwrap(), Reply::Task(agent.get(&id).await));
    assert_eq!(made.load(SeqCst), 3);
    assert!(agent.has_no_new_job().await);
}

#[tokio::test(start_paused = true)]
async fn a_resumed_send_still_ends_at_a_question() {
    let agent = Agent::new();
    let (client, made) = remote(&agent, &[600], false);
    let events = client.send_streaming_message(go()).await.unwrap();
    let job = agent.job().await;
    tokio::spawn(async move { job.run.ask(Message::agent("Name?")).await.ok().map(|_| job) });
    assert_eq!(told(events).await, ["1 task SUBMITTED", "2 WORKING", "3 INPUT_REQUIRED"]);
    assert_eq!(made.load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn a_replay_from_the_last_event_is_empty() {
    let agent = Agent::new();
    let id = agent.start().await.complete().await;
    let (client, _) = remote(&agent, &[], false);
    assert!(told(client.subscribe_after(id, 3).await.unwrap()).await.is_empty());
}
