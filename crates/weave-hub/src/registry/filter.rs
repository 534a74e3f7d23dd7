//! A query's filters, checked.

use weave_a2a::Error;
use weave_id::{IdTemplate, TrustDomain};

use super::{
    index::Entry,
    wire::{ListedCapability, Liveness, Query},
};

/// For each kind of filter.
const MAX_VALUES: usize = 32;
/// That of the longest SPIFFE ID.
const MAX_PATTERN_BYTES: usize = 2048;

pub(super) struct Filter {
    pub(super) agents: Vec<Glob>,
    pub(super) capabilities: Vec<Glob>,
    pub(super) tags: Vec<Glob>,
    pub(super) health: Vec<Liveness>,
}

/// A text in which `*` stands for any run of characters.
pub(super) struct Glob {
    /// What comes before the first star.
    pub(super) prefix: String,
    /// What lies between stars, and what follows the last; `None` if there is no star.
    rest: Option<(Vec<String>, String)>,
}

impl Filter {
    pub(super) fn new(query: &Query, home: &TrustDomain, ids: &IdTemplate) -> Result<Self, Error> {
        let whole_id = |pattern: &str| match pattern {
            "*" => Glob::new(pattern),
            _ if pattern.contains(['/', ':']) => Glob::new(pattern),
            name => Glob::new(&ids.pattern(home, name)),
        };
        let mut health = query.health.clone();
        health.sort_unstable();
        health.dedup();
        Ok(Self {
            agents: checked("agents", &query.agents)?.map(whole_id).collect(),
            capabilities: checked("capabilities", &query.capabilities)?.map(Glob::new).collect(),
            tags: checked("tags", &query.tags)?.map(Glob::new).collect(),
            health,
        })
    }

    pub(super) fn admits(&self, entry: &Entry) -> bool {
        let asks_for_capabilities = !self.capabilities.is_empty() || !self.tags.is_empty();
        (self.health.is_empty() || self.health.contains(&entry.health))
            && passes(&self.agents, [entry.presence.id.as_str()])
            && (!asks_for_capabilities || entry.profile.capabilities.iter().any(|found| self.shows(found)))
    }

    pub(super) fn shows(&self, capability: &ListedCapability) -> bool {
        passes(&self.capabilities, [capability.name.as_str()])
            && passes(&self.tags, capability.tags.iter().map(String::as_str))
    }

    /// The most comparisons that [`admits`](Self::admits) can take.
    pub(super) fn cost(&self, entry: &Entry) -> usize {
        let tags = if self.tags.is_empty() { 0 } else { entry.profile.tags().count() };
        1 + self.agents.len()
            + self.capabilities.len() * entry.profile.capabilities.len()
            + self.tags.len() * tags
    }
}

impl Glob {
    fn new(pattern: &str) -> Self {
        let Some((prefix, rest)) = pattern.split_once('*') else {
            return Self { prefix: pattern.to_owned(), rest: None };
        };
        let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
        let middle = middle.split('*').filter(|part| !part.is_empty()).map(str::to_owned).collect();
        Self { prefix: prefix.to_owned(), rest: Some((middle, suffix.to_owned())) }
    }

    /// Whether `text` and those just after it in order may match.
    pub(super) fn spans(&self, text: &str) -> bool {
        if self.rest.is_some() { text.starts_with(&self.prefix) } else { text == self.prefix }
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        let Some((middle, suffix)) = &self.rest else { return text == self.prefix };
        let inside = text.strip_prefix(&self.prefix).and_then(|text| text.strip_suffix(suffix));
        let past = |text, part: &String| Some(str::split_once(text, part.as_str())?.1);
        inside.and_then(|inside| middle.iter().try_fold(inside, past)).is_some()
    }
}

fn checked<'a>(field: &str, values: &'a [String]) -> Result<impl Iterator<Item = &'a str> + use<'a>, Error> {
    if values.len() > MAX_VALUES || values.iter().any(|value| !(1..=MAX_PATTERN_BYTES).contains(&value.len()))
    {
        let problem = format!("expected up to {MAX_VALUES} values of 1 to {MAX_PATTERN_BYTES} bytes");
        return Err(Error::invalid_field(field, problem));
    }
    Ok(values.iter().map(String::as_str))
}

fn passes<'a>(globs: &[Glob], texts: impl IntoIterator<Item = &'a str>) -> bool {
    globs.is_empty() || texts.into_iter().any(|text| globs.iter().any(|glob| glob.matches(text)))
}
