//! The digits of a float without its sign, for each of Go's `fmt` verbs.

use super::{Answer, Fault, number::Decimal};

const FRACTION_BITS: usize = 52;

/// `is_sharp` is the flag `#`, which keeps the point and the zeros at the end.
pub(super) fn digits(size: f64, verb: char, precision: Option<usize>, is_sharp: bool) -> Answer<String> {
    let places = precision.unwrap_or(6);
    let text = match (verb.to_ascii_lowercase(), precision) {
        ('b', _) => {
            let (mantissa, exponent) = parts(size);
            return Ok(format!("{mantissa}p{:+}", exponent - FRACTION_BITS as i64));
        }
        ('x', _) => hexadecimal(size, precision),
        ('f', _) => format!("{size:.places$}"),
        ('e', _) => {
            let text = format!("{size:.places$e}");
            let (mantissa, exponent) = text.split_once('e').ok_or(Fault)?;
            format!("{mantissa}e{:+03}", exponent.parse::<i32>().or(Err(Fault))?)
        }
        (_, None) => Decimal::parse(&shortest(size))?.general(6),
        (_, Some(digits)) => {
            let places = digits.max(1) - 1;
            Decimal::parse(&format!("{size:.places$e}"))?.general(places as i64 + 1)
        }
    };
    if !is_sharp {
        return Ok(text);
    }
    let (number, exponent) = text.split_at(text.find('p').or(text.find('e')).unwrap_or(text.len()));
    let shown = number.trim_start_matches(['0', '.']).replace('.', "").len() + usize::from(number == "0");
    let zeros = if "vgGx".contains(verb) { places.saturating_sub(shown) } else { 0 };
    Ok(format!("{number}{}{}{exponent}", if number.contains('.') { "" } else { "." }, "0".repeat(zeros)))
}

/// Of two that are as short and as near, Go takes the even one.
fn shortest(size: f64) -> String {
    let any = format!("{size:e}");
    let even = format!("{size:.0$e}", any.find('e').unwrap_or(0).saturating_sub(2));
    if even.parse() == Ok(size) { even } else { any }
}

/// The mantissa, and the exponent of its bit before the point.
fn parts(size: f64) -> (u64, i64) {
    let (biased, fraction) = (size.to_bits() >> FRACTION_BITS, size.to_bits() % (1 << FRACTION_BITS));
    (fraction | u64::from(biased > 0) << FRACTION_BITS, biased.max(1) as i64 - 1023)
}

fn hexadecimal(size: f64, precision: Option<usize>) -> String {
    let (mut mantissa, mut exponent) = if size == 0.0 { (0, 0) } else { parts(size) };
    while (1..1 << FRACTION_BITS).contains(&mantissa) {
        (mantissa, exponent) = (mantissa << 1, exponent - 1);
    }
    if let Some(dropped @ 1..) = precision.map(|places| FRACTION_BITS.saturating_sub(4 * places)) {
        // To the nearest, or in a tie to the even one.
        mantissa = (mantissa + (1 << (dropped - 1)) - 1 + (mantissa >> dropped & 1)) >> dropped << dropped;
        if mantissa >> FRACTION_BITS > 1 {
            (mantissa, exponent) = (mantissa >> 1, exponent + 1);
        }
    }
    let all = format!("{mantissa:014x}");
    let fraction = format!("{:0<1$}", all[1..].trim_end_matches('0'), precision.unwrap_or(0));
    format!("0x{}{}{fraction}p{exponent:+03}", &all[..1], if fraction.is_empty() { "" } else { "." })
}
