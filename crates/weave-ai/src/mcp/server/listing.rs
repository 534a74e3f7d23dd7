//! `tools/list`.

use serde_json::{Map, Value, json};

use super::{Exchange, request::Params};
use crate::mcp::{
    fleet::{Answer, raw},
    message::{INTERNAL_ERROR, INVALID_PARAMS, RpcError},
};

impl Exchange {
    pub(super) async fn list_tools(&self, params: Params) -> Answer {
        if params.cursor.is_some_and(|cursor| !cursor.is_empty()) {
            return Err(RpcError::new(INVALID_PARAMS, "the listing has one page, and so no cursor"));
        }
        let mut tools = match &self.server {
            Some(server) => server.list(&self.requester).await.map_err(|error| {
                tracing::warn!(server = server.name(), %error, "a server's tools cannot be listed");
                RpcError::new(INTERNAL_ERROR, error.message())
            })?,
            None => self.endpoint.fleet.list(&self.requester).await?,
        };
        tools.iter_mut().for_each(|tool| self.adapt(tool));
        Ok(raw(&match self.client.is_stateless {
            // Policy has shaped the list for this requester, and may change at any time.
            true => json!({"tools": tools, "ttlMs": 0, "cacheScope": "private"}),
            false => json!({"tools": tools}),
        }))
    }

    /// What a definition says of the way to call the tool was true of its server, and must now be true of us.
    fn adapt(&self, tool: &mut Map<String, Value>) {
        tool.get_mut("inputSchema").into_iter().for_each(drop_header_marks);
        if self.client.is_stateless {
            tool.remove("execution");
            return;
        }
        tool.insert("execution".into(), json!({"taskSupport": "optional"}));
        // These clients refuse a whole listing for a schema of anything but an object.
        if tool.get("outputSchema").is_some_and(|schema| schema["type"] != "object") {
            tool.remove("outputSchema");
        }
    }
}

/// We read no `Mcp-Param-*` header, so the client is asked for none.
fn drop_header_marks(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("x-mcp-header");
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    properties.into_iter().flat_map(Map::values_mut).for_each(drop_header_marks);
}
