//! Networks. As in Go, an IPv4 address inside IPv6 (`::ffff:10.0.0.1`) is that IPv4 address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use regorus::Value;

use super::{
    Answer, Builtin, Fault, MAX_ITEMS, builtin, require,
    value::{Kind, array, entries, kind, list, members, set, text},
};

pub(super) const BUILTINS: &[Builtin] = &[
    builtin("net.cidr_is_valid", 1, |a| Ok(Network::parse(&a[0]).is_ok().into())),
    builtin("net.cidr_contains", 2, |a| contains(&a[0], &a[1]).map(Value::from)),
    builtin("net.cidr_intersects", 2, |a| {
        let (x, y) = (Network::parse(&a[0])?, Network::parse(&a[1])?);
        Ok((x.contains(y.first) || y.contains(x.first)).into())
    }),
    builtin("net.cidr_contains_matches", 2, |a| matches(&a[0], &a[1])),
    builtin("net.cidr_expand", 1, |a| {
        let network = Network::parse(&a[0])?;
        require(network.last - network.first < MAX_ITEMS as u128)?;
        Ok(set((network.first..=network.last).map(|address| canonical(address).to_string().into())))
    }),
    builtin("net.cidr_merge", 1, |a| merge(&a[0])),
];

/// Its addresses, as IPv6.
#[derive(Clone, Copy)]
struct Network {
    first: u128,
    last: u128,
}

impl Network {
    fn parse(value: &Value) -> Answer<Self> {
        let text = text(value)?;
        let (start, length) = text.split_once('/').ok_or(Fault)?;
        require(length.bytes().all(|byte| byte.is_ascii_digit()))?;
        let width: u32 = if start.contains(':') { 128 } else { 32 };
        let free = width.checked_sub(length.parse().or(Err(Fault))?).ok_or(Fault)?;
        Ok(Self::around(address(start)?, free))
    }

    fn around(address: u128, free_bits: u32) -> Self {
        let mask = u128::MAX.checked_shl(free_bits).unwrap_or(0);
        Self { first: address & mask, last: address | !mask }
    }

    fn contains(self, address: u128) -> bool {
        canonical(address).is_ipv4() == canonical(self.first).is_ipv4()
            && (self.first..=self.last).contains(&address)
    }
}

fn address(text: &str) -> Answer<u128> {
    Ok(match text.parse().or(Err(Fault))? {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    })
}

fn canonical(address: u128) -> IpAddr {
    Ipv6Addr::from_bits(address).to_canonical()
}

fn contains(network: &Value, inner: &Value) -> Answer<bool> {
    let network = Network::parse(network)?;
    let inner =
        address(&text(inner)?).map(|one| Network::around(one, 0)).or_else(|Fault| Network::parse(inner))?;
    Ok(network.contains(inner.first) && network.contains(inner.last))
}

fn matches(networks: &Value, inners: &Value) -> Answer {
    // Each comes with the key by which the answer names it. In a collection it may be the first of an array.
    fn candidates(all: &Value) -> Vec<(Value, &Value)> {
        let first = |member| array(member).ok().and_then(<[_]>::first).unwrap_or(member);
        let members = entries(all).into_iter().map(|(key, member)| (key, first(member)));
        members.chain((kind(all) == Kind::String).then(|| (all.clone(), all))).collect()
    }
    let (networks, inners, mut found) = (candidates(networks), candidates(inners), Vec::new());
    require(networks.len().saturating_mul(inners.len()) < MAX_ITEMS)?;
    for (outer_key, network) in networks {
        text(network)?;
        for (inner_key, inner) in &inners {
            found.extend(contains(network, inner)?.then(|| list([outer_key.clone(), inner_key.clone()])));
        }
    }
    Ok(set(found))
}

/// An address, and for a network such as `::ffff:10.0.0.0/104` the second address that OPA appends by mistake.
type Bound = (u128, Option<u128>);

/// Some networks that touch; `shown` if it is only one, which is then not put in its usual form.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Stretch {
    first: Bound,
    last: Bound,
    shown: Option<String>,
}

fn merge(networks: &Value) -> Answer {
    let mut parsed = members(networks)?.into_iter().map(Stretch::parse).collect::<Answer<Vec<_>>>()?;
    parsed.sort();
    let mut joined = Vec::<Stretch>::new();
    for next in parsed {
        let before = match next.first {
            (start, Some(tail)) => (start, Some(tail - 1)),
            (start, None) => (start.saturating_sub(1), None),
        };
        match joined.last_mut().filter(|stretch| before <= stretch.last) {
            Some(stretch) => (stretch.last, stretch.shown) = (stretch.last.max(next.last), None),
            None => joined.push(next),
        }
    }
    let blocks = joined.into_iter().map(Stretch::blocks).collect::<Answer<Vec<_>>>()?;
    Ok(set(blocks.into_iter().flatten().map(Value::from)))
}

impl Stretch {
    fn parse(value: &Value) -> Answer<Self> {
        let text = text(value)?;
        // A bare IPv4 address stands for the network of its class, and is shown as it was given.
        if let Ok(IpAddr::V4(bare)) = address(&text).map(canonical) {
            let length = class_length(bare);
            let Network { first, last } = Network::around(bare.to_ipv6_mapped().to_bits(), 32 - length);
            return Ok(Self {
                first: (first, None),
                last: (last, None),
                shown: Some(format!("{bare}/{length}")),
            });
        }
        let network @ Network { first, last } = Network::parse(value)?;
        let tail = Some(first).filter(|&first| text.contains(':') && canonical(first).is_ipv4());
        let start = if tail.is_some() { Ipv4Addr::UNSPECIFIED.to_ipv6_mapped().to_bits() } else { first };
        Ok(Self { first: (start, tail), last: (start + (last - first), tail), shown: blocks(network).pop() })
    }

    /// OPA crashes on a bound with two addresses, and on an IPv6 network that starts with a zero byte.
    fn blocks(self) -> Answer<Vec<String>> {
        match self {
            Self { shown: Some(one), .. } => Ok(vec![one]),
            Self { first: (first, None), last: (last, None), .. } => {
                let mut starts = (0..=128).map(|free| Network::around(last, free).first);
                let start = starts.find(|&start| start <= first).unwrap_or(0);
                require(canonical(first).is_ipv4() || start == 0 || start.leading_zeros() < 8)?;
                Ok(blocks(Network { first, last }))
            }
            _ => Err(Fault),
        }
    }
}

fn class_length(address: Ipv4Addr) -> u32 {
    8 * (address.octets()[0].leading_ones().min(2) + 1)
}

/// The fewest networks that make up a range.
fn blocks(range: Network) -> Vec<String> {
    let (mut blocks, mut next) = (Vec::new(), Some(range.first));
    while let Some(first) = next.filter(|&first| first <= range.last) {
        let fits = |&free: &u32| Network::around(first, free).last <= range.last;
        let free = (0..=first.trailing_zeros()).rev().find(fits).unwrap_or(0);
        let start = canonical(first);
        blocks.push(format!("{start}/{}", if start.is_ipv4() { 32 } else { 128 } - free));
        next = Network::around(first, free).last.checked_add(1);
    }
    blocks
}
