//! Extensions (§4.6): a URI on the card, and typed data under that URI in metadata.

use serde::{Serialize, de::DeserializeOwned};

use crate::{AgentExtension, Artifact, Content, Error, Message, Metadata, Part, SendMessage};

/// An addition to the protocol, which a caller activates by naming its URI in `A2A-Extensions`.
///
/// ```
/// use weave_a2a::{Extension, Message};
///
/// struct Locale;
///
/// impl Extension for Locale {
///     const URI: &'static str = "https://example.org/extensions/locale/v1";
///     type Data = String;
/// }
///
/// let message = Message::user("hello").with_extension::<Locale>(&"fr".to_owned())?;
/// assert_eq!(message.extension_data::<Locale>()?.as_deref(), Some("fr"));
/// # Ok::<(), weave_a2a::Error>(())
/// ```
pub trait Extension: Send + Sync + 'static {
    /// Names the extension. A breaking change needs a new one.
    const URI: &'static str;

    /// What travels under the URI in metadata; `()` if nothing does.
    type Data: Serialize + DeserializeOwned;

    /// How the agent uses it, for the card.
    fn description(&self) -> &str {
        ""
    }

    /// Whether every send must activate it.
    fn is_required(&self) -> bool {
        false
    }

    /// Its settings, for the card.
    fn params(&self) -> Metadata {
        Metadata::default()
    }

    /// Sees each permitted send that activates the extension, before any task does. An error refuses the
    /// send, and the caller reads it. `caller` is verified; the rest is the caller's claim. Must not block.
    fn check_send(&self, _caller: &str, _send: &SendMessage, _data: Option<Self::Data>) -> Result<(), Error> {
        Ok(())
    }
}

impl AgentExtension {
    /// An extension's entry on a card.
    pub fn declaring<E: Extension>(extension: &E) -> Self {
        Self {
            uri: E::URI.into(),
            description: extension.description().into(),
            required: extension.is_required(),
            params: extension.params(),
        }
    }
}

impl Message {
    /// Puts an extension's data in `metadata`, and its URI in `extensions`.
    pub fn with_extension<E: Extension>(mut self, data: &E::Data) -> Result<Self, Error> {
        write::<E>(data, &mut self.metadata, &mut self.extensions)?;
        Ok(self)
    }

    /// An extension's data, if there is any. What does not fit is an invalid parameter.
    pub fn extension_data<E: Extension>(&self) -> Result<Option<E::Data>, Error> {
        read::<E>("message", &self.metadata)
    }
}

impl Artifact {
    /// Puts an extension's data in `metadata`, and its URI in `extensions`.
    pub fn with_extension<E: Extension>(mut self, data: &E::Data) -> Result<Self, Error> {
        write::<E>(data, &mut self.metadata, &mut self.extensions)?;
        Ok(self)
    }

    /// An extension's data, if there is any. What does not fit is an invalid parameter.
    pub fn extension_data<E: Extension>(&self) -> Result<Option<E::Data>, Error> {
        read::<E>("artifact", &self.metadata)
    }
}

fn write<E: Extension>(data: &E::Data, metadata: &mut Metadata, uris: &mut Vec<String>) -> Result<(), Error> {
    metadata.insert(E::URI.into(), serde_json::to_value(data).map_err(Error::internal)?);
    if !uris.iter().any(|uri| uri == E::URI) {
        uris.push(E::URI.into());
    }
    Ok(())
}

fn read<E: Extension>(holder: &str, metadata: &Metadata) -> Result<Option<E::Data>, Error> {
    // Read as a data part is, which makes a protobuf peer's `2.0` an integer again.
    let data = metadata.get(E::URI).and_then(|data| Part::new(Content::Data(data.clone().into())).data());
    let Some(data) = data.filter(|data| !data.is_null()) else { return Ok(None) };
    serde_path_to_error::deserialize(data).map(Some).map_err(|error| {
        let mut field = format!("{holder}.metadata[{:?}]", E::URI);
        if error.path().iter().len() > 0 {
            field += &format!(".{}", error.path());
        }
        Error::invalid_field(field, crate::json::without_value(error.inner()))
    })
}
