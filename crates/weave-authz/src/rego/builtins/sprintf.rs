//! Values as text: Go's `fmt` verbs, and template strings.

use std::sync::LazyLock;

use num_bigint::{BigInt, Sign};
use regex::Regex;
use regorus::Value;

use super::{
    Answer, Builtin, Fault, MAX_BYTES, builtin, float, number, require,
    value::{Kind, array, bytes, entries, from_bytes, kind, lossy, members, text},
};

const MAX_WIDTH: usize = 10_000;
/// Go takes no operand above this for a width.
const MAX_STAR: u64 = 1_000_000;

pub(super) const BUILTINS: &[Builtin] = &[
    builtin("sprintf", 2, |a| sprintf(&text(&a[0])?, array(&a[1])?)),
    builtin("internal.template_string", 1, |a| template(array(&a[0])?)),
];

/// What Go's `Sprintf` is given for a value.
enum Operand {
    Int(i64),
    Big(BigInt),
    Float(f64),
    Text(Vec<u8>),
}

#[derive(Default)]
struct Directive {
    flags: String,
    width: usize,
    precision: Option<usize>,
}

/// Each part is text, or the set of an expression's values.
fn template(parts: &[Value]) -> Answer {
    let mut out = Vec::new();
    for part in parts {
        match members(part).as_deref() {
            Err(Fault) => out.extend_from_slice(&bytes(part)?),
            Ok([]) => out.extend_from_slice(b"<undefined>"),
            Ok([value]) => {
                out.extend_from_slice(&bytes(value).unwrap_or_else(|Fault| show(value).into_bytes().into()))
            }
            Ok(_) => return Err(Fault),
        }
    }
    Ok(from_bytes(out))
}

/// A value as Rego writes it.
fn show(value: &Value) -> String {
    let inside = || {
        let entry = |(key, item): (Value, &Value)| match kind(value) {
            Kind::Object => format!("{}: {}", show(&key), show(item)),
            _ => show(item),
        };
        Vec::from_iter(entries(value).into_iter().map(entry)).join(", ")
    };
    match kind(value) {
        Kind::Null | Kind::Boolean => value.to_string(),
        Kind::Number => number::spelling(value),
        Kind::String => quote(&bytes(value).unwrap_or_default(), '"', false),
        Kind::Array => format!("[{}]", inside()),
        Kind::Set if entries(value).is_empty() => "set()".to_owned(),
        Kind::Object | Kind::Set => format!("{{{}}}", inside()),
    }
}

fn is_printable(c: char) -> bool {
    static PRINTABLE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"[\pL\pM\pN\pP\pS]").ok());
    matches!(c, ' '..='~')
        || PRINTABLE.as_ref().is_some_and(|class| class.is_match(c.encode_utf8(&mut [0; 4])))
}

