//! Methods that an agent adds to A2A's.

use serde_json::{Value, json};
use weave_a2a::{CustomRequest, Error, ErrorKind, async_trait};
use weave_agent::{Asker, Operations, StartError};
use weave_authz::Verdict;

use crate::world::{World, until};

struct Shelf(&'static [&'static str]);

#[async_trait]
impl Operations for Shelf {
    fn methods(&self) -> &'static [&'static str] {
        self.0
    }

    async fn serve(&self, asker: Asker<'_>, request: CustomRequest) -> Result<Value, Error> {
        if request.method() == "WatchBooks" {
            return std::future::pending().await;
        }
        Ok(json!([asker.id(), asker.may("open", json!({})).await?, asker.may("closed", json!({})).await?]))
    }
}

#[tokio::test]
async fn policy_decides_each_call_and_ends_one_that_waits() {
    let world = World::new();
    let (library, reader) = (world.member("library"), world.member("reader"));
    let _agent = library.start(library.builder().operations(Shelf(&["ListBooks", "WatchBooks"]))).await;
    let client = reader.outbound().client("library").unwrap();
    let call =
        async |method| client.custom::<Value>(CustomRequest::new(method, &json!({"row": 2})).unwrap()).await;

    library.policy.set(|input| if input.action() == "closed" { Verdict::denied() } else { Verdict::allow() });
    assert_eq!(call("ListBooks").await.unwrap(), json!([reader.identity.id(), true, false]));
    let first = &library.policy.asked()[0];
    assert_eq!((&first["action"], &first["arguments"]), (&json!("ListBooks"), &json!({"row": 2})));

    let revoke = async {
        until(async || library.policy.last()["operation"] == "WatchBooks").await;
        library.policy.deny_all();
    };
    let (waited, ()) = tokio::join!(call("WatchBooks"), revoke);
    assert_eq!(waited.unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert_eq!(call("ListBooks").await.unwrap_err().kind(), ErrorKind::PermissionDenied);
}

#[tokio::test]
async fn a_name_that_is_taken_stops_the_start() {
    let library = World::new().member("library");
    for methods in [&["GetTask"][..], &["GetHealth"], &["ListBooks", "ListBooks"]] {
        let error = library.builder().operations(Shelf(methods)).start().await.unwrap_err();
        assert!(matches!(error, StartError::DuplicateOperation(name) if name == methods[0]), "{error}");
    }
}
