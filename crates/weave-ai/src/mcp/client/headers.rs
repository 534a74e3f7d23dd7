//! The arguments that a tool's schema asks to have repeated in headers, with `x-mcp-header`.

use http::{HeaderMap, HeaderName};
use serde_json::Value;

use crate::mcp::message::encode_header;

/// Each header, with the JSON pointer to its argument.
#[derive(Default)]
pub(super) struct ArgumentHeaders(Vec<(HeaderName, String)>);

impl ArgumentHeaders {
    pub(super) fn of(schema: &Value) -> Result<Self, String> {
        let mut headers = Self::default();
        headers.gather(schema, "").map(|()| headers)
    }

    pub(super) fn add_to(&self, headers: &mut HeaderMap, arguments: &Value) {
        for (name, pointer) in &self.0 {
            match arguments.pointer(pointer) {
                Some(Value::String(text)) => headers.insert(name, encode_header(text)),
                Some(value @ (Value::Bool(_) | Value::Number(_))) => {
                    headers.insert(name, encode_header(&value.to_string()))
                }
                _ => None,
            };
        }
    }

    fn gather(&mut self, schema: &Value, pointer: &str) -> Result<(), String> {
        const MAX_HEADERS: usize = 64;
        for (member, schema) in schema["properties"].as_object().into_iter().flatten() {
            let pointer = format!("{pointer}/{}", member.replace('~', "~0").replace('/', "~1"));
            if let Some(name) = schema.get("x-mcp-header") {
                let name = name.as_str().filter(|name| !name.is_empty());
                let name = name.and_then(|name| HeaderName::try_from(format!("mcp-param-{name}")).ok());
                let name = name.filter(|name| {
                    self.0.len() < MAX_HEADERS && self.0.iter().all(|(other, _)| other != name)
                });
                self.0.push((name.ok_or("an `x-mcp-header` in its schema is not valid")?, pointer.clone()));
            }
            self.gather(schema, &pointer)?;
        }
        Ok(())
    }
}
