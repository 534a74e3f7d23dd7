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
        let (path, start, uses) = (id.path(), self.text.find(NAME)?, self.text.matches(NAME).count());
        let length = path.len().checked_sub(self.text.len() - uses * NAME.len())? / uses;
        let name = path.get(start..start + length)?;
        (text::check_segment(name).is_ok() && self.text.replace(NAME, name) == path).then_some(name)
    }

    /// The template as written.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl Default for IdTemplate {
    fn default() -> Self {
        Self { text: "/agent/{name}".into() }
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
        Ok(Self { text: template.into() })
    }
}

text::shown_as_text!(IdTemplate);
