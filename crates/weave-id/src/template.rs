use std::{str::FromStr, sync::Arc};

use crate::{
    ParseError, SpiffeId, TrustDomain,
    text::{self, SCHEME},
};

const NAME: &str = "{name}";

/// How agents' names map to the paths of their IDs, such as `/ns/agents/sa/{name}`. By default, `/agent/{name}`.
///
/// Within a trust domain a name has exactly one ID, and an ID at most one name.
#[derive(Clone, PartialEq, Eq)]
pub struct IdTemplate {
    text: Arc<str>,
    /// What comes before, between and after the names.
    fixed: Arc<[Box<str>]>,
}

impl IdTemplate {
    /// The ID of the agent `name`.
    pub fn id(&self, trust_domain: &TrustDomain, name: &str) -> Result<SpiffeId, ParseError> {
        text::check_segment(name)?;
        self.pattern(trust_domain, name).parse()
    }

    /// The text of such an ID, for a name that may hold wildcards.
    pub fn pattern(&self, trust_domain: &TrustDomain, name: &str) -> String {
        format!("{SCHEME}{trust_domain}{}", self.text.replace(NAME, name))
    }

    /// The name that gives the path of `id`, in whichever trust domain.
    pub fn name<'a>(&self, id: &'a SpiffeId) -> Option<&'a str> {
        let (first, others) = self.fixed.split_first()?;
        let rest = id.path().strip_prefix(&**first)?;
        let length = rest.len().checked_sub(others.iter().map(|fixed| fixed.len()).sum())? / others.len();
        let name = rest.get(..length)?;
        let left =
            others.iter().try_fold(rest, |rest, fixed| rest.strip_prefix(name)?.strip_prefix(&**fixed))?;
        (left.is_empty() && text::check_segment(name).is_ok()).then_some(name)
    }

    /// The template as written.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// `text` must hold the placeholder.
    fn new(text: &str) -> Self {
        Self { text: text.into(), fixed: text.split(NAME).map(Box::from).collect() }
    }
}

impl Default for IdTemplate {
    fn default() -> Self {
        Self::new("/agent/{name}")
    }
}

impl FromStr for IdTemplate {
    type Err = ParseError;

    fn from_str(template: &str) -> Result<Self, ParseError> {
        let sample = template.replace(NAME, "x");
        if !template.starts_with('/') || sample == template || sample.contains(['{', '}']) {
            return Err(ParseError::Template);
        }
        text::segments(&sample).try_for_each(text::check_segment)?;
        Ok(Self::new(template))
    }
}

text::shown_as_text!(IdTemplate);
