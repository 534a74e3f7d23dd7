//! Gives each Rust block the names that it takes for granted, so that it compiles. None of it runs.
#![allow(
    unused,
    non_local_definitions,
    clippy::new_ret_no_self,
    unnameable_test_items,
    reason = "the blocks are fragments"
)]

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use weave::{
    a2a::{Activation, Extension},
    agent::{
        Account, AgentBuilder, BuiltinAuthority, MessageSigning, OutboundSettings, Search, SecretSource,
    },
    authz::{Authorizer, TrialCall, Verdict},
    hub::{DecisionOutcome, DecisionQuery},
    identity::{Identity, WorkloadApi},
    prelude::*,
};
use weave_dev::kit::{Cluster, Fault, Policy};

/// Whatever a block's reader would have defined.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Data {
    text: String,
    cost_cents: u64,
}

fn any<T>() -> T {
    unimplemented!()
}

mod programs {
    use super::*;

    type Query = Data;
    type Cart = Data;
    type Receipt = Data;
    type RecordId = Data;

    struct Service;

    impl Service {
        async fn search(&self, _: &str) -> std::io::Result<Data> {
            any()
        }
        async fn delete(&self, _: &Data, _: String) -> Result<()> {
            any()
        }
        async fn charge(&self, _: &Data, _: String) -> Result<Data> {
            any()
        }
    }

    #[derive(Serialize, JsonSchema)]
    enum Outcome {
        Kept,
        Deleted,
    }

    fn whole() {
        shown!("README-1", "tutorial-1");
    }

    fn library() {
        struct Library {
            db: Service,
        }
        impl Library {
            fn open() -> Result<Self> {
                any()
            }
        }
        shown!("agents-1");
    }

    fn methods() {
        struct Library {
            db: Service,
        }
        struct Shop {
            bank: Service,
        }
        struct Reception;
        shown!("approvals-1", "durability-1", "realtime-1");
    }
}

struct Greeter;

#[capabilities]
impl Greeter {
    #[capability]
    async fn greet(&self, _: Context) -> Result<()> {
        Ok(())
    }
}

use self::{
    Data as Choice, Data as Hits, Data as Mood, Data as Report, Greeter as Editor, Greeter as Writer,
};

async fn in_a_capability(ctx: Context, [query, quote, choice]: [Data; 3]) -> Result<()> {
    let [chapter, prompt, text]: [String; 3] = any();
    let [question, review, topic]: [&str; 3] = any();
    let ask_model = async |_: String, _: &str| Ok(any::<Data>());
    struct Locale;
    impl Extension for Locale {
        const URI: &'static str = "";
        type Data = Choice;
    }
    shown!("agents-2", "budgets-1", "delegation-1", "discovery-2", "extensions-2", "logs-1", "memory-1");
    shown!("mesh-2", "models-1", "tools-1", "video-1", "workflows-1");
    new_since_first_release!("models-2");
    let workflow: Workflow = any();
    shown!("workflows-2");
    let (builder, policy): (AgentBuilder, Arc<dyn Authorizer>) = any();
    shown!("handoffs-1");
    let charge = async |_: String| Result::<u16>::Ok(any());
    new_since_first_release!("agents-3", "deploys-2", "durability-2");
    Ok(())
}

async fn in_a_program(config: Config, identity: Identity, bytes: Vec<u8>) -> Result<()> {
    let find = async |_: Context, text: String| Ok(text);
    let (chain, your_layer) = (identity.svid()?.chain().to_vec(), tracing_subscriber::fmt::layer());
    shown!("call-records-1", "cards-1", "discovery-1", "extensions-1", "identity-1", "logs-2", "mesh-1");
    shown!("metrics-1", "policy-tools-1");
    let builder: AgentBuilder = any();
    shown!("message-signing-1");
    shown!("tracing-1");
    new_since_first_release!("deploys-1", "deploys-3");
    Ok(())
}

async fn in_a_test(cluster: Cluster) -> Result<()> {
    struct MyStore;
    impl MyStore {
        fn new() -> weave::tasks::SqliteStore {
            any()
        }
    }
    shown!("providers-1", "testing-1", "testing-2", "testing-3", "testing-4");
    Ok(())
}
