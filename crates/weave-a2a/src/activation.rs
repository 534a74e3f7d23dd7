use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;

use crate::{Error, id_rule};

/// 1.0's name for the header, then 0.3's.
const HEADERS: [HeaderName; 2] =
    [HeaderName::from_static("a2a-extensions"), HeaderName::from_static("x-a2a-extensions")];
const MAX_REQUESTED: usize = 64;

/// The extensions that a caller asks for, and those of them that the agent took up. Clones share the latter.
#[derive(Debug, Clone, Default)]
pub struct Activation(Option<Arc<Lists>>);

#[derive(Debug)]
struct Lists {
    requested: Vec<String>,
    activated: Mutex<Vec<String>>,
}

impl Activation {
    /// Asks for the extensions with these URIs.
    pub fn requesting(uris: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let requested: Vec<String> = uris.into_iter().map(Into::into).collect();
        Self((!requested.is_empty()).then(|| Arc::new(Lists { requested, activated: Mutex::default() })))
    }

    /// What the caller asked for.
    pub fn requested(&self) -> &[String] {
        self.0.as_ref().map_or(&[], |lists| &lists.requested)
    }

    /// Takes an extension up, so that the answer lists it. False if the caller did not ask for it.
    pub fn activate(&self, uri: &str) -> bool {
        let Some(lists) = self.0.as_ref().filter(|lists| lists.requested.iter().any(|asked| asked == uri))
        else {
            return false;
        };
        let mut activated = lists.activated.lock();
        if !activated.iter().any(|active| active == uri) {
            activated.push(uri.to_owned());
        }
        true
    }

    /// What the agent has taken up.
    pub fn activated(&self) -> Vec<String> {
        self.0.as_ref().map(|lists| lists.activated.lock().clone()).unwrap_or_default()
    }

    pub(crate) fn read_request(headers: &HeaderMap) -> Result<Self, Error> {
        let activation = Self::requesting(listed(headers).take(MAX_REQUESTED + 1));
        if activation.requested().len() > MAX_REQUESTED {
            return Err(Error::invalid_field(
                "A2A-Extensions",
                format!("names over {MAX_REQUESTED} extensions"),
            ));
        }
        activation.requested().iter().try_for_each(|uri| id_rule::check_id("A2A-Extensions", uri))?;
        Ok(activation)
    }

    pub(crate) fn write_request(&self, headers: &mut HeaderMap) -> Result<(), Error> {
        write(self.requested(), headers)
    }

    pub(crate) fn read_answer(&self, headers: &HeaderMap) {
        for uri in listed(headers) {
            self.activate(uri);
        }
    }

    pub(crate) fn write_answer(&self, headers: &mut HeaderMap) {
        // These URIs came out of a header, so they fit in one.
        write(&self.activated(), headers).ok();
    }
}

fn listed(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let values =
        HEADERS.into_iter().flat_map(|name| headers.get_all(name)).filter_map(|value| value.to_str().ok());
    values.flat_map(|list| list.split(',')).map(str::trim).filter(|uri| !uri.is_empty())
}

/// Each version reads only its own name and ignores the other, so both are sent.
fn write(uris: &[String], headers: &mut HeaderMap) -> Result<(), Error> {
    if !uris.is_empty() {
        let list = HeaderValue::try_from(uris.join(", "))
            .map_err(|_| Error::invalid_field("A2A-Extensions", "is not a list of URIs"))?;
        headers.extend(HEADERS.map(|name| (name, list.clone())));
    }
    Ok(())
}
