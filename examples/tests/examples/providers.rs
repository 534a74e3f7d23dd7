//! The example that brings its own providers.

#[path = "../../examples/providers/shelf.rs"]
mod shelf;

use weave_dev::contract::{self, Subject};

use self::shelf::Shelf;
use crate::program::lines;

#[tokio::test]
async fn providers() {
    let [off_duty, unlisted, rest @ ..] = &lines("providers").await[..] else { panic!("too few lines") };
    assert_eq!(off_duty, "off duty: denied by the caller's policy: ada is not on call");
    assert!(unlisted.starts_with("unlisted: ") && unlisted.contains("not a listed peer"), "{unlisted}");
    assert_eq!(
        rest,
        ["listed: page 1: disk full", "again: page 2: disk full", "the shelf holds 2 tasks and 1 record"]
    );
}

#[tokio::test]
async fn its_store_keeps_both_contracts() {
    assert_eq!(Shelf::default().counts(), (0, 0));
    contract::task_log(async || Subject::single(Shelf::default())).await;
    contract::records(async || Subject::single(Shelf::default())).await;
}
