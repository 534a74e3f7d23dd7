//! Operators and builtins on numbers.

use num_bigint::{BigInt, Sign};
use regorus::Value;

use super::{
    Answer, Builtin, Fault, MAX_ITEMS, builtin,
    number::{self, Float, MAX_DIGITS, from_whole, integer, whole},
    require,
    value::{Kind, as_set, kind, members, text},
};

pub(super) const BUILTINS: &[Builtin] = &[
    builtin("plus", 2, |a| {
        let sum = operate(a, i64::checked_add, |x, y| Ok(x.plus(&y)))?;
        signed(sum, || !are_small(a) && a.iter().all(has_minus))
    }),
    builtin("minus", 2, |a| match as_set(&a[0]) {
        Ok(members) => Ok(members.difference(as_set(&a[1])?).into()),
        Err(Fault) => {
            let difference = operate(a, i64::checked_sub, |x, y| Ok(x.plus(&y.negated())))?;
            signed(difference, || !are_small(a) && has_minus(&a[0]) && !has_minus(&a[1]))
        }
    }),
    builtin("mul", 2, |a| {
        let product = operate(a, i64::checked_mul, |x, y| x.times(&y))?;
        signed(product, || !are_small(a) && has_minus(&a[0]) != has_minus(&a[1]))
    }),
    builtin("div", 2, |a| {
        let quotient = operate(a, |x, y| x.checked_div(y).filter(|_| x % y == 0), |x, y| x.divided_by(&y))?;
        signed(quotient, || has_minus(&a[0]) != has_minus(&a[1]))
    }),
    builtin("rem", 2, |a| {
        let (x, y) = (whole(&a[0])?, whole(&a[1])?);
        // OPA looks only at the divisor's lowest 64 bits to see if it is zero.
        require(y.trailing_zeros().is_some_and(|zeros| zeros < 64))?;
        from_whole(&(x % y))
    }),
    builtin("abs", 1, |a| {
        Float::of(&a[0]).map(|x| if x.is_negative() { x.negated() } else { x })?.into_value()
    }),
    builtin("round", 1, |a| {
        let x = Float::of(&a[0])?;
        from_whole(
            &x.plus(&if x.is_negative() { Float::half().negated() } else { Float::half() }).truncated(),
        )
    }),
    builtin("ceil", 1, |a| step_to_whole(&a[0], true)),
    builtin("floor", 1, |a| step_to_whole(&a[0], false)),
    builtin("sum", 1, |a| sum(&members(&a[0])?)),
    builtin("product", 1, |a| {
        let (one, factors) = (Float::from(BigInt::from(1)), members(&a[0])?);
        let product = factors.iter().try_fold(one, |all, x| all.times(&Float::of(x)?))?.into_value()?;
        signed(product, || factors.iter().filter(|factor| has_minus(factor)).count() % 2 == 1)
    }),
    builtin("bits.and", 2, |a| from_whole(&(whole(&a[0])? & whole(&a[1])?))),
    builtin("bits.or", 2, |a| from_whole(&(whole(&a[0])? | whole(&a[1])?))),
    builtin("bits.xor", 2, |a| from_whole(&(whole(&a[0])? ^ whole(&a[1])?))),
    builtin("bits.negate", 1, |a| from_whole(&!whole(&a[0])?)),
    builtin("bits.lsh", 2, |a| {
        let (x, places) = (whole(&a[0])?, places(&a[1])?);
        require(x.sign() == Sign::NoSign || places < 4 * MAX_DIGITS as u64)?;
        from_whole(&(x << places))
    }),
    builtin("bits.rsh", 2, |a| from_whole(&(whole(&a[0])? >> places(&a[1])?))),
    builtin("numbers.range", 2, |a| range(&a[0], &a[1], 1.into())),
    builtin("numbers.range_step", 3, |a| range(&a[0], &a[1], whole(&a[2])?)),
    builtin("to_number", 1, |a| to_number(&a[0])),
    builtin("format_int", 2, |a| {
        let base = integer(&a[1]).ok().filter(|base| [2, 8, 10, 16].contains(base)).ok_or(Fault)?;
        Ok(Float::of(&a[0])?.truncated().to_str_radix(base as u32).into())
    }),
    // It gives the bound. The draw is regorus's, which repeats it within an evaluation.
    builtin("rand.intn", 2, |a| text(&a[0]).and(integer(&a[1])).map(|bound| bound.unsigned_abs().into())),
];

