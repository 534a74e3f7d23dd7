use std::{future::pending, sync::Arc};

use async_trait::async_trait;
use weave_id::SpiffeId;
use weave_transport::{
    Address, AddressError, Directory, DnsTemplate, ResolveError, Resolver, ServerSettings, TemplateError,
    Transport, TransportError,
};

use crate::fixture::*;

fn templated(template: &str) -> Directory {
    Directory::default().with_template(template.parse().unwrap(), "example.org".parse().unwrap())
}

async fn lookup(directory: &Directory, name: &str) -> Option<String> {
    directory.resolve(&id(&format!("spiffe://{name}"))).await.ok().map(|address| address.to_string())
}

#[test]
fn addresses_parse_or_say_what_is_wrong() {
    for (text, host) in [("LocalHost:1", "localhost"), ("127.0.0.1:1", "127.0.0.1"), ("[0::1]:1", "::1")] {
        let address: Address = text.parse().unwrap();
        assert_eq!((address.host(), address.port()), (host, 1));
        assert_eq!(address.to_string().parse(), Ok(address));
    }
    for (text, error) in [
        ("localhost", AddressError::MissingPort),
        ("[::1]", AddressError::MissingPort),
        ("localhost:0", AddressError::Port),
        ("localhost:65536", AddressError::Port),
        ("::1:8443", AddressError::Brackets),
        ("https://localhost:8443", AddressError::Url),
        ("me@localhost:8443", AddressError::Url),
        (":8443", AddressError::Host),
        ("local\r\nhost:8443", AddressError::Host),
        ("[localhost]:8443", AddressError::Host),
    ] {
        assert_eq!(text.parse::<Address>(), Err(error), "{text}");
    }
}

#[test]
fn a_bad_template_says_what_is_wrong() {
    for (text, error) in [
        ("localhost:1", TemplateError::NoPlaceholder),
        ("{agent}.localhost:1", TemplateError::UnknownPlaceholder),
        ("{name}.localhost", TemplateError::Address(AddressError::MissingPort)),
    ] {
        assert_eq!(text.parse::<DnsTemplate>(), Err(error));
    }
}

#[tokio::test]
async fn a_template_applies_only_to_agents_named_by_one_label() {
    let directory = templated("{name}.localhost:8443").with_peer(id(CALLEE), "127.0.0.1:1".parse().unwrap());
    assert_eq!(lookup(&directory, "example.org/agent/a-1").await.unwrap(), "a-1.localhost:8443");
    assert_eq!(lookup(&directory, "example.org/agent/callee").await.unwrap(), "127.0.0.1:1");
    let too_long = format!("agent/{}", "a".repeat(64));
    for path in ["agent/a.b", "agent/a_b", "agent/-a", "agent/a/b", "user/a", &too_long] {
        assert_eq!(lookup(&directory, &format!("example.org/{path}")).await, None, "{path}");
    }
}

#[tokio::test]
async fn a_template_covers_other_domains_only_if_it_names_them() {
    assert_eq!(lookup(&templated("{name}.localhost:1"), "partner.org/agent/a").await, None);
    let found = lookup(&templated("{name}.{trust_domain}.localhost:1"), "partner.org/agent/a").await;
    assert_eq!(found.unwrap(), "a.partner.org.localhost:1");
}

#[tokio::test]
async fn a_name_from_the_template_is_dialled() {
    let (ca, name) = (ca("example.org"), "spiffe://example.org/agent/localhost");
    let site = Workload::new(&ca, name).serve(ServerSettings::default()).await;
    let directory = templated(&format!("{{name}}:{}", site.address.port()));
    let transport = Transport::new(Workload::new(&ca, CALLER).identity, Arc::new(directory), once());
    assert_eq!(transport.connect(&id(name)).await.unwrap().id(), &id(name));
}

#[tokio::test]
async fn an_unknown_peer_is_final_and_a_hung_resolver_is_transient() {
    struct Hung;
    #[async_trait]
    impl Resolver for Hung {
        async fn resolve(&self, _: &SpiffeId) -> Result<Address, ResolveError> {
            pending().await
        }
    }
    let resolvers: [(Arc<dyn Resolver>, _); 2] =
        [(Arc::new(Directory::default()), false), (Arc::new(Hung), true)];
    for (resolver, transient) in resolvers {
        let transport = Transport::new(Workload::pair().0.identity, resolver, once().connect_timeout(BRIEF));
        let error = call(&transport, "/").await.unwrap_err();
        assert!(matches!(error, TransportError::Unresolved { .. }) && error.to_string().contains(CALLEE));
        assert_eq!(error.is_transient(), transient);
    }
}
