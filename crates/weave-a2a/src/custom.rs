//! Methods that a handler offers beside A2A's own.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Error, json, values::Values};

/// A call of a method that A2A does not define. It always travels over JSON-RPC 1.0.
///
/// A [`Server`](crate::Server) takes only those that were [declared](crate::Server::custom_methods) to it.
#[derive(Clone, PartialEq)]
pub struct CustomRequest {
    pub(crate) method: &'static str,
    pub(crate) params: Map<String, Value>,
}

impl CustomRequest {
    /// The method's name.
    pub fn method(&self) -> &'static str {
        self.method
    }

    /// Reads the parameters. The error names the member at fault, and not its value.
    pub fn params<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_path_to_error::deserialize(&self.params).map_err(|error| {
            Error::invalid_field(error.path().to_string(), json::without_value(error.inner()))
        })
    }

    pub(crate) fn read(method: &'static str, params: &str) -> Result<Self, Error> {
        // They have no data parts, whatever their members are called.
        Values::outside_data(params.as_bytes()).check(usize::MAX)?;
        Ok(Self { method, params: json::parameters(params)? })
    }
}

impl std::fmt::Debug for CustomRequest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CustomRequest").field("method", &self.method).finish_non_exhaustive()
    }
}
