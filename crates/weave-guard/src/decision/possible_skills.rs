//! The skills that a message might run when it names none, and its receiver chooses.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, time::timeout};
use weave_a2a::{Error, ErrorKind};

/// Each costs a decision, and the list is another program's.
const MAX_SKILLS: usize = 256;
/// Long enough for a sidecar that has just started to read its stored list.
const PATIENCE: Duration = Duration::from_secs(1);

/// The skills that a message might run when it names none. Policy must allow each.
#[derive(Clone)]
pub struct PossibleSkills(watch::Receiver<Option<Arc<[String]>>>);

impl PossibleSkills {
    /// Skills that may change. The channel holds `None` until the receiver's card has been read.
    pub fn following(skills: watch::Receiver<Option<Arc<[String]>>>) -> Self {
        Self(skills)
    }

    /// Skills that do not change.
    pub fn fixed(skills: Arc<[String]>) -> Self {
        Self(watch::channel(Some(skills)).1)
    }

    pub(crate) async fn current(&self) -> Result<Arc<[String]>, Error> {
        let mut known = self.0.clone();
        timeout(PATIENCE, known.wait_for(Option::is_some)).await.map(drop).ok();
        let skills = known.borrow().clone().ok_or_else(not_started)?;
        if skills.len() > MAX_SKILLS {
            let problem = format!("is needed, since the agent has over {MAX_SKILLS} skills");
            return Err(Error::invalid_field("message.metadata.skillId", problem));
        }
        Ok(skills)
    }
}

fn not_started() -> Error {
    Error::new(ErrorKind::Unavailable, "the agent's skills are not known yet; try again")
}
