//! `approvals`: where requests for approval are announced.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use weave_agent::ApprovalWebhook;

use super::secret;
use crate::config::problem::{Checked, Problem, refuse_unused};

const WEBHOOK: &str = "approvals.webhook";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Approvals {
    /// Where requests for approval are announced.
    webhook: Option<Webhook>,
    /// The console's URL, such as https://HOST/_console/. Each announcement then has its request's address there.
    console_url: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a section of keys")]
struct Webhook {
    /// An HTTPS URL, or an HTTP one on loopback.
    url: String,
    /// The file that holds the signing secret.
    secret_file: Option<PathBuf>,
    /// The name of the variable that holds the signing secret.
    secret_env: Option<String>,
}

impl Approvals {
    /// The webhook, once its secret is seen to be there.
    pub(crate) fn webhook(&self, directory: &Path) -> Checked<Option<ApprovalWebhook>> {
        let Some(settings) = &self.webhook else { return Ok(None) };
        let webhook = self.with_console(settings.build(directory)?)?;
        let key = if settings.secret_file.is_some() { "secret_file" } else { "secret_env" };
        webhook.check().map_err(|error| Problem::new(format!("{WEBHOOK}.{key}"), error))?;
        Ok(Some(webhook))
    }

    pub(super) fn validate(&self) -> Checked {
        match &self.webhook {
            Some(webhook) => self.with_console(webhook.build(Path::new(""))?).map(drop),
            None => refuse_unused(
                "approvals",
                &[("console_url", self.console_url.is_some())],
                "without `webhook`",
            ),
        }
    }

    fn with_console(&self, webhook: ApprovalWebhook) -> Checked<ApprovalWebhook> {
        let Some(url) = &self.console_url else { return Ok(webhook) };
        webhook.with_console_url(url).map_err(|error| Problem::new("approvals.console_url", error))
    }
}

impl Webhook {
    /// Reads no file.
    fn build(&self, directory: &Path) -> Checked<ApprovalWebhook> {
        let Self { url, secret_file, secret_env } = self;
        let has_both = secret_file.is_some() && secret_env.is_some();
        refuse_unused(WEBHOOK, &[("secret_env", has_both)], "beside `secret_file`")?;
        secret::validate_variable(&format!("{WEBHOOK}.secret_env"), secret_env)?;
        let secret = secret::source(directory, secret_file, secret_env).ok_or_else(|| {
            Problem::new(WEBHOOK, "needs `secret_file` or `secret_env`, to sign what it posts")
        })?;
        ApprovalWebhook::new(url, secret).map_err(|error| Problem::new(format!("{WEBHOOK}.url"), error))
    }
}
