//! Every type survives JSON, under either spelling of its members.

use std::{collections::BTreeMap, fmt::Debug};

use fastrand::Rng;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use weave_a2a::*;

pub(crate) trait Sample {
    fn sample(rng: &mut Rng) -> Self;
}

pub(crate) fn any<T: Sample>(rng: &mut Rng) -> T {
    T::sample(rng)
}

macro_rules! samples {
    ($rng:ident; $($name:ty => $value:expr,)*) => {$(
        impl Sample for $name {
            fn sample($rng: &mut Rng) -> Self {
                $value
            }
        }
    )*};
}

samples! { rng;
    bool => rng.bool(),
    i32 => if rng.bool() { 0 } else { rng.i32(..) },
    // No capitals, so that respelling member names leaves the keys of maps alone.
    String => (0..rng.u8(..4)).map(|_| rng.choice(['a', ' ', '"', '\\', '\n', '\0', 'é', '🧵']).unwrap()).collect(),
    TaskId => format!("t{}", any::<String>(rng)).into(),
    ContextId => format!("c{}", any::<String>(rng)).into(),
    Secret => Secret::new(any::<String>(rng)),
    Timestamp => Timestamp::from_unix_millis(rng.i64(-1 << 42..1 << 46)),
    Role => serde_json::from_value(json!(rng.u8(..3))).unwrap(),
    TaskState => serde_json::from_value(json!(rng.u8(..9))).unwrap(),
    Metadata => any::<BTreeMap<String, Value>>(rng).into_iter().collect::<serde_json::Map<_, _>>().into(),
    Value => match rng.u8(..7) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.i64(..).into(),
        3 => f64::from_bits(rng.u64(..)).into(),
        4 => any::<String>(rng).into(),
        5 => any::<Vec<Value>>(rng).into(),
        _ => json!(any::<Metadata>(rng)),
    },
    Part => {
        let mut part = Part::new(match rng.u8(..4) {
            0 => Content::Text(any(rng)),
            1 => Content::Url(any(rng)),
            2 => Content::Data(any::<Value>(rng).into()),
            _ => Content::Raw((0..rng.u8(..9)).map(|_| rng.u8(..)).collect()),
        });
        (part.filename, part.media_type, part.metadata) = (any(rng), any(rng), any(rng));
        part
    },
    Reply => if rng.bool() { Reply::Task(any(rng)) } else { Reply::Message(any(rng)) },
    Update => match rng.u8(..4) {
        0 => Update::Task(any(rng)),
        1 => Update::Message(any(rng)),
        2 => Update::StatusUpdate(any(rng)),
        _ => Update::ArtifactUpdate(any(rng)),
    },
    SecurityScheme => match rng.u8(..5) {
        0 => SecurityScheme::ApiKey(any(rng)),
        1 => SecurityScheme::HttpAuth(any(rng)),
        2 => SecurityScheme::OAuth2(Box::new(any(rng))),
        3 => SecurityScheme::OpenIdConnect(any(rng)),
        _ => SecurityScheme::MutualTls(any(rng)),
    },
}

impl<T: Sample> Sample for Option<T> {
    fn sample(rng: &mut Rng) -> Self {
        rng.bool().then(|| any(rng))
    }
}

impl<T: Sample> Sample for Vec<T> {
    fn sample(rng: &mut Rng) -> Self {
        (0..rng.u8(..3)).map(|_| any(rng)).collect()
    }
}

impl<T: Sample> Sample for BTreeMap<String, T> {
    fn sample(rng: &mut Rng) -> Self {
        (0..rng.u8(..3)).map(|_| (any(rng), any(rng))).collect()
    }
}

fn in_snake_case(value: Value) -> Value {
    let respell = |name: String| -> String {
        name.chars()
            .flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain(c.to_lowercase()))
            .collect()
    };
    match value {
        Value::Array(items) => items.into_iter().map(in_snake_case).collect(),
        Value::Object(members) => {
            members.into_iter().map(|(name, value)| (respell(name), in_snake_case(value))).collect()
        }
        other => other,
    }
}

fn survives<T: Sample + Serialize + DeserializeOwned + PartialEq + Debug>() {
    for seed in 0..100 {
        let value: T = any(&mut Rng::with_seed(seed));
        for text in [serde_json::to_string(&value).unwrap(), in_snake_case(json!(value)).to_string()] {
            assert_eq!(serde_json::from_str::<T>(&text).unwrap(), value, "seed {seed}: {text}");
        }
    }
}

macro_rules! records {
    ($($name:ident: $($field:ident)*;)*) => {
        samples! { rng; $($name => {
            let mut record = $name::default();
            $(record.$field = any(rng);)*
            record
        },)* }

        #[test]
        fn every_record_survives_json() {
            $(survives::<$name>();)*
        }
    };
}

records! {
    Message: message_id role parts context_id task_id metadata extensions reference_task_ids;
    TaskStatus: state message timestamp;
    Artifact: artifact_id parts name description metadata extensions;
    Task: id context_id status artifacts history metadata;
    StatusUpdate: task_id context_id status metadata;
    ArtifactUpdate: task_id context_id artifact append last_chunk metadata;
    SendMessage: message configuration metadata tenant;
    SendConfiguration: accepted_output_modes task_push_notification_config history_length return_immediately;
    GetTask: id history_length tenant;
    CancelTask: id metadata tenant;
    SubscribeToTask: id tenant;
    ListTasks: context_id status status_timestamp_after page_size page_token history_length include_artifacts tenant;
    TaskPage: tasks next_page_token page_size total_size;
    PushConfig: url id task_id token authentication tenant;
    PushAuthentication: scheme credentials;
    PushConfigPage: configs next_page_token;
    PushConfigName: task_id id tenant;
    ListPushConfigs: task_id page_size page_token tenant;
    GetExtendedAgentCard: tenant;
    AgentCard: name description version supported_interfaces capabilities default_input_modes default_output_modes
        skills provider documentation_url icon_url security_schemes security_requirements signatures;
    AgentInterface: url protocol_binding protocol_version tenant;
    AgentCapabilities: streaming push_notifications extended_agent_card extensions;
    AgentExtension: uri description required params;
    AgentSkill: id name description tags examples input_modes output_modes security_requirements;
    AgentProvider: organization url;
    CardSignature: protected signature header;
    SecurityRequirement: schemes;
    Scopes: list;
    ApiKeyScheme: location name description;
    HttpAuthScheme: scheme bearer_format description;
    OAuth2Scheme: flows oauth2_metadata_url description;
    OAuthFlows: authorization_code client_credentials device_code implicit password;
    OAuthFlow: scopes authorization_url device_authorization_url token_url refresh_url pkce_required;
    OpenIdConnectScheme: open_id_connect_url description;
    MutualTlsScheme: description;
}

#[test]
fn every_oneof_survives_json() {
    survives::<Part>();
    survives::<Reply>();
    survives::<Update>();
    survives::<SecurityScheme>();
}
