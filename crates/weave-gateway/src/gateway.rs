use std::{fmt, net::SocketAddr, sync::Arc};

use tokio::task::JoinSet;
use weave_a2a::async_trait;
use weave_agent::{AgentBuilder, AgentHandle, BackgroundService, RunningAgent};
use weave_client::proxy::{self, Route};
use weave_transport::{LocalLimits, WebListener};

use crate::{
    Error, GatewaySettings,
    exchange::{Exchange, TokenErasure},
    resources::Resources,
    routes::Routes,
    tls::Certificate,
    token::Verifier,
    vault::Vault,
};

/// The port on which people's requests come in. It serves once its agent does.
pub struct Gateway {
    settings: GatewaySettings,
    listener: WebListener,
    certificate: Option<Arc<Certificate>>,
    verifier: Verifier,
    place: Place,
    added: proxy::Routes,
}

#[derive(Clone)]
struct Place {
    address: SocketAddr,
    url: String,
}

/// Tells where a [`RunningAgent`] that is a gateway takes people's requests.
pub trait GatewayAgent {
    /// The URL that people use.
    fn gateway_url(&self) -> Option<&str>;

    /// Where it listens for them.
    fn gateway_addr(&self) -> Option<SocketAddr>;
}

impl Gateway {
    /// Checks the settings and opens the port. No issuer need be up.
    pub async fn bind(settings: GatewaySettings) -> Result<Self, Error> {
        settings.check()?;
        settings.check_files()?;
        let (verifier, certificate) = (Verifier::new(&settings.issuers)?, Certificate::of(&settings.tls)?);
        let tls = certificate.clone().map(Certificate::server_config).transpose()?;
        let listener = WebListener::bind(settings.listen, tls).await;
        let listener = listener.map_err(|error| Error::Listen(settings.listen, error))?;
        let address = listener.local_addr();
        let url = settings.public_origin()?.unwrap_or_else(|| format!("http://{address}"));
        let (place, added) = (Place { address, url }, proxy::Routes::default());
        Ok(Self { settings, listener, certificate, verifier, place, added })
    }

    /// Also serves this route to people who have signed in, such as the one for MCP. It is a protected resource
    /// with metadata of its own, and takes no request from another site's page.
    #[must_use]
    pub fn route(mut self, route: Arc<dyn Route>) -> Self {
        self.added.add(route);
        self
    }

    /// The URL that people use, with no slash at its end.
    pub fn url(&self) -> &str {
        &self.place.url
    }

    /// Makes `builder` the gateway. People's calls then go out with its identity, and under its policy.
    ///
    /// Tokens for an [exchange](crate::IssuerSettings::exchange) go in the records that `builder` has by now.
    pub fn serve_on(mut self, mut builder: AgentBuilder) -> AgentBuilder {
        if let Some(key) = self.settings.sealing_key.clone() {
            let vault =
                Arc::new(Vault::new(builder.identity().id().clone(), builder.record_store().clone(), key));
            let exchange = Exchange { issuers: self.verifier.issuers().to_vec(), vault: vault.clone() };
            builder = builder.operations(exchange).stage(TokenErasure(vault.clone()));
            self.verifier.vault = Some(vault);
        }
        builder.provide(self.place.clone()).service(self)
    }
}

#[async_trait]
impl BackgroundService for Gateway {
    fn name(&self) -> &'static str {
        "the gateway"
    }

    async fn run(self: Box<Self>, agent: AgentHandle) {
        let Self { settings, listener, certificate, verifier, place, added } = *self;
        let mut following: JoinSet<()> =
            verifier.issuers().iter().map(|issuer| issuer.clone().follow()).collect();
        if let Some(certificate) = certificate {
            following.spawn(certificate.follow());
        }
        if let Some(vault) = verifier.vault.clone() {
            following.spawn(vault.sweep());
        }
        let resources = Resources::new(&settings, &place.url, added, &agent);
        let routes =
            Arc::new(Routes::new(&settings, place.url, verifier.into(), agent.outbound().clone(), resources));
        let limits = LocalLimits { max_connections: settings.max_connections, connection_lifetime: None };
        let served = routes.clone();
        let server = listener.serve(limits, move |peer, request| {
            let routes = served.clone();
            weave_guard::quota::limited(async move { routes.respond(peer, request).await })
        });
        agent.draining().await;
        routes.begin_drain();
        server.stop().await;
    }
}

impl GatewayAgent for RunningAgent {
    fn gateway_url(&self) -> Option<&str> {
        self.provided::<Place>().map(|place| place.url.as_str())
    }

    fn gateway_addr(&self) -> Option<SocketAddr> {
        self.provided::<Place>().map(|place| place.address)
    }
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway").field("url", &self.url()).finish_non_exhaustive()
    }
}
