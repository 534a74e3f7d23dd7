//! `limits`: how much each caller may ask.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};
use weave_agent::{AgentBuilder, CallerLimits, CallerQuota};
use weave_id::PeerPattern;

use crate::config::{
    problem::{Checked, Problem, refuse_unused},
    value::{Count, Parsed, Word},
};

const SLOWEST: f64 = 0.001;
const FASTEST: f64 = 1e6;

type Burst = Count<1, 1_000_000>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    /// How many requests a second each caller may make on average. Unlimited by default.
    requests_per_second: Option<Rate>,
    /// How many requests a caller may make at once after a rest. One second's worth by default.
    burst: Option<Burst>,
    /// How many requests and streams each caller may have open. 25,000 by default.
    max_concurrent: Option<Count>,
    /// How many callers are kept count of. 20,000 by default.
    max_callers: Option<Count<1, 1_000_000>>,
    /// Other limits for some callers. The first entry that fits decides.
    overrides: Option<Vec<Override>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a section with `callers` and their limits")]
struct Override {
    /// Peer patterns. Each caller that fits one has these limits to itself.
    callers: Vec<Parsed<PeerPattern>>,
    /// Their rate, in place of the section's.
    requests_per_second: Option<Rate>,
    /// Their burst. By default one second's worth of their own rate, or else the section's burst.
    burst: Option<Burst>,
    /// How many requests and streams each may have open, in place of the section's.
    max_concurrent: Option<Count>,
}

/// Requests a second; infinite for `unlimited`.
#[derive(Clone, Copy)]
struct Rate(f64);

impl Limits {
    pub(crate) fn configure(&self, builder: AgentBuilder) -> AgentBuilder {
        let mut limits = CallerLimits::new(quota(self.requests_per_second, self.burst, self.max_concurrent));
        for entry in self.overrides.iter().flatten() {
            let burst = entry.burst.or(self.burst.filter(|_| entry.requests_per_second.is_none()));
            let quota = quota(self.rate_of(entry), burst, entry.max_concurrent.or(self.max_concurrent));
            for Parsed(pattern) in &entry.callers {
                limits = limits.for_callers(pattern.clone(), quota.clone());
            }
        }
        builder.caller_limits(
            self.max_callers.map(Count::size).into_iter().fold(limits, CallerLimits::max_callers),
        )
    }

    pub(super) fn validate(&self) -> Checked {
        refuse_idle_burst("limits", self.requests_per_second, self.burst)?;
        let mut earlier: Vec<&PeerPattern> = Vec::new();
        for (index, entry) in self.overrides.iter().flatten().enumerate() {
            let key = format!("limits.overrides.{index}");
            if entry.callers.is_empty() {
                return Err(Problem::new(format!("{key}.callers"), "must hold at least one peer pattern"));
            }
            if entry.requests_per_second.is_none() && entry.burst.is_none() && entry.max_concurrent.is_none()
            {
                return Err(Problem::new(key, "must set `requests_per_second`, `burst` or `max_concurrent`"));
            }
            refuse_idle_burst(&key, self.rate_of(entry), entry.burst)?;
            let patterns = entry.callers.iter().map(|Parsed(pattern)| pattern);
            for pattern in patterns.clone() {
                if let Some(first) = earlier.iter().copied().find(|first| hides(first, pattern)) {
                    let message =
                        format!("{pattern} has no effect after {first}; the first that fits decides");
                    return Err(Problem::new(format!("{key}.callers"), message));
                }
            }
            earlier.extend(patterns);
        }
        Ok(())
    }

    fn rate_of(&self, entry: &Override) -> Option<Rate> {
        entry.requests_per_second.or(self.requests_per_second)
    }
}

fn quota(rate: Option<Rate>, burst: Option<Burst>, max_concurrent: Option<Count>) -> CallerQuota {
    let mut quota = CallerQuota::default();
    if let Some(Rate(per_second)) = rate {
        quota = quota.rate(per_second, burst.map_or(per_second.ceil() as u32, |burst| burst.0));
    }
    max_concurrent.into_iter().fold(quota, |quota, requests| quota.max_concurrent(requests.size()))
}

fn refuse_idle_burst(section: &str, rate: Option<Rate>, burst: Option<Burst>) -> Checked {
    let is_unlimited = rate.is_none_or(|rate| rate.0.is_infinite());
    let keys = [("burst", is_unlimited && burst.is_some())];
    refuse_unused(section, &keys, "without a number for `requests_per_second`")
}

/// The two cases that are certain: the same pattern again, and a single ID that `first` fits.
fn hides(first: &PeerPattern, later: &PeerPattern) -> bool {
    first == later || later.as_str().parse().is_ok_and(|id| first.matches(&id))
}

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Word(word) = Word::deserialize(deserializer)?;
        match word.parse() {
            Ok(per_second @ SLOWEST..=FASTEST) => Ok(Self(per_second)),
            _ if word == "unlimited" => Ok(Self(f64::INFINITY)),
            _ => Err(de::Error::custom(format!("must be from {SLOWEST} to {FASTEST}, or `unlimited`"))),
        }
    }
}

impl JsonSchema for Rate {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Rate".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [{"type": "number", "minimum": SLOWEST, "maximum": FASTEST}, {"const": "unlimited"}]})
    }
}
