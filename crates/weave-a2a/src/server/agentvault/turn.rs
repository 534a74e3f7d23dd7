//! The client sends first and subscribes second, and does so again for each follow-up. So a subscription
//! shows the present turn from its start: all that came after what the agent said before the
//! caller's latest message.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};

use super::{Server, misfit, shapes};
use crate::{Call, Error, ErrorKind, Event, EventStream, Request, Response, Role, TaskId, TaskState, Update};

/// Twice the size to which a Weave task may grow.
const MAX_TURN_BYTES: usize = 64 << 20;

/// Framed events from the start of the present turn until the task ends or needs input.
pub(super) async fn follow<C: Clone + Send + 'static>(
    server: &Server<C>,
    call: Call<C>,
    task: TaskId,
) -> Result<BoxStream<'static, Bytes>, Error> {
    // A plain subscription opens with a snapshot, whose number parts what has happened from what is to come.
    let (snapshot, live) = match subscribe(server, call.clone(), &task, None).await? {
        Some(mut events) => (events.try_next().await?.ok_or_else(misfit)?, events),
        None => match server.dispatch(call.clone(), Request::GetTask(task.clone().into())).await? {
            Response::Task(whole) if whole.status.state.is_terminal() => {
                (Event::new(Some(u64::MAX), Update::Task(whole)), futures::stream::empty().boxed())
            }
            _ => return Err(Error::new(ErrorKind::UnsupportedOperation, "the agent does not stream")),
        },
    };
    let replay = match snapshot.sequence {
        Some(present @ 1..) => subscribe(server, call, &task, Some(0)).await?.map(|events| (events, present)),
        _ => None,
    };
    let past = match replay {
        Some((events, present)) => present_turn(&task, events, present, answered(&snapshot.update)).await?,
        None => shapes::events(&task, &snapshot.update),
    };
    let mut is_over = ends_turn(&snapshot.update);
    let frames = async_stream::try_stream! {
        let mut live = live;
        yield past;
        while !is_over {
            let lost = || Error::new(ErrorKind::ConnectionLost, "the stream ended before the task did");
            let event = live.try_next().await?.ok_or_else(lost)?;
            is_over = ends_turn(&event.update);
            yield shapes::events(&task, &event.update);
        }
    };
    Ok(frames
        .map(|frame: Result<_, Error>| frame.unwrap_or_else(|error| shapes::error_event(&error)))
        .boxed())
}

/// `None` if the handler does not offer it: a plain one for a task that has ended, or a replay at all.
async fn subscribe<C: Send + 'static>(
    server: &Server<C>,
    mut call: Call<C>,
    task: &TaskId,
    after: Option<u64>,
) -> Result<Option<EventStream>, Error> {
    call.last_event_id = after;
    match server.dispatch(call, Request::SubscribeToTask(task.clone().into())).await {
        Ok(Response::Stream(events)) => Ok(Some(events)),
        Ok(_) => Err(misfit()),
        Err(error) if error.kind() == ErrorKind::UnsupportedOperation => Ok(None),
        Err(error) => Err(error),
    }
}

/// Reads a replay up to the event numbered `present`, keeping its last turn.
async fn present_turn(
    task: &TaskId,
    mut replay: EventStream,
    present: u64,
    mut answered: usize,
) -> Result<Bytes, Error> {
    let mut frames = Vec::new();
    let mut was_asking = false;
    while let Some(event) = replay.try_next().await? {
        if let Some(state) = event.update.state() {
            if was_asking {
                frames.clear();
            }
            was_asking = state == TaskState::InputRequired;
        }
        frames.extend_from_slice(&shapes::events(task, &event.update));
        if answered > 0
            && matches!(&event.update, Update::StatusUpdate(update) if update.status.message.is_some())
        {
            answered -= 1;
            frames.clear();
        }
        if frames.len() > MAX_TURN_BYTES {
            return Err(Error::invalid_response(format!(
                "the turn is over {MAX_TURN_BYTES} bytes; get the task"
            )));
        }
        if event.sequence >= Some(present) {
            break;
        }
    }
    Ok(frames.into())
}

/// How many of the agent's messages came before the caller's latest.
fn answered(snapshot: &Update) -> usize {
    let Update::Task(task) = snapshot else { return 0 };
    let before_latest = task.history.iter().rev().skip_while(|message| message.role != Role::User);
    before_latest.filter(|message| message.role == Role::Agent).count()
}

fn ends_turn(update: &Update) -> bool {
    update.state().is_some_and(|state| state.is_terminal() || state == TaskState::InputRequired)
}
