//! The agent that a command talks to.

use serde_json::Value;
use weave::{
    a2a::{Binding, Client},
    agent::{Outbound, Search, TAG_PREFIX},
};

use crate::{
    config::ConfigFile,
    deadline::Deadline,
    failure::{Failure, Kind},
    signed_in::SignedIn,
};

#[derive(clap::Args)]
pub(crate) struct Target {
    /// A peer's name or a SPIFFE ID; `call` also takes tag:TAG
    #[arg(value_name = "TARGET", id = "target")]
    pub(crate) name: String,
    /// Speak this binding to the agent, whatever the config and its card prefer
    #[arg(long)]
    binding: Option<BindingName>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum BindingName {
    Jsonrpc,
    Rest,
    Grpc,
    #[value(name = "jsonrpc-0.3")]
    JsonrpcV0_3,
}

impl Target {
    pub(crate) async fn client(&self, config: &ConfigFile, deadline: Deadline) -> Result<Client, Failure> {
        self.client_of(&self.name, &outbound(&self.name, config, deadline).await?, deadline)
    }

    /// As [`client`](Self::client), for a command that a person may also run through a gateway.
    pub(crate) async fn reach(&self, config: &ConfigFile, deadline: Deadline) -> Result<Client, Failure> {
        let Some(gateway) = config.gateway()? else { return self.client(config, deadline).await };
        let client = SignedIn::at(gateway)?.client(&self.name, self.binding.map(Into::into))?;
        Ok(client.with_patience(deadline.remaining()))
    }

    pub(crate) fn is_tag(&self) -> bool {
        self.name.starts_with(TAG_PREFIX)
    }

    /// The name of the agent that is to run `capability`, and a client of it. The target may be a tag.
    pub(crate) async fn callee(
        &self,
        capability: &str,
        input: &Value,
        config: &ConfigFile,
        deadline: Deadline,
    ) -> Result<(String, Client), Failure> {
        if !self.is_tag() || config.gateway()?.is_some() {
            return Ok((self.name.clone(), self.reach(config, deadline).await?));
        }
        let config = config.load_or_dev()?;
        if config.hub_id().is_none() {
            return Err(Failure::new(Kind::Usage, "a call by tag needs a hub")
                .hint("add `hub: {address: \"HOST:PORT\"}` to the config"));
        }
        let outbound = deadline.outbound(&config).await?;
        let chosen = deadline.bound(outbound.choose(&self.name, capability, input)).await;
        let chosen = chosen.map_err(|failure| match failure.kind {
            Kind::Unreachable => failure.hint("`weave discover` lists the agents and their tags"),
            _ => failure,
        })?;
        Ok((chosen.to_string(), self.client_of(chosen.as_str(), &outbound, deadline)?))
    }

    fn client_of(&self, name: &str, outbound: &Outbound, deadline: Deadline) -> Result<Client, Failure> {
        let client = match self.binding {
            Some(binding) => outbound.client_with(name, binding.into())?,
            None => outbound.client(name)?,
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
    let id = config.roster().resolve(target)?;
    let Err(unknown) = config.check_peer(&id).await else { return deadline.outbound(&config).await };
    if config.hub_id().is_some() {
        let outbound = deadline.outbound(&config).await?;
        let search = Search::default().agent(id.as_str());
        if is_given || deadline.bound(outbound.discover(&search)).await.is_ok_and(|found| !found.is_empty()) {
            return Ok(outbound);
        }
    }
    if is_given {
        return Err(unknown.into());
    }
    // The developer's config is written anew by each run, so it is not the one to mend.
    Err(Failure::new(Kind::Usage, format!("`weave dev` runs no agent `{target}`"))
        .hint("name one under `agents` in weave-dev.yaml, or add it there and restart `weave dev`"))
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
