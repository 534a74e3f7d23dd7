//! The agent that a command talks to.

use weave::{
    a2a::{Binding, Client},
    agent::Outbound,
};

use crate::{
    config::ConfigFile,
    deadline::Deadline,
    failure::{Failure, Kind},
};

#[derive(clap::Args)]
pub(crate) struct Target {
    /// A peer's name or a SPIFFE ID
    #[arg(value_name = "TARGET", id = "target")]
    pub(crate) name: String,
    /// Speak this binding to the agent, whatever the config and its card prefer
    #[arg(long)]
    binding: Option<BindingName>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum BindingName {
    Jsonrpc,
    Rest,
    Grpc,
    #[value(name = "jsonrpc-0.3")]
    JsonrpcV0_3,
}

impl Target {
    pub(crate) async fn client(&self, config: &ConfigFile, deadline: Deadline) -> Result<Client, Failure> {
        let outbound = outbound(&self.name, config, deadline).await?;
        let client = match self.binding {
            Some(binding) => outbound.client_with(&self.name, binding.into())?,
            None => outbound.client(&self.name)?,
        };
        Ok(client.with_patience(deadline.remaining()))
    }
}

/// The config's way out, for talking to `target`.
pub(crate) async fn outbound(
    target: &str,
    config: &ConfigFile,
    deadline: Deadline,
) -> Result<Outbound, Failure> {
    let is_given = config.given().is_some();
    let config = config.load_or_dev()?;
    // A mistyped name should not have to wait for an identity.
    match config.check_peer(&config.roster().resolve(target)?).await {
        Ok(()) => {}
        Err(unknown) if is_given => return Err(unknown.into()),
        // The developer's config is written anew by each run, so it is not the one to mend.
        Err(_) => {
            return Err(Failure::new(Kind::Usage, format!("`weave dev` runs no agent `{target}`"))
                .hint("name one under `agents` in weave-dev.yaml, or add it there and restart `weave dev`"));
        }
    }
    deadline.outbound(&config).await
}

impl From<BindingName> for Binding {
    fn from(name: BindingName) -> Self {
        match name {
            BindingName::Jsonrpc => Self::JsonRpc,
            BindingName::Rest => Self::Rest,
            BindingName::Grpc => Self::Grpc,
            BindingName::JsonrpcV0_3 => Self::JsonRpcV0_3,
        }
    }
}
