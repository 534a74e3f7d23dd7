//! `deploy`: two effects with an approval between them.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weave::{agent::Approval, prelude::*};

pub(crate) struct Deployer {
    data_dir: PathBuf,
    approvers: String,
}

#[capabilities]
impl Deployer {
    /// Plans a deployment, and applies it once a user approves.
    #[capability(durable)]
    async fn deploy(&self, ctx: Context, deployment: Deployment) -> Result<Verdict> {
        self.effect(&ctx, "plan").await?;
        let answer = ctx.approval(Approval::of(&deployment).approvers(&self.approvers)).await?;
        if answer.is_approved() {
            self.effect(&ctx, "apply").await?;
        }
        Ok(Verdict {
            decision: answer.decision().to_string(),
            approver: answer.approver().map(ToString::to_string),
        })
    }
}

impl Deployer {
    pub(crate) fn new(config: &Config) -> Self {
        let approvers = format!("spiffe://{}/user/*", config.spiffe_id().trust_domain());
        Self { data_dir: config.data_dir(), approvers }
    }

    async fn effect(&self, ctx: &Context, name: &str) -> Result<()> {
        let (dir, line) = (self.data_dir.clone(), format!("{name} {}\n", ctx.task_id()));
        ctx.step(name, |key| async move {
            Ok(tokio::task::spawn_blocking(move || append_once(&dir, &key, &line)).await??)
        })
        .await
    }
}

/// A step that was cut short runs again with the same key. Only then need the log be searched for its line.
fn append_once(dir: &Path, key: &str, line: &str) -> io::Result<()> {
    let (keys, path) = (dir.join("effect-keys"), dir.join("effects.log"));
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&keys)?;
    let mut log = File::options().create(true).append(true).mode(0o600).open(&path)?;
    let is_written = match File::options().write(true).create_new(true).mode(0o600).open(keys.join(key)) {
        Ok(_) => false,
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            fs::read_to_string(&path)?.contains(line)
        }
        Err(error) => return Err(error),
    };
    if !is_written {
        log.write_all(line.as_bytes())?;
    }
    log.sync_data()
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Deployment {
    environment: String,
}

#[derive(Serialize, JsonSchema)]
struct Verdict {
    /// `approved`, `rejected`, `changes_requested` or `expired`.
    decision: String,
    approver: Option<String>,
}
