//! Extensions behind the guard.

use serde_json::json;
use weave_a2a::{Activation, Error, ErrorKind, Extension, ListTasks, Message, SendMessage, WEAVE_EXTENSION};
use weave_agent::{Capability, Context, NoInput, RunningAgent, StartError};

use crate::world::{Member, World, id};

struct Priority {
    required: bool,
}

impl Extension for Priority {
    const URI: &'static str = "urn:test:priority";
    type Data = u8;

    fn is_required(&self) -> bool {
        self.required
    }

    fn check_send(&self, caller: &str, _: &SendMessage, level: Option<u8>) -> Result<(), Error> {
        match level {
            Some(9) => Err(Error::invalid_field("level", format!("is too high for {caller}"))),
            _ => Ok(()),
        }
    }
}

async fn serve(member: &Member, required: bool) -> RunningAgent {
    let report = Capability::new("report", |ctx: Context, _: NoInput| async move {
        Ok(json!([ctx.is_active::<Priority>(), ctx.extension_data::<Priority>()]))
    });
    member.start(member.builder().capability(report).extension(Priority { required })).await
}

fn at_level(level: u8) -> Message {
    Message::user("go").with_extension::<Priority>(&level).unwrap()
}

#[tokio::test]
async fn a_requested_extension_is_echoed_and_reaches_the_capability() {
    let world = World::new();
    let _agent = serve(&world.member("server"), false).await;
    let client = world.member("client").outbound().client(id("server").as_str()).unwrap();
    let asked = Activation::requesting(["urn:test:unknown", Priority::URI, WEAVE_EXTENSION]);

    let reply = client.with_extensions(asked.clone()).send_message(at_level(3)).await.unwrap();
    assert_eq!(reply.output(), json!([true, 3]));
    assert_eq!(asked.activated(), [Priority::URI, WEAVE_EXTENSION]);
    // Leaving the header out is no way to get data past the hook.
    assert_eq!(client.send_message(at_level(9)).await.unwrap().output(), json!([false, null]));
}

#[tokio::test]
async fn a_send_that_an_extension_refuses_leaves_no_task() {
    let world = World::new();
    let _agent = serve(&world.member("server"), true).await;
    let plain = world.member("client").outbound().client(id("server").as_str()).unwrap();
    let asking = plain.with_extensions(Activation::requesting([Priority::URI]));
    assert!(plain.card().await.unwrap().extension(Priority::URI).unwrap().required);

    let missing = plain.send_message(at_level(1)).await.unwrap_err();
    assert_eq!(missing.kind(), ErrorKind::ExtensionSupportRequired);
    let streamed = plain.send_streaming_message(at_level(1)).await.err().unwrap();
    assert_eq!(streamed.kind(), ErrorKind::ExtensionSupportRequired);

    let refused = asking.send_message(at_level(9)).await.unwrap_err();
    assert!(refused.message().ends_with(id("client").as_str()), "{refused}");
    let mut malformed = Message::user("go");
    malformed.metadata.insert(Priority::URI.into(), "high".into());
    let invalid = asking.send_message(malformed).await.unwrap_err();
    assert_eq!(invalid.field(), Some(r#"message.metadata["urn:test:priority"]"#));

    assert_eq!(plain.list_tasks(ListTasks::default()).await.unwrap().tasks, []);
}

#[tokio::test]
async fn policy_is_asked_before_any_extension() {
    let world = World::new();
    let server = world.member("server");
    let _agent = serve(&server, true).await;
    server.policy.deny_all();
    let client = world.member("client").outbound().client(id("server").as_str()).unwrap();
    for asked in [Activation::default(), Activation::requesting([Priority::URI])] {
        let error = client.with_extensions(asked.clone()).send_message(at_level(9)).await.unwrap_err();
        assert_eq!((error.kind(), asked.activated()), (ErrorKind::PermissionDenied, vec![]));
    }
}

#[tokio::test]
async fn a_taken_or_unusable_uri_stops_the_start() {
    struct Impostor;
    impl Extension for Impostor {
        const URI: &'static str = WEAVE_EXTENSION;
        type Data = ();
    }
    struct Listed;
    impl Extension for Listed {
        const URI: &'static str = "urn:a,urn:b";
        type Data = ();
    }
    let member = World::new().member("server");
    let twice =
        member.builder().extension(Priority { required: true }).extension(Priority { required: false });
    for builder in [twice, member.builder().extension(Impostor)] {
        assert!(matches!(builder.start().await, Err(StartError::DuplicateExtension(_))));
    }
    assert!(matches!(member.builder().extension(Listed).start().await, Err(StartError::ExtensionUri(_))));
}
