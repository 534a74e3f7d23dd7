//! JSON as `google.protobuf.Value`, whose numbers are all doubles.

use prost_types::{ListValue, NullValue, Struct, value::Kind};
use serde_json::{Map, Number, Value};

use super::{Convert, Unfit};
use crate::Metadata;

/// Past this, neighbouring integers share a double.
const MAX_EXACT_INTEGER: u64 = (1 << 53) - 1;
const INEXACT: &str = "holds an integer beyond 2^53 - 1, which gRPC cannot carry exactly; use a string";

/// Protobuf readers stop at 100 nested messages. An object takes three, and a task's envelopes take five.
const MAX_DEPTH: usize = 30;
const TOO_DEEP: &str = "nests deeper than the 30 levels that gRPC can carry";

impl Convert<prost_types::Value> for Value {
    fn into_proto(self) -> Result<prost_types::Value, Unfit> {
        write(self, MAX_DEPTH)
    }

    fn from_proto(proto: prost_types::Value) -> Result<Self, Unfit> {
        read(proto, MAX_DEPTH)
    }
}

impl Convert<Option<Struct>> for Metadata {
    fn into_proto(self) -> Result<Option<Struct>, Unfit> {
        (!self.is_empty()).then(|| write_object(self.into(), MAX_DEPTH)).transpose()
    }

    fn from_proto(proto: Option<Struct>) -> Result<Self, Unfit> {
        read_object(proto.unwrap_or_default(), MAX_DEPTH).map(Self::from)
    }
}

fn write(value: Value, depth: usize) -> Result<prost_types::Value, Unfit> {
    let kind = match value {
        Value::Null => Kind::NullValue(NullValue::NullValue.into()),
        Value::Bool(flag) => Kind::BoolValue(flag),
        Value::Number(number) => Kind::NumberValue(write_number(&number)?),
        Value::String(text) => Kind::StringValue(text),
        Value::Array(items) => {
            let depth = descend(depth)?;
            let values = items.into_iter().map(|item| write(item, depth)).collect::<Result<_, _>>()?;
            Kind::ListValue(ListValue { values })
        }
        Value::Object(members) => Kind::StructValue(write_object(members, depth)?),
    };
    Ok(prost_types::Value { kind: Some(kind) })
}

fn write_object(members: Map<String, Value>, depth: usize) -> Result<Struct, Unfit> {
    let depth = descend(depth)?;
    let fields = members.into_iter().map(|(key, value)| Ok((key, write(value, depth)?)));
    Ok(Struct { fields: fields.collect::<Result<_, _>>()? })
}

fn write_number(number: &Number) -> Result<f64, Unfit> {
    let is_exact = number.is_f64() || number.as_i64().is_some_and(|n| n.unsigned_abs() <= MAX_EXACT_INTEGER);
    number.as_f64().filter(|_| is_exact).ok_or(Unfit::new(INEXACT))
}

fn read(value: prost_types::Value, depth: usize) -> Result<Value, Unfit> {
    Ok(match value.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(flag)) => flag.into(),
        Some(Kind::NumberValue(number)) => read_number(number)?.into(),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::ListValue(list)) => {
            let depth = descend(depth)?;
            list.values.into_iter().map(|item| read(item, depth)).collect::<Result<_, _>>()?
        }
        Some(Kind::StructValue(object)) => read_object(object, depth)?.into(),
    })
}

fn read_object(object: Struct, depth: usize) -> Result<Map<String, Value>, Unfit> {
    let depth = descend(depth)?;
    object.fields.into_iter().map(|(key, value)| Ok((key, read(value, depth)?))).collect()
}

/// A larger whole double may be an integer that the sender rounded. It stays a float, which no integer
/// type will read.
fn read_number(number: f64) -> Result<Number, Unfit> {
    if number.fract() == 0.0 && number.abs() <= MAX_EXACT_INTEGER as f64 {
        return Ok((number as i64).into());
    }
    Number::from_f64(number).ok_or(Unfit::new("holds NaN or an infinity, which JSON does not have"))
}

fn descend(depth: usize) -> Result<usize, Unfit> {
    depth.checked_sub(1).ok_or(Unfit::new(TOO_DEEP))
}
