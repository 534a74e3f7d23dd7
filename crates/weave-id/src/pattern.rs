use std::{str::FromStr, sync::Arc};

use crate::{
    ParseError, SpiffeId, TrustDomain,
    text::{self, SCHEME},
};

/// A set of SPIFFE IDs.
///
/// `*` stands for any characters inside one path segment or inside the trust domain. A segment `**`
/// stands for any number of whole segments. So `spiffe://example.org/agent/*` fits `/agent/a` but not
/// `/agent/a/prod`, and `spiffe://*/**` fits everyone.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PeerPattern {
    text: Arc<str>,
    path_start: usize,
}

impl PeerPattern {
    /// Whether `id` belongs to the set.
    pub fn matches(&self, id: &SpiffeId) -> bool {
        let (trust_domain, path) = self.text.split_at(self.path_start);
        let wanted: Vec<_> = text::segments(path).collect();
        let found: Vec<_> = text::segments(id.path()).collect();
        fits_text(&trust_domain[SCHEME.len()..], id.trust_domain().as_str())
            && fits(&wanted, &found, &"**", |wanted, found| fits_text(wanted, found))
    }

    /// The pattern as written, with the scheme and trust domain in lower case.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl FromStr for PeerPattern {
    type Err = ParseError;

    fn from_str(pattern: &str) -> Result<Self, ParseError> {
        let (trust_domain, path) = text::split(pattern)?;
        without_stars(trust_domain)?.parse::<TrustDomain>()?;
        if path.is_empty() {
            return Err(ParseError::PatternWithoutPath);
        }
        for segment in text::segments(path).filter(|segment| *segment != "**") {
            text::check_segment(&without_stars(segment)?)?;
        }
        let text = format!("{SCHEME}{}{path}", trust_domain.to_ascii_lowercase());
        Ok(Self { text: text.into(), path_start: SCHEME.len() + trust_domain.len() })
    }
}

text::shown_as_text!(PeerPattern);

/// Puts a letter in place of each star, so that the rules for IDs can judge the rest.
fn without_stars(part: &str) -> Result<String, ParseError> {
    if part.contains("**") {
        return Err(ParseError::PartialDoubleStar);
    }
    Ok(part.replace('*', "x"))
}

fn fits_text(pattern: &str, text: &str) -> bool {
    fits(pattern.as_bytes(), text.as_bytes(), &b'*', |wanted, found| wanted == found)
}

/// Only the latest wildcard is ever widened, so no input takes more than quadratic time.
fn fits<T: PartialEq>(pattern: &[T], items: &[T], wildcard: &T, same: impl Fn(&T, &T) -> bool) -> bool {
    let (mut at, mut next_item) = (0, 0);
    let mut after_wildcard = None;
    while let Some(item) = items.get(next_item) {
        match (pattern.get(at), after_wildcard) {
            (Some(wanted), _) if wanted == wildcard => {
                at += 1;
                after_wildcard = Some((at, next_item));
            }
            (Some(wanted), _) if same(wanted, item) => (at, next_item) = (at + 1, next_item + 1),
            (_, Some((resume, covered))) => {
                (at, next_item) = (resume, covered + 1);
                after_wildcard = Some((at, next_item));
            }
            (_, None) => return false,
        }
    }
    pattern[at..].iter().all(|wanted| wanted == wildcard)
}
