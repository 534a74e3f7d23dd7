//! OPA's numbers: exact decimals, which arithmetic rounds to 64 binary digits and writes back as decimals.

use std::{cmp::Ordering, mem::discriminant};

use num_bigint::{BigInt, BigUint, Sign};
use regorus::Value;

use super::{
    Answer, Fault, require,
    value::{Kind, pack, spelled, unpack, unspelled},
};

const PRECISION: u64 = 64;
/// The most digits that a number may have, and the furthest that they may be from the point.
pub(super) const MAX_DIGITS: usize = 2000;
/// Up to here an `f64` holds every integer.
const EXACT_FLOATS: f64 = (1_u64 << 53) as f64;

/// `0.DIGITS × 10^point`, without zeros at either end of the digits.
#[derive(Clone, PartialEq)]
pub(super) struct Decimal {
    is_negative: bool,
    digits: String,
    point: i64,
}

/// `mantissa × 2^exponent`.
#[derive(Clone)]
pub(super) struct Float {
    mantissa: BigInt,
    exponent: i64,
}

/// The number keeps `text`, as it does in OPA.
pub(in crate::rego) fn parse(text: &str) -> Answer {
    let digits = text.replace('_', "");
    let number = match digits.parse::<i64>() {
        Ok(integer) => integer.into(),
        Err(_) => Decimal::of_any_size(&digits)?.into_value(text.contains(['.', 'e', 'E']))?,
    };
    // OPA may take these for other numbers, which only the comparisons for spelled numbers look out for.
    let is_mistakable = text != "0.0" && text.ends_with("0.0") || text.contains('e') && stem(text) != text;
    Ok(if spelling(&number) == text && !is_mistakable { number } else { spelled(number, text) })
}

/// OPA takes two numbers for equal if this is the same for both. So for it `100.0` equals `1`.
pub(super) fn stem(text: &str) -> &str {
    if text.contains('.') { text.trim_end_matches(['.', '0']) } else { text }
}

/// As for Go, `1.0` is no integer.
pub(in crate::rego) fn integer(value: &Value) -> Answer<i64> {
    match value {
        Value::Number(number) if !is_float(value) => number.as_i64().ok_or(Fault),
        _ => unspelled(value).and_then(|_| spelling(value).parse().ok()).ok_or(Fault),
    }
}

pub(in crate::rego) fn index(value: &Value) -> Answer<usize> {
    integer(value)?.try_into().or(Err(Fault))
}

/// Any whole number, `1.0` too.
pub(super) fn whole(value: &Value) -> Answer<BigInt> {
    let float = Float::of(value)?;
    require(float.is_whole()).map(|()| float.truncated())
}

pub(super) fn from_whole(whole: &BigInt) -> Answer {
    require(whole.bits() < 4 * MAX_DIGITS as u64)?;
    parse(&whole.to_string())
}

fn is_float(value: &Value) -> bool {
    matches!((value, &Value::from(0.5)), (Value::Number(a), Value::Number(b)) if discriminant(a) == discriminant(b))
}

/// How a number is written in JSON and in a template.
pub(super) fn spelling(value: &Value) -> String {
    match (value, unpack(value)) {
        (Value::Number(number), _) if is_float(value) => serde_json::json!(number.as_f64()).to_string(),
        (Value::Number(number), _) => number.format_decimal(),
        (_, packed) => packed.map(|(_, text)| text.to_owned()).unwrap_or_default(),
    }
}

pub(super) fn compare(a: &Value, b: &Value) -> Ordering {
    let [a, b] = [a, b].map(|n| unspelled(n).unwrap_or(n));
    if matches!((a, b), (Value::Number(_), Value::Number(_))) {
        return a.cmp(b);
    }
    let [Ok(a), Ok(b)] = [a, b].map(|n| Decimal::of_any_size(&spelling(n))) else { return a.cmp(b) };
    let sign = |n: &Decimal| if n.is_negative { -1 } else { i8::from(!n.digits.is_empty()) };
    let by_size = (a.point, &a.digits).cmp(&(b.point, &b.digits));
    sign(&a).cmp(&sign(&b)).then(if a.is_negative { by_size.reverse() } else { by_size })
}

impl Decimal {
    pub(super) fn of(value: &Value) -> Answer<Self> {
        require(super::value::kind(value) == Kind::Number)?;
        Self::parse(&spelling(unspelled(value).unwrap_or(value)))
    }

    pub(super) fn parse(text: &str) -> Answer<Self> {
        Self::of_any_size(text)?.bounded()
    }

