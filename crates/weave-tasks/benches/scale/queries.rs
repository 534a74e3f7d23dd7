//! What get, list and start-up cost in a small store and in a large one.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use futures::{TryFutureExt, TryStreamExt};
use serde_json::{Value, json};
use weave_a2a::{Request, Response, TaskId, TaskState};
use weave_tasks::{Caller, TaskLog, log::Only};

use crate::{
    Result,
    agent::{Agent, Job, TASKS_PER_CONTEXT, context_of},
    copies,
};

const SIZES: [usize; 2] = [100_000, 1_000_000];
const GETS: usize = 2000;
const LISTS: usize = 200;
const OPERATORS_PAGE: usize = 200;
const STARTS: usize = 21;

struct Store {
    size: usize,
    file: PathBuf,
    /// Spread evenly over its tasks, in no order.
    sample: Vec<TaskId>,
}

pub(crate) async fn measure(directory: &Path) -> Result<()> {
    let stores = [Store::fill(directory, SIZES[0]).await?, Store::fill(directory, SIZES[1]).await?];
    let agents = [stores[0].start().await?, stores[1].start().await?];
    println!("\n| Median | {} tasks | {} tasks | Ratio |\n|---|---|---|---|", SIZES[0], SIZES[1]);

    compare("get", GETS, async |side, round| {
        let get = Request::GetTask(serde_json::from_value(json!({"id": stores[side].sample[round]}))?);
        timed(agents[side].handle(get)).await.map(|(time, _)| time)
    })
    .await?;
    compare("list", LISTS, async |side, _| list(&agents[side], json!({}), SIZES[side]).await).await?;
    compare("list by state", LISTS, async |side, _| {
        list(&agents[side], json!({"status": TaskState::Completed}), SIZES[side]).await
    })
    .await?;
    compare("list by a state that none has", LISTS, async |side, _| {
        list(&agents[side], json!({"status": TaskState::Failed}), 0).await
    })
    .await?;
    compare("list by context", LISTS, async |side, round| {
        let context = context_of(round * SIZES[side] / LISTS);
        list(&agents[side], json!({"contextId": context}), TASKS_PER_CONTEXT).await
    })
    .await?;
    for (name, only) in [("all", Only::All), ("open ones", Only::Open), ("held ones", Only::Held)] {
        let page = async |side: usize| Ok(agents[side].store.scan_tasks(only, None, OPERATORS_PAGE).await?);
        compare(&format!("an operator's page of {name}"), LISTS, async |side, _| {
            Ok(timed(page(side)).await?.0)
        })
        .await?;
    }
    compare("reading every head, as to erase by origin", 1, async |side, _| {
        let heads = agents[side].engine.all_heads(Only::All, None).try_for_each(async |_| Ok(()));
        Ok(timed(heads.err_into()).await?.0)
    })
    .await?;
    compare("erasing a task, and writing the file anew", 1, async |side, _| {
        let (engine, task) = (&agents[side].engine, &stores[side].sample[0]);
        let erasing = engine.erase(Job::Echo.owner(), task).and_then(|()| engine.scrub());
        Ok(timed(erasing.err_into()).await?.0)
    })
    .await?;
    for agent in agents {
        agent.stop().await;
    }

    compare("start-up, to a first task done", STARTS, async |side, round| {
        let store = &stores[side];
        let (opening, agent) = timed(store.start()).await?;
        let (sending, _) = timed(agent.send(store.size + round)).await?;
        agent.stop().await;
        Ok(opening + sending)
    })
    .await
}

impl Store {
    async fn fill(directory: &Path, size: usize) -> Result<Self> {
        let mut store = Self { size, file: directory.join(format!("{size}.db")), sample: Vec::new() };
        let agent = store.start().await?;
        let time;
        (time, store.sample) = timed(copies::fill(&agent, size, size / GETS)).await?;
        fastrand::Rng::with_seed(1).shuffle(&mut store.sample);
        agent.stop().await;
        println!(
            "{size} tasks were stored in {time:.0?}, and take {} MiB",
            fs::metadata(&store.file)?.len() >> 20
        );
        Ok(store)
    }

    async fn start(&self) -> Result<Agent> {
        Agent::start(&self.file, Job::Echo).await
    }
}

/// The two stores take turns, so that whatever else the machine does weighs on both alike.
async fn compare(
    name: &str,
    rounds: usize,
    cost: impl AsyncFn(usize, usize) -> Result<Duration>,
) -> Result<()> {
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..rounds {
        for side in [round % 2, 1 - round % 2] {
            times[side].push(cost(side, round).await?);
        }
    }
    let [small, large] =
        times.map(|mut times| times.select_nth_unstable(rounds / 2).1.as_secs_f64() * 1000.0);
    println!("| {name} | {small:.2} ms | {large:.2} ms | {:.2} |", large / small);
    Ok(())
}

async fn list(agent: &Agent, filter: Value, total: usize) -> Result<Duration> {
    match timed(agent.handle(Request::ListTasks(serde_json::from_value(filter)?))).await? {
        (time, Response::Tasks(page)) if page.total_size as usize == total => Ok(time),
        _ => Err(format!("a list did not count {total} tasks").into()),
    }
}

async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<(Duration, T)> {
    let began = Instant::now();
    let value = work.await?;
    Ok((began.elapsed(), value))
}
