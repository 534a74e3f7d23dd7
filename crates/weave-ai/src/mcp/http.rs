//! The HTTP client of an MCP session, for servers that report errors otherwise than the protocol asks.

use std::{collections::HashMap, sync::Arc};

use futures::stream::BoxStream;
use http::{HeaderName, HeaderValue, StatusCode, header::ACCEPT};
use rmcp::{
    model::{ClientJsonRpcMessage, JsonRpcMessage},
    transport::streamable_http_client::{
        SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
        StreamableHttpResponseLimits,
    },
};
use serde_json::json;
use sse_stream::Sse;

use super::MAX_MESSAGE_BYTES;

pub(super) type HttpError = StreamableHttpError<reqwest::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;

#[derive(Clone)]
pub(super) struct HttpClient(pub(super) reqwest::Client);

impl HttpClient {
    /// An error's words do not tell a lost session from a tool that ran and failed, and only the first may be sent
    /// again. A server that has lost the session turns a ping away too.
    async fn is_lost(&self, uri: &str, session: &str, token: Option<String>, headers: Headers) -> bool {
        let ping = json!({"jsonrpc": "2.0", "id": uuid::Uuid::new_v4().to_string(), "method": "ping"});
        let request = self.0.post(uri).json(&ping).header("mcp-session-id", session);
        let request = request.header(ACCEPT, "application/json, text/event-stream");
        let request = token.into_iter().fold(request, |request, token| request.bearer_auth(token));
        let of_session = headers.into_iter().filter(|(name, _)| name == "mcp-protocol-version");
        let answer = request.headers(of_session.collect()).send().await;
        answer.is_ok_and(|it| it.status().is_client_error() && it.status() != StatusCode::TOO_MANY_REQUESTS)
    }
}

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        let mut limits = StreamableHttpResponseLimits::default();
        (limits.max_json_response_size, limits.max_sse_event_size) = (MAX_MESSAGE_BYTES, MAX_MESSAGE_BYTES);
        // The client logs the body of an error, which may quote the token.
        limits.max_error_response_size = 0;
        let id =
            if let JsonRpcMessage::Request(request) = &message { Some(request.id.clone()) } else { None };
        let (place, given) = (uri.clone(), (session.clone(), token.clone(), headers.clone()));
        let mut answer =
            self.0.post_message_with_response_limits(place, message, given.0, given.1, given.2, limits).await;
        match &mut answer {
            _ if id.is_none() => return answer,
            // An error with no ID, or a made-up one, would leave the request waiting.
            Ok(StreamableHttpPostResponse::Json(JsonRpcMessage::Error(error), _)) => error.id = id,
            Err(StreamableHttpError::UnexpectedServerResponse(_)) => {}
            _ => return answer,
        }
        match session {
            // The transport then opens a new session, and sends the request once more.
            Some(session) if self.is_lost(&uri, &session, token, headers).await => {
                Err(HttpError::SessionExpired)
            }
            _ => answer,
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        self.0.delete_session(uri, session, token, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event_id: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<BoxStream<'static, Result<Sse, SseError>>, HttpError> {
        self.0
            .get_stream_with_max_sse_event_size(
                uri,
                session,
                last_event_id,
                token,
                headers,
                MAX_MESSAGE_BYTES,
            )
            .await
    }
}
