//! Where a caller may point a webhook. Without these rules it could make the agent post into its own network.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use reqwest::{
    Url,
    dns::{Addrs, Name, Resolve, Resolving},
};
use weave_a2a::Error;

const MAX_URL_BYTES: usize = 2048;

/// IANA's special-purpose blocks that are not globally reachable, with multicast and the reserved rest.
const NOT_PUBLIC_V4: [([u8; 4], u8); 14] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

/// Inside global unicast, by the first two groups: protocol assignments, documentation and 6to4.
const NOT_PUBLIC_V6: [([u16; 2], u8); 4] =
    [([0x2001, 0], 23), ([0x2001, 0xdb8], 32), ([0x2002, 0], 16), ([0x3fff, 0], 20)];

/// Where webhooks may point. By default: any public address, over HTTPS.
#[derive(Debug, Clone, Default)]
pub struct PushSettings {
    hosts: Vec<String>,
    networks: Vec<IpNet>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scheme {
    Https,
    Http,
}

impl PushSettings {
    /// Narrows webhooks to this host and others given so. `*.example.org` stands for its subdomains.
    pub fn allow_host(mut self, host: &str) -> Self {
        self.hosts.push(host.trim_end_matches('.').to_ascii_lowercase());
        self
    }

    /// Also allows a network that is not public, and plain HTTP to it. A prefix too long for its address
    /// allows nothing.
    pub fn allow_network(mut self, address: IpAddr, prefix_length: u8) -> Self {
        self.networks.extend(IpNet::new(address, prefix_length));
        self
    }

    /// Judges all that can be judged without DNS. [`ScreeningResolver`] judges the rest.
    pub(super) fn screen_url(&self, text: &str) -> Result<(Url, Scheme), Error> {
        let refuse = |problem: &str| Error::invalid_field("url", problem);
        if text.len() > MAX_URL_BYTES {
            return Err(refuse(&format!("is over {MAX_URL_BYTES} bytes")));
        }
        let url = Url::parse(text).map_err(|_| refuse("is not a URL"))?;
        let scheme = match url.scheme() {
            "https" => Scheme::Https,
            "http" if !self.networks.is_empty() => Scheme::Http,
            _ => return Err(refuse("must use https")),
        };
        if !url.username().is_empty() || url.password().is_some() {
            return Err(refuse("must not hold credentials; give them in `authentication`"));
        }
        // The parser has already turned every spelling of an address into the usual one.
        let host = url.host_str().unwrap_or_default().trim_end_matches('.');
        let is_listed = |allowed: &String| match allowed.strip_prefix("*.") {
            Some(parent) => host.strip_suffix(parent).is_some_and(|label| label.ends_with('.')),
            None => allowed == host,
        };
        if !self.hosts.is_empty() && !self.hosts.iter().any(is_listed) {
            return Err(refuse("names a host that this agent does not post to"));
        }
        let addresses = match host.trim_matches(['[', ']']).parse() {
            Ok(address) => vec![address],
            Err(_) if host.rsplit('.').next() == Some("localhost") => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            Err(_) => return Ok((url, scheme)),
        };
        if !addresses.into_iter().any(|address| self.allows(address, scheme)) {
            return Err(refuse("names an address that this agent does not post to"));
        }
        Ok((url, scheme))
    }

    fn allows(&self, address: IpAddr, scheme: Scheme) -> bool {
        let address = address.to_canonical();
        self.networks.iter().any(|network| network.contains(&address))
            || scheme == Scheme::Https && is_public_address(address)
    }
}

/// Screens the very addresses that are then dialled, so a name cannot change its answer in between.
pub(super) struct ScreeningResolver {
    pub(super) settings: Arc<PushSettings>,
    pub(super) scheme: Scheme,
}

impl Resolve for ScreeningResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let (settings, scheme) = (self.settings.clone(), self.scheme);
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let allowed: Vec<_> = found.filter(|address| settings.allows(address.ip(), scheme)).collect();
            if allowed.is_empty() {
                return Err("the host has no address that webhooks may use".into());
            }
            Ok(Box::new(allowed.into_iter()) as Addrs)
        })
    }
}

/// Whether `address` is on the open internet, and so not ours to guard from a URL that someone else chose.
pub fn is_public_address(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => !NOT_PUBLIC_V4
            .iter()
            .any(|&(block, length)| Ipv4Net::new_assert(block.into(), length).contains(&address)),
        IpAddr::V6(address) => {
            let is_in = |([a, b], length): ([u16; 2], u8)| {
                Ipv6Net::new_assert(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0), length).contains(&address)
            };
            is_in(([0x2000, 0], 3)) && !NOT_PUBLIC_V6.into_iter().any(is_in)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `localhost` stands in for a name that looks public at registration and resolves to a private address.
    #[tokio::test]
    async fn a_name_is_judged_by_the_addresses_that_it_resolves_to() {
        let resolve = async |settings: PushSettings| {
            let resolver = ScreeningResolver { settings: Arc::new(settings), scheme: Scheme::Https };
            resolver.resolve("localhost".parse().unwrap()).await.map(Iterator::count)
        };
        assert!(resolve(PushSettings::default()).await.is_err());
        assert!(resolve(PushSettings::default().allow_network([127, 0, 0, 0].into(), 8)).await.unwrap() > 0);
    }

    #[test]
    fn no_spelling_of_a_private_address_passes() {
        let hosts = [
            "127.0.0.1",
            "2130706433",
            "0x7f.1",
            "0177.0.0.1",
            "0.0.0.0",
            "localhost",
            "LOCALHOST.",
            "a.localhost",
            "10.1.2.3",
            "172.31.0.1",
            "192.168.0.1",
            "169.254.1.1",
            "100.64.0.1",
            "255.255.255.255",
            "[::1]",
            "[::]",
            "[::ffff:127.0.0.1]",
            "[64:ff9b::7f00:1]",
            "[2002:7f00:1::]",
            "[fd00::1]",
            "[fe80::1]",
        ];
        for host in hosts {
            assert!(PushSettings::default().screen_url(&format!("https://{host}/hook")).is_err(), "{host}");
        }
        for host in ["example.org", "172.32.0.1", "[2600::1]"] {
            assert!(PushSettings::default().screen_url(&format!("https://{host}/hook")).is_ok(), "{host}");
        }
    }

    #[test]
    fn a_list_of_hosts_admits_no_look_alike_and_plain_http_stays_in_its_network() {
        let listed = PushSettings::default().allow_host("*.Example.org").allow_host("hooks.test");
        let private = PushSettings::default().allow_network([10, 0, 0, 0].into(), 8);
        for (settings, url, passes) in [
            (&listed, "https://a.example.org/", true),
            (&listed, "https://hooks.test./", true),
            (&listed, "https://badexample.org/", false),
            (&listed, "https://hooks.test.evil.test/", false),
            (&listed, "https://user:secret@hooks.test/", false),
            (&listed, "http://hooks.test/", false),
            (&private, "http://10.0.0.1/", true),
            (&private, "http://172.32.0.1/", false),
            (&private, "https://192.168.0.1/", false),
            (&private, "file:///etc/passwd", false),
        ] {
            assert_eq!(settings.screen_url(url).is_ok(), passes, "{url}");
        }
    }
}
