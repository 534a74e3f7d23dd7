//! An error that a provider states in a body, whatever the HTTP status.

use serde_json::Value;

use crate::AiErrorKind;

/// Parts of the codes that say that money or a plan has run out. Many come with HTTP 429, but waiting does not help.
const OUT_OF_QUOTA: [&str; 7] = [
    "insufficient_quota",
    "insufficient_balance",
    "exceeded_current_quota",
    "credit_balance",
    "billing_",
    "spend_limit",
    "usage_limit",
];

pub(crate) const QUOTA_USED_UP: (AiErrorKind, &str) =
    (AiErrorKind::Refused, "says that the quota or the balance is used up");

pub(crate) struct Fault<'a> {
    codes: Vec<String>,
    pub(crate) words: &'a str,
}

impl<'a> Fault<'a> {
    /// From a whole body, or from one event of a stream.
    pub(crate) fn of(body: &'a Value) -> Option<Self> {
        let code = |it: &Value| it.as_u64().map(|it| it.to_string()).or_else(|| it.as_str().map(Into::into));
        let of_minimax = &body["base_resp"];
        if let Some(code) = code(&of_minimax["status_code"]).filter(|code| code != "0") {
            return Some(Self {
                codes: vec![code],
                words: of_minimax["status_msg"].as_str().unwrap_or_default(),
            });
        }
        let is_stated = |it: &&Value| {
            it.as_object().is_some_and(|it| !it.is_empty()) || it.as_str().is_some_and(|it| !it.is_empty())
        };
        let places = [&body["error"], &body["choices"][0]["error"], &body["response"]["error"]];
        let error = places.into_iter().find(is_stated).or((body["type"] == "error").then_some(body))?;
        let codes = ["http_code", "code", "type"].into_iter().filter_map(|key| code(&error[key])).collect();
        Some(Self { codes, words: error.as_str().or(error["message"].as_str()).unwrap_or_default() })
    }

    pub(crate) fn is_out_of_quota(&self) -> bool {
        let says_so =
            |code: &str| matches!(code, "1008" | "2056") || OUT_OF_QUOTA.iter().any(|it| code.contains(it));
        self.codes.iter().any(|code| says_so(code))
    }

    /// Its kind, and what the provider did. Codes of four digits are MiniMax's.
    pub(crate) fn meaning(&self) -> Option<(AiErrorKind, &'static str)> {
        if self.is_out_of_quota() {
            return Some(QUOTA_USED_UP);
        }
        self.codes.iter().find_map(|code| match code.as_str() {
            "429" | "1002" | "1039" | "1041" | "2045" | "rate_limit_error" | "rate_limit_exceeded" => {
                Some((AiErrorKind::RateLimited, "wants fewer requests"))
            }
            "408" | "500" | "502" | "503" | "504" | "529" | "1000" | "1001" | "1024" | "1033"
            | "overloaded_error" | "api_error" | "server_error" => Some((AiErrorKind::Unavailable, "failed")),
            "401" | "1004" | "2049" => Some((AiErrorKind::Refused, "did not accept the key")),
            "402" => Some(QUOTA_USED_UP),
            "422" | "1026" | "1027" => Some((AiErrorKind::Refused, "found the content sensitive")),
            _ => None,
        })
    }

    /// Only a number is safe to show to a task's caller.
    pub(crate) fn number(&self) -> Option<u16> {
        self.codes.iter().find_map(|code| code.parse().ok())
    }
}
