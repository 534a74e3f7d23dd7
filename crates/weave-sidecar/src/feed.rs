//! News of an upstream's task: its stream while that lasts, and polling after it.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::time::{Instant, sleep, timeout};
use weave_a2a::{Binding, Client, Error, ErrorKind, GetTask, Reply, SendMessage, Task, TaskId, Update};

/// How long an upstream may be out of reach before the tasks that it works on fail.
pub(crate) const OUTAGE: Duration = Duration::from_secs(60);
/// Some agents say nothing until they have finished.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3600);
/// After a broken stream, a 0.3 task that does not change for this long counts as abandoned.
const STANDSTILL: Duration = Duration::from_secs(30);
/// How long a stream may be silent before we ask whether the upstream is still there.
const SILENCE: Duration = Duration::from_secs(15);
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(20))
    .with_max_delay(Duration::from_secs(1))
    .without_max_times();

pub(crate) type Feed = BoxStream<'static, Result<Update, Error>>;

/// How a message is sent.
#[derive(Clone, Copy)]
pub(crate) enum Manner {
    Streaming,
    Blocking,
    Immediate,
}

/// Sends once, and gives the first update and those that follow.
pub(crate) async fn send(
    client: &Client,
    send: SendMessage,
    manner: Manner,
) -> Result<(Update, Feed), Error> {
    in_time(ANSWER_TIMEOUT, async {
        let reply = match manner {
            Manner::Streaming => {
                let events = client.send_streaming_message(send).await?;
                let mut feed = events.map(|event| event.map(|event| event.update)).boxed();
                let silent = || Error::new(ErrorKind::ConnectionLost, "the stream is empty");
                return Ok((feed.next().await.ok_or_else(silent)??, feed));
            }
            Manner::Blocking => client.send_message(send).await?,
            Manner::Immediate => client.send_message(send.returning_immediately()).await?,
        };
        match reply {
            Reply::Task(task) => Ok((Update::Task(task), stream::empty().boxed())),
            Reply::Message(message) => Ok((Update::Message(message), stream::empty().boxed())),
            _ => Err(Error::new(ErrorKind::InvalidAgentResponse, "the reply is of an unknown kind")),
        }
    })
    .await
}

/// Ends only with an error. A subscription would not do for picking up: in 0.3 it loses what came before it.
pub(crate) fn then_polling(mut first: Feed, client: Client, binding: Binding, task: TaskId) -> Feed {
    Box::pin(async_stream::try_stream! {
        let mut get = GetTask::from(task);
        // Some agents answer only in the history.
        get.history_length = Some(1);
        let mut broke = None;
        while let Some(update) = next_unless_frozen(&mut first, &client, &get).await? {
            match update {
                Ok(update) => yield update,
                Err(error) => {
                    broke = Some(error);
                    break;
                }
            }
        }
        drop(first);
        // A 0.3 agent whose code has raised an error leaves its task as it was, for ever. A 1.0 agent fails it.
        let mut standstill = (broke.is_some() && binding == Binding::JsonRpcV0_3).then(Standstill::default);
        if let Some(error) = broke.filter(|error| !is_passing(error)) {
            Err(error)?;
        }
        let mut reads = poll(client, get);
        while let Some(task) = reads.next().await.transpose()? {
            standstill = standstill.map(|standstill| standstill.after(&task)).transpose()?.flatten();
            yield Update::Task(task);
        }
    })
}

/// Reads a task again and again, through an outage. Ends only with an error.
pub(crate) fn poll(client: Client, get: GetTask) -> BoxStream<'static, Result<Task, Error>> {
    Box::pin(async_stream::try_stream! {
        let (mut pauses, mut answered) = (PAUSES.build(), Instant::now());
        loop {
            match in_time(OUTAGE, client.get_task(get.clone())).await {
                Ok(task) => {
                    answered = Instant::now();
                    yield task;
                }
                Err(error) if is_worth_another_read(&error) && answered.elapsed() < OUTAGE => {}
                Err(error) => Err(error)?,
            }
            sleep(pauses.next().unwrap_or_default()).await;
        }
    })
}

