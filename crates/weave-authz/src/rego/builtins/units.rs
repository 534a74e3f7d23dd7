//! Amounts such as `10Ki` and `1.5MB`.

use num_bigint::BigInt;
use regorus::Value;

use super::{
    Answer, Builtin, Fault, builtin,
    number::{self, Decimal, Float, from_whole},
    value::text,
};

const FRACTION_DIGITS: u32 = 10;
/// OPA's thousandth is the nearest `f64`, which is this many times 2^-60.
const MILLI: u64 = 1_152_921_504_606_847;

pub(super) const BUILTINS: &[Builtin] = &[
    builtin("units.parse_bytes", 1, |a| {
        let (amount, unit) = split(&a[0])?;
        let unit = unit.to_ascii_lowercase();
        let unit = unit.strip_suffix('b').filter(|prefix| !prefix.is_empty()).unwrap_or(&unit);
        from_whole(&Float::from_decimal(&amount)?.times(&factor(unit)?.into())?.truncated())
    }),
    builtin("units.parse", 1, |a| {
        let (amount, unit) = split(&a[0])?;
        let (numerator, denominator) = amount.fraction();
        match &*unit {
            "m" => quotient(numerator * MILLI, denominator << 60_u32),
            _ => quotient(numerator * factor(&unit.to_ascii_lowercase())?, denominator),
        }
    }),
];

fn split(value: &Value) -> Answer<(Decimal, String)> {
    let text = text(value)?.replace('"', "");
    let is_numeric = |c: char| c.is_ascii_digit() || matches!(c, '+' | '-');
    let ends_amount = |&(index, c): &(usize, char)| match c {
        'e' | 'E' => !text[index + 1..].starts_with(is_numeric),
        _ => !is_numeric(c) && c != '.',
    };
    let (amount, unit) =
        text.split_at(text.char_indices().find(ends_amount).map_or(text.len(), |found| found.0));
    Ok((Decimal::parse(amount)?, unit.to_owned()))
}

fn factor(unit: &str) -> Answer<BigInt> {
    let (prefix, base) = match unit.strip_suffix('i') {
        Some(prefix) if !prefix.is_empty() => (prefix, 1024),
        _ => (unit, 1000),
    };
    let power = ["", "k", "m", "g", "t", "p", "e"].iter().position(|known| *known == prefix).ok_or(Fault)?;
    Ok(BigInt::from(base).pow(power as u32))
}

/// Whole, or else rounded to ten places.
fn quotient(numerator: BigInt, denominator: BigInt) -> Answer {
    if &numerator % &denominator == BigInt::ZERO {
        return from_whole(&(numerator / denominator));
    }
    let sign = if numerator < BigInt::ZERO { "-" } else { "" };
    let doubled: BigInt = numerator * BigInt::from(10).pow(FRACTION_DIGITS) * 2 / denominator;
    let (rounded, places) = ((doubled.magnitude() + 1_u32) >> 1_u32, FRACTION_DIGITS as usize);
    let digits = format!("{rounded:00$}", places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    number::parse(&format!("{sign}{whole}.{fraction}"))
}
