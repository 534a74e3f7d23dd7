use super::{Convert, Unfit};
use crate::{ContextId, Role, Secret, TaskId, TaskState, Timestamp};

const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// Each line gives the way to protobuf, which cannot fail, and the way back.
macro_rules! scalars {
    ($($model:ty => $proto:ty: $into:expr, $from:expr;)*) => {$(
        impl Convert<$proto> for $model {
            fn into_proto(self) -> Result<$proto, Unfit> {
                let convert: fn(Self) -> $proto = $into;
                Ok(convert(self))
            }

            fn from_proto(proto: $proto) -> Result<Self, Unfit> {
                let convert: fn($proto) -> Result<Self, Unfit> = $from;
                convert(proto)
            }
        }
    )*};
}

scalars! {
    bool => bool: |same| same, Ok;
    i32 => i32: |same| same, Ok;
    String => String: |same| same, Ok;
    Option<i32> => i32: Option::unwrap_or_default, |number| Ok((number != 0).then_some(number));
    Secret => String: |secret| secret.expose().into(), |text| Ok(Secret::new(text));
    TaskId => String: |id| id.to_string(), |text| Ok(text.into());
    ContextId => String: |id| id.to_string(), |text| Ok(text.into());
    Option<TaskId> => String: text_or_empty, unless_empty;
    Option<ContextId> => String: text_or_empty, unless_empty;
    Role => i32: |role| role as i32, |number| Role::from_number(number).ok_or(Unfit::new("is no known role"));
    TaskState => i32:
        |state| state as i32, |number| TaskState::from_number(number).ok_or(Unfit::new("is no known state"));
    Timestamp => prost_types::Timestamp: write_time, read_time;
}

fn text_or_empty(id: Option<impl ToString>) -> String {
    id.map(|id| id.to_string()).unwrap_or_default()
}

fn unless_empty<Id: From<String>>(text: String) -> Result<Option<Id>, Unfit> {
    Ok((!text.is_empty()).then(|| text.into()))
}

/// Protobuf counts the fraction forwards, even before 1970.
fn write_time(time: Timestamp) -> prost_types::Timestamp {
    let nanos = time.0.as_nanosecond();
    prost_types::Timestamp {
        seconds: nanos.div_euclid(NANOS_PER_SECOND) as i64,
        nanos: nanos.rem_euclid(NANOS_PER_SECOND) as i32,
    }
}

fn read_time(time: prost_types::Timestamp) -> Result<Timestamp, Unfit> {
    let time = jiff::Timestamp::new(time.seconds, time.nanos).ok().filter(|_| time.nanos >= 0);
    time.map(Timestamp).ok_or(Unfit::new("is not a valid time"))
}
