use http::StatusCode;

/// Declares each kind once, with its form on every binding.
macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident => $reason:literal, $jsonrpc:literal, $http:ident;)*) => {
        /// What kind of failure an [`Error`](crate::Error) is.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorKind { $($(#[$doc])* $kind,)* }

        impl ErrorKind {
            const ALL: &[Self] = &[$(Self::$kind),*];

            /// The `reason` of its `ErrorInfo`.
            pub fn reason(self) -> &'static str {
                match self { $(Self::$kind => $reason,)* }
            }

            pub(crate) fn jsonrpc_code(self) -> i64 {
                match self { $(Self::$kind => $jsonrpc,)* }
            }

            pub(crate) fn http_status(self) -> StatusCode {
                match self { $(Self::$kind => StatusCode::$http,)* }
            }
        }
    };
}

kinds! {
    /// No such task, or not the caller's.
    TaskNotFound => "TASK_NOT_FOUND", -32001, NOT_FOUND;
    /// The task has ended.
    TaskNotCancelable => "TASK_NOT_CANCELABLE", -32002, BAD_REQUEST;
    /// The agent has no webhooks.
    PushNotificationNotSupported => "PUSH_NOTIFICATION_NOT_SUPPORTED", -32003, BAD_REQUEST;
    /// The agent does not offer this, or not for a task in this state.
    UnsupportedOperation => "UNSUPPORTED_OPERATION", -32004, BAD_REQUEST;
    /// The agent does not take this media type.
    ContentTypeNotSupported => "CONTENT_TYPE_NOT_SUPPORTED", -32005, BAD_REQUEST;
    /// An agent's answer broke the protocol or a limit.
    InvalidAgentResponse => "INVALID_AGENT_RESPONSE", -32006, INTERNAL_SERVER_ERROR;
    /// The agent declares an extended card but has none.
    ExtendedAgentCardNotConfigured => "EXTENDED_AGENT_CARD_NOT_CONFIGURED", -32007, BAD_REQUEST;
    /// The request did not activate a required extension.
    ExtensionSupportRequired => "EXTENSION_SUPPORT_REQUIRED", -32008, BAD_REQUEST;
    /// The two sides share no protocol version.
    VersionNotSupported => "VERSION_NOT_SUPPORTED", -32009, BAD_REQUEST;
    /// The body is not JSON.
    Parse => "PARSE_ERROR", -32700, BAD_REQUEST;
    /// The body is JSON but not a request.
    InvalidRequest => "INVALID_REQUEST", -32600, BAD_REQUEST;
    /// No such method or route.
    MethodNotFound => "METHOD_NOT_FOUND", -32601, NOT_FOUND;
    /// A parameter is missing or wrong.
    InvalidParams => "INVALID_PARAMS", -32602, BAD_REQUEST;
    /// A fault of the server's.
    Internal => "INTERNAL_ERROR", -32603, INTERNAL_SERVER_ERROR;
    /// Policy refused the call.
    PermissionDenied => "PERMISSION_DENIED", -32000, FORBIDDEN;
    /// The server wants credentials.
    Unauthenticated => "UNAUTHENTICATED", -32000, UNAUTHORIZED;
    /// The body is over the limit.
    TooLarge => "BODY_TOO_LARGE", -32600, PAYLOAD_TOO_LARGE;
    /// The body did not arrive in time.
    TooSlow => "BODY_TOO_SLOW", -32600, REQUEST_TIMEOUT;
    /// The caller is over its limit, and the server took no action. Try again after
    /// [`retry_after`](crate::Error::retry_after).
    RateLimited => "RATE_LIMITED", -32000, TOO_MANY_REQUESTS;
    /// The server is full or stopping, and took no action. Try again.
    Unavailable => "UNAVAILABLE", -32603, SERVICE_UNAVAILABLE;
    /// No connection to the agent could be made, so it got nothing.
    Unreachable => "AGENT_UNREACHABLE", -32603, BAD_GATEWAY;
    /// One side did not accept the other's identity.
    Untrusted => "AGENT_UNTRUSTED", -32603, BAD_GATEWAY;
    /// The connection broke after the request went out, so the agent may have acted on it.
    ConnectionLost => "CONNECTION_LOST", -32603, BAD_GATEWAY;
}

impl ErrorKind {
    /// The kind with that [`reason`](Self::reason).
    pub fn from_reason(reason: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.reason() == reason)
    }

    /// -32000 is every server's own code, so alone it says nothing.
    pub(crate) fn from_jsonrpc_code(code: i64) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| code != -32000 && kind.jsonrpc_code() == code)
    }

    /// The kind that a status stands for by itself.
    pub(crate) fn from_http_status(status: StatusCode) -> Option<Self> {
        Some(match status {
            StatusCode::UNAUTHORIZED => Self::Unauthenticated,
            StatusCode::FORBIDDEN => Self::PermissionDenied,
            StatusCode::REQUEST_TIMEOUT => Self::TooSlow,
            StatusCode::PAYLOAD_TOO_LARGE => Self::TooLarge,
            StatusCode::TOO_MANY_REQUESTS => Self::RateLimited,
            StatusCode::SERVICE_UNAVAILABLE => Self::Unavailable,
            StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT => Self::ConnectionLost,
            _ => return None,
        })
    }
}