    /// It can be kept and compared, but may be too far from the point for arithmetic.
    fn of_any_size(text: &str) -> Answer<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = [whole, fraction].concat();
        require(!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))?;
        let point = whole.len() as i64 + i64::from(exponent.parse::<i32>().or(Err(Fault))?);
        let decimal = Self::new(text.starts_with('-'), &digits, point);
        require(decimal.digits.len() <= MAX_DIGITS).map(|()| decimal)
    }

    fn new(is_negative: bool, digits: &str, point: i64) -> Self {
        let significant = digits.trim_start_matches('0');
        let point =
            if significant.is_empty() { 0 } else { point - (digits.len() - significant.len()) as i64 };
        let digits = significant.trim_end_matches('0').to_owned();
        Self { is_negative: is_negative && !digits.is_empty(), digits, point }
    }

    fn bounded(self) -> Answer<Self> {
        require(self.digits.len().max(self.point.unsigned_abs() as usize) <= MAX_DIGITS).map(|()| self)
    }

    /// A numerator and a denominator.
    pub(super) fn fraction(&self) -> (BigInt, BigInt) {
        let digits = BigInt::parse_bytes(self.digits.as_bytes(), 10).unwrap_or_default();
        let digits = if self.is_negative { -digits } else { digits };
        let exponent = self.point - self.digits.len() as i64;
        let power = BigInt::from(10).pow(exponent.unsigned_abs() as u32);
        if exponent < 0 { (digits, power) } else { (digits * power, 1.into()) }
    }

    /// Equal numbers get forms that regorus takes for equal.
    fn into_value(self, is_written_as_float: bool) -> Answer {
        let is_whole = self.point >= self.digits.len() as i64;
        let float: f64 = self.general(0).parse().or(Err(Fault))?;
        // Beyond an `f64`, an exponent is shorter than the zeros.
        if float.is_infinite() && self.point > self.digits.len() as i64 + 6 {
            return Ok(pack(Kind::Number, self.general(0).replace('+', "")));
        }
        if is_whole && !(is_written_as_float && float.abs() < EXACT_FLOATS) {
            return Value::from_numeric_string(&self.positional()).or(Err(Fault));
        }
        // Two decimals can be as short and as near, so it is judged by the one that `spelling` gives.
        let is_exact = Self::parse(&spelling(&float.into())).is_ok_and(|shortest| shortest == self);
        Ok(if is_exact { float.into() } else { pack(Kind::Number, self.general(6)) })
    }

    /// As Go's `%g` has it, with an exponent from `10^limit` on.
    pub(super) fn general(&self, limit: i64) -> String {
        let exponent = self.point - 1;
        if self.digits.is_empty() || (-4..limit).contains(&exponent) {
            return self.positional();
        }
        let (first, rest) = self.digits.split_at(1);
        let (sign, point) = (if self.is_negative { "-" } else { "" }, if rest.is_empty() { "" } else { "." });
        format!("{sign}{first}{point}{rest}e{exponent:+03}")
    }

    fn positional(&self) -> String {
        let (sign, digits) = (if self.is_negative { "-" } else { "" }, &self.digits);
        match usize::try_from(self.point) {
            _ if digits.is_empty() => "0".to_owned(),
            Ok(point) if point >= digits.len() => format!("{sign}{digits:0<point$}"),
            Ok(point @ 1..) => format!("{sign}{}.{}", &digits[..point], &digits[point..]),
            _ => format!("{sign}0.{}{digits}", "0".repeat(self.point.unsigned_abs() as usize)),
        }
    }

    fn exactly(mantissa: &BigUint, exponent: i64) -> Self {
        let (base, shift) = if exponent < 0 { (5_u32, exponent) } else { (2, 0) };
        let digits = (mantissa * BigUint::from(base).pow(exponent.unsigned_abs() as u32)).to_string();
        Self::new(false, &digits, digits.len() as i64 + shift)
    }

    /// Its first `count` digits, with one added to the last if `is_up`.
    fn cut(&self, count: usize, is_up: bool) -> Self {
        let kept = BigUint::parse_bytes(&self.digits.as_bytes()[..count], 10).unwrap_or_default();
        let digits = (kept + u32::from(is_up)).to_string();
        Self::new(false, &digits, self.point + (digits.len() - count) as i64)
    }
}

impl Float {
    pub(super) fn of(value: &Value) -> Answer<Self> {
        match integer(value) {
            Ok(integer) => Ok(Self::from(BigInt::from(integer))),
            Err(Fault) => Self::from_decimal(&Decimal::of(value)?),
        }
    }

    pub(super) fn from_decimal(decimal: &Decimal) -> Answer<Self> {
        let (numerator, denominator) = decimal.fraction();
        Self::from(numerator).divided_by(&denominator.into())
    }

    pub(super) fn half() -> Self {
        Self { mantissa: 1.into(), exponent: -1 }
    }