fn operate(
    a: &[Value],
    exact: fn(i64, i64) -> Option<i64>,
    rounded: fn(Float, Float) -> Answer<Float>,
) -> Answer {
    match integer(&a[0]).ok().zip(integer(&a[1]).ok()).and_then(|(x, y)| exact(x, y)) {
        Some(result) => Ok(result.into()),
        None => rounded(Float::of(&a[0])?, Float::of(&a[1])?)?.into_value(),
    }
}

/// OPA's floats have a negative zero, which shows as `-0`.
fn signed(result: Value, is_negative: impl FnOnce() -> bool) -> Answer {
    if matches!(integer(&result), Ok(0)) && is_negative() { number::parse("-0") } else { Ok(result) }
}

fn has_minus(number: &Value) -> bool {
    number::spelling(number).starts_with('-')
}

/// OPA uses no floats for these.
fn are_small(operands: &[Value]) -> bool {
    operands.iter().all(|operand| integer(operand).is_ok_and(|n| n.unsigned_abs() < 1000))
}

/// OPA takes the sign from the whole part, so it treats a number between -1 and 0 as a positive one.
fn step_to_whole(value: &Value, is_up: bool) -> Answer {
    let x = Float::of(value)?;
    let truncated = x.truncated();
    let moves = !x.is_whole() && (truncated.sign() == Sign::Minus) != is_up;
    from_whole(&(truncated + i32::from(moves) * if is_up { 1 } else { -1 }))
}

/// A sum of 64-bit integers wraps around in OPA.
fn sum(terms: &[&Value]) -> Answer {
    if let Ok(sum) =
        terms.iter().try_fold(0_i64, |sum, term| integer(term).map(|term| sum.wrapping_add(term)))
    {
        return Ok(sum.into());
    }
    terms
        .iter()
        .try_fold(Float::from(BigInt::ZERO), |sum, term| Float::of(term).map(|x| sum.plus(&x)))?
        .into_value()
}

fn places(value: &Value) -> Answer<u64> {
    let places = whole(value)?;
    require(places.sign() != Sign::Minus).map(|()| places.iter_u64_digits().next().unwrap_or(0))
}

fn range(first: &Value, last: &Value, step: BigInt) -> Answer {
    let (first, last) = (whole(first)?, whole(last)?);
    require(step.sign() == Sign::Plus)?;
    let step = if last < first { -step } else { step };
    let steps =
        usize::try_from((&last - &first) / &step).ok().filter(|&steps| steps < MAX_ITEMS).ok_or(Fault)?;
    if let (Ok(first), Ok(_), Ok(step)) = (i32::try_from(&first), i32::try_from(&last), i64::try_from(&step))
    {
        return Ok(super::value::list((0..=steps as i64).map(|index| i64::from(first) + index * step)));
    }
    (0..=steps)
        .map(|index| from_whole(&(&first + &step * index)))
        .collect::<Answer<Vec<_>>>()
        .map(Value::from)
}

fn to_number(value: &Value) -> Answer {
    match (value, kind(value)) {
        (Value::Null, _) => Ok(0_i64.into()),
        (Value::Bool(truth), _) => Ok(i64::from(*truth).into()),
        (_, Kind::Number) => Ok(value.clone()),
        _ => {
            // As in Go, an underscore may stand between two digits.
            let text = text(value)?;
            let groups = Vec::from_iter(text.split('_'));
            let is_digit = |c: char| c.is_ascii_digit();
            require(
                groups.windows(2).all(|pair| pair[0].ends_with(is_digit) && pair[1].starts_with(is_digit)),
            )?;
            require(groups.concat().parse::<f64>().is_ok_and(f64::is_finite))?;
            number::parse(&text)
        }
    }
}