fn quote(text: &[u8], mark: char, only_ascii: bool) -> String {
    let mut out = String::from(mark);
    for chunk in text.utf8_chunks() {
        for c in chunk.valid().chars() {
            match ("\x07\x08\x0c\n\r\t\x0b".find(c), u32::from(c)) {
                _ if c == mark || c == '\\' => out.extend(['\\', c]),
                _ if (c.is_ascii() || !only_ascii) && is_printable(c) => out.push(c),
                (Some(index), _) => out.extend(['\\', b"abfnrtv"[index].into()]),
                (_, code @ ..0x80) => out += &format!("\\x{code:02x}"),
                (_, code @ ..0x1_0000) => out += &format!("\\u{code:04x}"),
                (_, code) => out += &format!("\\U{code:08x}"),
            }
        }
        out.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    out.push(mark);
    out
}

/// A mistake in the format shows in the result, as in `%!d(string=a)`.
fn sprintf(mut format: &str, values: &[Value]) -> Answer {
    let operands = Vec::from_iter(values.iter().map(Operand::of));
    let (mut out, mut next, mut is_reordered) = (Vec::new(), 0, false);
    while let Some((before, after)) = format.split_once('%') {
        out.extend_from_slice(before.as_bytes());
        format = after;
        let mut directive =
            Directive { flags: take(&mut format, |c| "+-# 0".contains(c)).into(), ..Directive::default() };
        let mut position = operand_number(&mut format)?;
        if let Some(width) = star(&mut format, &operands, &mut next, position) {
            is_reordered |= position.take().is_some();
            out.extend_from_slice(if width.is_none() { b"%!(BADWIDTH)" } else { b"" });
            directive.flags.extend(width.filter(|&width| width < 0).map(|_| '-'));
            directive.width = bounded(width.unwrap_or(0))?;
        } else {
            directive.width = count(&mut format)?;
        }
        if let Some(rest) = format.strip_prefix('.').filter(|rest| !rest.is_empty()) {
            format = rest;
            position = position.or(operand_number(&mut format)?);
            if let Some(precision) = star(&mut format, &operands, &mut next, position) {
                is_reordered |= position.take().is_some();
                directive.precision = precision.filter(|&places| places >= 0).map(bounded).transpose()?;
                out.extend_from_slice(if directive.precision.is_none() { b"%!(BADPREC)" } else { b"" });
            } else {
                directive.precision = Some(count(&mut format)?);
            }
        }
        position = position.or(operand_number(&mut format)?);
        let Some(verb) = format.chars().next() else {
            out.extend_from_slice(b"%!(NOVERB)");
            break;
        };
        format = &format[verb.len_utf8()..];
        is_reordered |= position.is_some();
        let is_out_of_range = position.is_some_and(|position| !(1..=operands.len()).contains(&position));
        next = position.filter(|_| !is_out_of_range).map_or(next, |position| position - 1);
        out.extend(match operands.get(next) {
            _ if verb == '%' => "%".into(),
            _ if is_out_of_range => format!("%!{verb}(BADINDEX)").into(),
            None => format!("%!{verb}(MISSING)").into(),
            Some(operand) => {
                next += 1;
                directive.format(verb, operand)?
            }
        });
        require(out.len() < MAX_BYTES)?;
    }
    out.extend_from_slice(format.as_bytes());
    if !is_reordered && next < operands.len() {
        let extra = operands[next..].iter().map(|operand| Directive::default().typed(operand));
        out.extend([b"%!(EXTRA ", &*extra.collect::<Answer<Vec<_>>>()?.join(&b", "[..]), b")"].concat());
    }
    Ok(from_bytes(out))
}

fn take<'f>(format: &mut &'f str, is_wanted: fn(char) -> bool) -> &'f str {
    let (taken, rest) = format.split_at(format.find(|c| !is_wanted(c)).unwrap_or(format.len()));
    *format = rest;
    taken
}

/// A width or a precision.
fn count(format: &mut &str) -> Answer<usize> {
    let digits = take(format, |c| c.is_ascii_digit());
    if digits.is_empty() { Ok(0) } else { bounded(digits.parse().or(Err(Fault))?) }
}

fn bounded(count: i64) -> Answer<usize> {
    usize::try_from(count.unsigned_abs()).ok().filter(|&count| count <= MAX_WIDTH).ok_or(Fault)
}

/// After a `*`, takes an operand for a width or a precision. The inner `None` says that it is not fit for one.
fn star(
    format: &mut &str,
    operands: &[Operand],
    next: &mut usize,
    position: Option<usize>,
) -> Option<Option<i64>> {
    *format = format.strip_prefix('*')?;
    *next = position.filter(|position| (1..=operands.len()).contains(position)).map_or(*next, |it| it - 1);
    let operand = operands.get(*next);
    *next += usize::from(operand.is_some());
    Some(match operand {
        Some(&Operand::Int(count)) if count.unsigned_abs() <= MAX_STAR => Some(count),
        _ => None,
    })
}

