//! `payments [RELEASE]`: the Rust agent of the refund system in `examples/refunds`.
//!
//! It waits for finance, and then pays through the bank at `BANK_URL`. One program plays three releases, so that a
//! deploy can be tried with no build.

use reqwest::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use weave::prelude::*;

const FINANCE: &str = "spiffe://example.org/user/*";
const SUSPICIOUS_CENTS: u64 = 1_000_000;

struct Payments {
    release: Release,
    bank_url: String,
    http: reqwest::Client,
}

enum Release {
    First,
    /// Adds a step before the approval. The tasks that wait no longer fit, and are held.
    Careless,
    /// Adds the same step for new tasks only.
    Patched,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Refund {
    order: String,
    cents: u64,
    reason: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Receipt {
    payment: u64,
}

#[capabilities]
impl Payments {
    /// Pays a refund once finance has approved it.
    #[capability(durable)]
    async fn refund(&self, ctx: Context, refund: Refund) -> Result<Receipt> {
        let screens = match self.release {
            Release::First => false,
            Release::Careless => true,
            Release::Patched => ctx.patched("screening"),
        };
        if screens && ctx.step("screen", |_| async { Ok(refund.cents >= SUSPICIOUS_CENTS) }).await? {
            return Err(Error::rejected("the refund looks like fraud"));
        }
        let answer = ctx.approval(Approval::of(&refund).title("A refund").approvers(FINANCE)).await?;
        if !answer.is_approved() {
            return Err(Error::rejected(format!("finance has not approved it: {}", answer.decision())));
        }
        ctx.step_with_retry("pay", RetryPolicy::default(), |key| self.pay(&refund, key)).await
    }
}

impl Payments {
    /// The bank pays once for a key, however often it is asked.
    async fn pay(&self, refund: &Refund, key: String) -> Result<Receipt> {
        let request = self.http.post(format!("{}/payments", self.bank_url)).header("Idempotency-Key", key);
        let answer =
            request.body(json!({"order": refund.order, "cents": refund.cents}).to_string()).send().await?;
        match answer.status() {
            StatusCode::PAYMENT_REQUIRED => {
                Err(Error::failed("our account at the bank is frozen").permanent())
            }
            StatusCode::CONFLICT => Err(Error::rejected("the order has been refunded already")),
            _ => Ok(answer.error_for_status()?.json().await?),
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let release = match std::env::args().nth(1).as_deref() {
        None | Some("first") => Release::First,
        Some("careless") => Release::Careless,
        Some("patched") => Release::Patched,
        Some(_) => return Err(Error::failed("usage: payments [first|careless|patched]")),
    };
    let bank_url = std::env::var("BANK_URL").map_err(|_| Error::failed("set BANK_URL"))?;
    let http = reqwest::Client::builder().no_proxy().timeout(std::time::Duration::from_secs(10)).build()?;
    let config = std::env::var_os("WEAVE_CONFIG").unwrap_or_else(|| "weave.yaml".into());
    Agent::from_file(config)?.capabilities(Payments { release, bank_url, http }).run().await
}
