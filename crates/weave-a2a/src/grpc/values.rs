//! Counts the values in a request before it is decoded, since each takes far more room once it is.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use super::frame;
use crate::values::Values;

/// Where prost stops too.
const MAX_DEPTH: usize = 100;

/// The messages that hold lists or lead to them.
#[derive(Clone, Copy)]
enum Kind {
    Send,
    Cancel,
    Configuration,
    Message,
    Part,
    Struct,
    Entry,
    Value,
    List,
}

impl Kind {
    fn of_field(self, number: u32) -> Option<Self> {
        Some(match (self, number) {
            (Self::Send, 2) => Self::Message,
            (Self::Send, 3) => Self::Configuration,
            (Self::Send, 4) | (Self::Cancel, 3) | (Self::Message, 6) | (Self::Part | Self::Value, 5) => {
                Self::Struct
            }
            (Self::Message, 5) => Self::Part,
            (Self::Part, 4) | (Self::Entry, 2) | (Self::List, 1) => Self::Value,
            (Self::Struct, 1) => Self::Entry,
            (Self::Value, 6) => Self::List,
            _ => return None,
        })
    }

    fn has_repeated_fields(self) -> bool {
        matches!(self, Self::Configuration | Self::Message | Self::Struct | Self::List)
    }
}

/// `path` names the method. What is malformed counts up to its fault, which decoding then reports.
pub(crate) fn count_values(path: &str, body: &[u8]) -> Values {
    let kind = if path.ends_with("/CancelTask") { Kind::Cancel } else { Kind::Send };
    let mut values = Values::default();
    count(kind, body.get(frame::PREFIX_BYTES..).unwrap_or_default(), MAX_DEPTH, &mut values);
    values
}

fn count(kind: Kind, mut message: &[u8], depth: usize, values: &mut Values) -> Option<()> {
    values.all += usize::from(matches!(kind, Kind::Struct | Kind::List));
    while !message.is_empty() {
        let (number, wire_type) = decode_key(&mut message).ok()?;
        values.all += usize::from(kind.has_repeated_fields());
        match kind.of_field(number).filter(|_| wire_type == WireType::LengthDelimited) {
            Some(inner) => {
                let length = usize::try_from(decode_varint(&mut message).ok()?).ok()?;
                let before = values.all;
                count(inner, message.split_off(..length)?, depth.checked_sub(1)?, values)?;
                if matches!((kind, inner), (Kind::Part, Kind::Value)) {
                    values.in_data += values.all - before;
                }
            }
            None => skip_field(wire_type, number, &mut message, DecodeContext::default()).ok()?,
        }
    }
    Some(())
}