/// As in `%[2]s`.
fn operand_number(format: &mut &str) -> Answer<Option<usize>> {
    let Some(rest) = format.strip_prefix('[') else { return Ok(None) };
    let (number, rest) = rest.split_once(']').ok_or(Fault)?;
    *format = rest;
    number.parse().map(Some).or(Err(Fault))
}

impl Operand {
    fn of(value: &Value) -> Self {
        if let Ok(integer) = number::integer(value) {
            return Self::Int(integer);
        }
        let Ok(text) = bytes(value) else {
            let shown = show(value);
            // Go reads an underscore only in a float.
            return (shown.parse().map(Self::Big).ok().filter(|_| !shown.contains('_')))
                .or_else(|| {
                    shown
                        .replace('_', "")
                        .parse()
                        .ok()
                        .filter(|float: &f64| float.is_finite())
                        .map(Self::Float)
                })
                .unwrap_or_else(|| Self::Text(shown.into()));
        };
        Self::Text(text.into())
    }

    fn type_name(&self) -> &'static str {
        match self {
            Self::Int(_) => "int",
            Self::Big(_) => "*big.Int",
            Self::Float(_) => "float64",
            Self::Text(_) => "string",
        }
    }
}

impl Directive {
    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    fn typed(&self, operand: &Operand) -> Answer<Vec<u8>> {
        let plain = match operand {
            Operand::Int(_) | Operand::Big(_) => 'd',
            Operand::Float(_) => 'g',
            Operand::Text(_) => 's',
        };
        let value = match operand {
            Operand::Float(float) => self.float(*float, 'v')?,
            _ => self.format(plain, operand)?,
        };
        Ok([operand.type_name().as_bytes(), b"=", &value].concat())
    }

    fn format(&self, verb: char, operand: &Operand) -> Answer<Vec<u8>> {
        // With `v`, the flags `+` and `#` do not mean what they otherwise do.
        if verb == 'v' && (self.has('+') || self.has('#')) && !matches!(operand, Operand::Big(_)) {
            let verb = if self.has('#') && matches!(operand, Operand::Text(_)) { 'q' } else { verb };
            return Self { flags: self.flags.replace(['+', '#'], ""), ..*self }.format(verb, operand);
        }
        let character =
            |code: i64| u32::try_from(code).ok().and_then(char::from_u32).unwrap_or('\u{fffd}').to_string();
        Ok(match (operand, verb) {
            (_, 'T') => self.padded(self.shortened(operand.type_name().as_bytes()).into()),
            (Operand::Int(n), 'v' | 'd' | 'b' | 'o' | 'O' | 'x' | 'X') => self.integer(&(*n).into(), verb),
            (Operand::Int(n), 'c') => self.padded(character(*n).into()),
            (Operand::Int(n), 'q') => {
                self.padded(quote(character(*n).as_bytes(), '\'', self.has('+')).into())
            }
            (Operand::Int(n), 'U') => {
                let shown = u32::try_from(*n).ok().and_then(char::from_u32);
                let shown = shown.filter(|&c| self.has('#') && is_printable(c)).map(|c| format!(" '{c}'"));
                let least = self.precision.unwrap_or(0).max(4);
                self.padded_with(b' ', format!("U+{n:0least$X}{}", shown.unwrap_or_default()).into())
            }
            // Go would show an address, or the insides of the number.
            (Operand::Big(_), 'p' | 'w') => return Err(Fault),
            (Operand::Big(n), 'v' | 's' | 'd' | 'b' | 'o' | 'O' | 'x' | 'X') => self.integer(n, verb),
            (Operand::Big(n), _) => format!("%!{verb}(big.Int={n})").into(),
            (Operand::Float(float), 'v' | 'e' | 'E' | 'f' | 'F' | 'g' | 'G' | 'b' | 'x' | 'X') => {
                self.float(*float, verb)?
            }
            (Operand::Text(text), 'q') => {
                let needs_escape = |c: char| (c.is_ascii_control() && c != '\t') || "`\u{feff}".contains(c);
                self.padded(match str::from_utf8(self.shortened(text)) {
                    Ok(raw) if self.has('#') && !raw.contains(needs_escape) => format!("`{raw}`").into(),
                    _ => quote(self.shortened(text), '"', self.has('+')).into(),
                })
            }
            (Operand::Text(text), 'v' | 's') => self.padded(self.shortened(text).into()),
            (Operand::Text(text), 'x' | 'X') => {
                let text = &text[..self.precision.unwrap_or(usize::MAX).min(text.len())];
                let mark = if self.has('#') { "0x" } else { "" };
                let groups = text.chunks(if self.has(' ') { 1 } else { usize::MAX });
                let digits =
                    Vec::from_iter(groups.map(|group| format!("{mark}{}", hex::encode(group)))).join(" ");
                self.padded(if verb == 'X' { digits.to_uppercase() } else { digits }.into())
            }
            _ => [format!("%!{verb}(").as_bytes(), &self.typed(operand)?, b")"].concat(),
        })
    }

