use super::Client;
use crate::{Error, ErrorKind, Task, WEAVE_EXTENSION};

impl Client {
    /// The task with its [answer](Task::answer), also if the agent has put that only in the history. Most tasks
    /// come back as they are. For one that [lacks an answer](Task::lacks_answer), the history may be fetched.
    pub async fn with_answer(&self, mut task: Task) -> Result<Task, Error> {
        if !task.lacks_answer() || self.card().await?.extension(WEAVE_EXTENSION).is_some() {
            return Ok(task);
        }
        task.promote_last_message();
        if !task.lacks_answer() {
            return Ok(task);
        }
        use ErrorKind::{MethodNotFound, TaskNotFound, UnsupportedOperation};
        match self.get_task(task.id.clone()).await {
            Ok(mut stored) => {
                stored.promote_last_message();
                Ok(if stored.status.state == task.status.state { stored } else { task })
            }
            // The agent keeps no tasks, so it has no history either.
            Err(error) if matches!(error.kind(), MethodNotFound | TaskNotFound | UnsupportedOperation) => {
                Ok(task)
            }
            Err(error) => Err(error),
        }
    }
}