    pub(super) fn is_negative(&self) -> bool {
        self.mantissa.sign() == Sign::Minus
    }

    pub(super) fn is_whole(&self) -> bool {
        self.mantissa.trailing_zeros().is_none_or(|zeros| zeros as i64 + self.exponent >= 0)
    }

    pub(super) fn truncated(&self) -> BigInt {
        let shift = self.exponent.unsigned_abs();
        let size = self.mantissa.magnitude();
        BigInt::from_biguint(
            self.mantissa.sign(),
            if self.exponent < 0 { size >> shift } else { size << shift },
        )
    }

    pub(super) fn negated(self) -> Self {
        Self { mantissa: -self.mantissa, ..self }
    }

    pub(super) fn plus(&self, other: &Self) -> Self {
        let exponent = self.exponent.min(other.exponent);
        let aligned = |n: &Self| &n.mantissa << (n.exponent - exponent).unsigned_abs();
        Self { mantissa: aligned(self) + aligned(other), exponent }.rounded()
    }

    pub(super) fn times(&self, other: &Self) -> Answer<Self> {
        let product =
            Self { mantissa: &self.mantissa * &other.mantissa, exponent: self.exponent + other.exponent };
        let product = product.rounded();
        require(product.exponent.unsigned_abs() < 4 * MAX_DIGITS as u64).map(|()| product)
    }

    pub(super) fn divided_by(&self, other: &Self) -> Answer<Self> {
        require(other.mantissa.sign() != Sign::NoSign)?;
        let shift = PRECISION + 2 + other.mantissa.bits();
        let (dividend, divisor) = (self.mantissa.magnitude() << shift, other.mantissa.magnitude());
        // The last bit says whether anything remained, which is all that rounding needs to know.
        let size = ((&dividend / divisor) << 1_u32) + u32::from((&dividend % divisor).bits() > 0);
        let mantissa = BigInt::from_biguint(self.mantissa.sign() * other.mantissa.sign(), size);
        Ok(Self { mantissa, exponent: self.exponent - other.exponent - shift as i64 - 1 }.rounded())
    }

    /// With exactly [`PRECISION`] bits: the nearest, or in a tie the even one.
    fn rounded(self) -> Self {
        let (sign, size) = self.mantissa.into_parts();
        let Some(zeros) = size.trailing_zeros() else { return Self::from(BigInt::ZERO) };
        let excess = size.bits() as i64 - PRECISION as i64;
        let (shift, exponent) = (excess.unsigned_abs(), self.exponent + excess);
        if excess <= 0 {
            return Self { mantissa: BigInt::from_biguint(sign, size << shift), exponent };
        }
        let is_up = size.bit(shift - 1) && (zeros < shift - 1 || size.bit(shift));
        Self { mantissa: BigInt::from_biguint(sign, (size >> shift) + u32::from(is_up)), exponent }.rounded()
    }

    /// The shortest decimal that is nearer to this than to its neighbours, found digit by digit as Go does.
    pub(super) fn into_value(self) -> Answer {
        let is_whole = self.is_whole();
        if is_whole && self.mantissa.bits() as i64 + self.exponent <= PRECISION as i64 {
            return from_whole(&self.truncated());
        }
        let Self { mantissa, exponent } = self.rounded();
        let doubled = mantissa.magnitude() << 1_u32;
        let [low, exact, high] =
            [&doubled - 1_u32, doubled.clone(), &doubled + 1_u32].map(|n| Decimal::exactly(&n, exponent - 1));
        let is_even = !mantissa.magnitude().bit(0);
        let digit = |n: &Decimal, index: usize| n.digits.as_bytes().get(index).copied().unwrap_or(b'0');
        let shortest = (0..exact.digits.len()).find_map(|index| {
            let (count, own, above) = (index + 1, digit(&exact, index), digit(&high, index));
            let may_fall = digit(&low, index) != own || (is_even && count == low.digits.len());
            let may_rise = own != above && (is_even || own + 1 < above || count < high.digits.len());
            let is_tie = count + 1 == exact.digits.len() && digit(&exact, count) == b'5';
            let is_nearer_above = if is_tie { own % 2 == 1 } else { digit(&exact, count) >= b'5' };
            let is_up = may_rise && count < exact.digits.len() && (!may_fall || is_nearer_above);
            (may_fall || may_rise).then(|| exact.cut(count, is_up))
        });
        let is_negative = mantissa.sign() == Sign::Minus;
        let decimal = Decimal { is_negative, ..shortest.unwrap_or(exact) }.bounded()?;
        parse(&if is_whole { decimal.positional() } else { decimal.general(6) })
    }
}

impl From<BigInt> for Float {
    fn from(mantissa: BigInt) -> Self {
        Self { mantissa, exponent: 0 }
    }
}