    fn shortened<'t>(&self, text: &'t [u8]) -> &'t [u8] {
        let sizes = text.utf8_chunks().flat_map(|chunk| {
            chunk.valid().chars().map(char::len_utf8).chain(chunk.invalid().iter().map(|_| 1))
        });
        self.precision.map_or(text, |most| &text[..sizes.take(most).sum()])
    }

    fn padded(&self, text: Vec<u8>) -> Vec<u8> {
        self.padded_with(if self.has('0') { b'0' } else { b' ' }, text)
    }

    fn padded_with(&self, filler: u8, text: Vec<u8>) -> Vec<u8> {
        let missing =
            if self.width == 0 { 0 } else { self.width.saturating_sub(lossy(&text).chars().count()) };
        if self.has('-') { [text, vec![b' '; missing]] } else { [vec![filler; missing], text] }.concat()
    }

    fn sign(&self, is_negative: bool) -> &'static str {
        let mut signs = [(is_negative, "-"), (self.has('+'), "+"), (self.has(' '), " ")].into_iter();
        signs.find(|(applies, _)| *applies).map_or("", |(_, sign)| sign)
    }

    /// How many digits fill the width, if it is to be filled with zeros.
    fn zero_width(&self, sign: &str) -> usize {
        if self.has('0') && !self.has('-') { self.width.saturating_sub(sign.len()) } else { 0 }
    }

    fn integer(&self, n: &BigInt, verb: char) -> Vec<u8> {
        if self.precision == Some(0) && n.sign() == Sign::NoSign {
            return self.padded_with(b' ', Vec::new());
        }
        let (base, mark) = match verb {
            'b' => (2, "0b"),
            'o' | 'O' => (8, "0"),
            'x' | 'X' => (16, "0x"),
            _ => (10, ""),
        };
        let sign = self.sign(n.sign() == Sign::Minus);
        let least = self.precision.unwrap_or(self.zero_width(sign));
        let digits = format!("{:0>least$}", n.magnitude().to_str_radix(base));
        let mark = if self.has('#') && !(base == 8 && digits.starts_with('0')) { mark } else { "" };
        let text = format!("{sign}{}{mark}{digits}", if verb == 'O' { "0o" } else { "" });
        self.padded_with(b' ', if verb == 'X' { text.to_uppercase() } else { text }.into())
    }

    fn float(&self, float: f64, verb: char) -> Answer<Vec<u8>> {
        let digits = float::digits(float.abs(), verb, self.precision, self.has('#'))?;
        let sign = self.sign(float.is_sign_negative());
        let text = format!("{sign}{digits:0>width$}", width = self.zero_width(sign));
        Ok(self.padded_with(b' ', if verb.is_ascii_uppercase() { text.to_uppercase() } else { text }.into()))
    }
}