/// A frozen process keeps its connections open, so its stream looks like that of a task that is thinking.
async fn next_unless_frozen(
    feed: &mut Feed,
    client: &Client,
    get: &GetTask,
) -> Result<Option<Result<Update, Error>>, Error> {
    let freeze = async {
        loop {
            sleep(SILENCE).await;
            // Any outcome will do: had the process gone, the stream would have broken.
            if let Err(silent) = in_time(OUTAGE, async { Ok(client.get_task(get.clone()).await) }).await {
                return silent;
            }
        }
    };
    tokio::select! {
        biased;
        update = feed.next() => Ok(update),
        silent = async { Box::pin(freeze).await } => Err(silent),
    }
}

/// Whether anything still works on a task whose stream broke. A 0.3 agent that raises gives no other sign.
#[derive(Default)]
struct Standstill(Option<(Instant, Task)>);

impl Standstill {
    /// `None` once the task has shown life.
    fn after(self, task: &Task) -> Result<Option<Self>, Error> {
        let (since, first) = self.0.unwrap_or_else(|| (Instant::now(), task.clone()));
        if first != *task || task.status.state.is_settled() {
            return Ok(None);
        }
        if since.elapsed() > STANDSTILL {
            return Err(Error::new(ErrorKind::ConnectionLost, "the stream broke, and the task stands still"));
        }
        Ok(Some(Self(Some((since, first)))))
    }
}

pub(crate) async fn in_time<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    timeout(limit, call).await.map_err(|_| Error::new(ErrorKind::ConnectionLost, "no answer came in time"))?
}

/// A read changes nothing, so even a server error, in any form, may be tried again.
fn is_worth_another_read(error: &Error) -> bool {
    is_passing(error) || matches!(error.kind(), ErrorKind::Internal | ErrorKind::InvalidAgentResponse)
}

pub(crate) fn is_passing(error: &Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), Unreachable | ConnectionLost | Unavailable | RateLimited)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use weave_a2a::{Call, Handler, Request, Response, async_trait};

    use super::*;

    /// Answers its nth read as the function says, and never for `None`.
    struct Upstream(fn(usize) -> Option<Result<(), ErrorKind>>, AtomicUsize);

    #[async_trait]
    impl Handler<()> for Upstream {
        async fn handle(&self, _: Call<()>, _: Request) -> Result<Response, Error> {
            let Some(answer) = self.0(self.1.fetch_add(1, Ordering::Relaxed)) else {
                return std::future::pending().await;
            };
            answer.map(|()| Response::Task(Task::default())).map_err(|kind| Error::new(kind, "no"))
        }
    }

    /// What a day of listening gives first, and after how many seconds.
    async fn first_news(
        stream: Feed,
        reads: fn(usize) -> Option<Result<(), ErrorKind>>,
    ) -> Option<(Result<(), ErrorKind>, u64)> {
        let (client, began) = (Client::new(Upstream(reads, AtomicUsize::new(0))), Instant::now());
        let news = timeout(
            Duration::from_secs(86_400),
            then_polling(stream, client, Binding::JsonRpc, "1".into()).next(),
        )
        .await;
        Some((news.ok()??.map(drop).map_err(|error| error.kind()), began.elapsed().as_secs()))
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_stream_is_given_up_only_if_the_upstream_answers_nothing() {
        let silent = || stream::pending().boxed();
        assert_eq!(first_news(silent(), |_| None).await, Some((Err(ErrorKind::ConnectionLost), 75)));
        assert_eq!(first_news(silent(), |_| Some(Ok(()))).await, None);
        assert_eq!(first_news(silent(), |_| Some(Err(ErrorKind::TaskNotFound))).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn server_errors_on_a_poll_are_borne_as_long_as_an_outage() {
        use ErrorKind::*;
        let poll = |reads| first_news(stream::empty().boxed(), reads);
        let blips = |n| Some([Err(Internal), Err(InvalidAgentResponse), Ok(())][n]);
        assert_eq!(poll(blips).await, Some((Ok(()), 0)));
        assert_eq!(poll(|_| Some(Err(Internal))).await, Some((Err(Internal), 60)));
        assert_eq!(poll(|_| Some(Err(TaskNotFound))).await, Some((Err(TaskNotFound), 0)));
    }
}
