//! `weave init`.

mod project;
mod sdk;

use std::path::PathBuf;

use serde_json::json;

use self::{project::Project, sdk::Sdk};
use crate::{failure::Failure, output::Output, status::Status};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The project's folder, which is made if need be
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The agent's name; by default the folder's
    #[arg(long)]
    name: Option<String>,
    /// The agent's trust domain
    #[arg(long, value_name = "DOMAIN", default_value = "example.org")]
    trust_domain: String,
    /// Take the SDK from this checkout of Weave
    #[arg(long, value_name = "DIR", conflicts_with_all = ["sdk_git", "sdk_rev"])]
    sdk_path: Option<PathBuf>,
    /// Take the SDK from this git repository
    #[arg(long, value_name = "URL")]
    sdk_git: Option<String>,
    /// The commit or tag to take from that repository
    #[arg(long, value_name = "REV", requires = "sdk_git")]
    sdk_rev: Option<String>,
}

pub(crate) fn run(args: &Args, out: &mut Output) -> Result<Status, Failure> {
    let sdk = match (&args.sdk_path, &args.sdk_git) {
        (Some(checkout), _) => Sdk::in_checkout(checkout)?,
        (None, Some(url)) => Sdk::Git { url: url.clone(), rev: args.sdk_rev.clone() },
        (None, None) => Sdk::of_this_program()?,
    };
    let project = Project::new(&args.dir, args.name.as_deref(), &args.trust_domain)?;
    let written = project.write(&sdk)?;
    let (name, dir) = (project.name(), args.dir.display());
    out.line(format_args!(
        "Wrote the agent {name} to {dir}, with the SDK from {sdk}. In that folder, run\n"
    ))?;
    out.line("    weave dev\n\nand, once it is ready, in another terminal\n")?;
    out.line(format_args!("    weave call {name} greet --text Ada"))?;
    out.json(&json!({"name": name, "dir": dir.to_string(), "files": written}))?;
    Ok(Status::Done)
}
