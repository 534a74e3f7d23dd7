//! JSON, with numbers kept to their last digit, and Go's escapes.

use std::collections::{BTreeMap, HashMap};

use regorus::Value;
use serde_json::value::RawValue;

use super::{
    Answer, Builtin, Fault, MAX_BYTES, builtin, number, require,
    value::{Kind, as_object, bytes, entries, kind, object, text},
};

const MAX_DEPTH: usize = 128;
/// The values that recur, such as keys and lists of roles, are short and mostly show up early.
const MAX_SHARED_BYTES: usize = 128;
const MAX_SHARED_VALUES: usize = 16 << 10;

pub(super) const BUILTINS: &[Builtin] = &[
    builtin("json.marshal", 1, |a| marshal(&a[0]).map(Value::from)),
    builtin("json.marshal_with_options", 2, |a| marshal_with_options(&a[0], &a[1])),
    builtin("json.unmarshal", 1, |a| unmarshal(&text(&a[0])?)),
    builtin("json.is_valid", 1, |a| Ok(text(&a[0]).is_ok_and(|text| is_valid(&text)).into())),
];

/// The input, as OPA would get it.
pub(in crate::rego) fn to_value(document: &serde_json::Value) -> Answer {
    convert(document, serde_json::Number::to_string)
}

/// OPA turns YAML into JSON, so a float there is spelled as Go spells it: `2.0` is `2`.
pub(in crate::rego) fn of_yaml(document: &serde_json::Value) -> Answer {
    convert(document, |n| match n.as_f64().filter(|_| n.is_f64()) {
        Some(float) if float.abs() >= 1e21 => format!("{float:e}").replace('e', "e+"),
        Some(float) if float.abs() < 1e-6 && float != 0.0 => format!("{float:e}"),
        Some(float) => float.to_string(),
        None => n.to_string(),
    })
}

fn convert(document: &serde_json::Value, spell: fn(&serde_json::Number) -> String) -> Answer {
    use serde_json::Value as Json;
    let to_value = |part| convert(part, spell);
    Ok(match document {
        Json::Null => Value::Null,
        Json::Bool(truth) => (*truth).into(),
        Json::Number(n) => n.as_i64().map_or_else(|| number::parse(&spell(n)), |n| Ok(n.into()))?,
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(to_value).collect::<Answer<Vec<_>>>()?.into(),
        Json::Object(all) => {
            let entries = all.iter().map(|(key, value)| Ok((key.as_str().into(), to_value(value)?)));
            object(entries.collect::<Answer<Vec<_>>>()?)
        }
    })
}

/// A rule's value, as OPA would send it.
pub(in crate::rego) fn from_value(value: &Value) -> Option<serde_json::Value> {
    match value {
        Value::Bool(truth) => Some((*truth).into()),
        Value::String(text) => Some((**text).into()),
        _ => marshal(value).ok()?.parse().ok(),
    }
}

/// The inside of a quoted string. Half a surrogate pair becomes U+FFFD.
pub(in crate::rego) fn unescape(written: &str) -> Option<String> {
    let (mut units, mut characters) = (Vec::new(), written.chars());
    while let Some(c) = characters.next() {
        match c {
            '\0'..' ' => return None,
            '\\' => units.push(match characters.next()? {
                'u' => {
                    (0..4).try_fold(0, |unit, _| Some(unit << 4 | characters.next()?.to_digit(16)? as u16))?
                }
                letter => u16::from(b"\"\\/\x08\x0c\n\r\t"["\"\\/bfnrt".find(letter)?]),
            }),
            c => units.extend_from_slice(c.encode_utf16(&mut [0; 2])),
        }
    }
    Some(String::from_utf16_lossy(&units))
}

fn is_valid(text: &str) -> bool {
    serde_json::from_str::<&RawValue>(text).is_ok()
}

pub(in crate::rego) fn unmarshal(text: &str) -> Answer {
    from_raw(serde_json::from_str(text).or(Err(Fault))?)
}

pub(in crate::rego) fn from_raw(json: &RawValue) -> Answer {
    Reader { rest: json.get(), shared: HashMap::new() }.next(0)?.ok_or(Fault)
}

/// Reads valid JSON. Short values that are written alike share their room.
struct Reader<'a> {
    rest: &'a str,
    shared: HashMap<&'a str, Value>,
}

impl<'a> Reader<'a> {
    /// Takes the next value, or else the bracket that ends a collection.
    fn next(&mut self, depth: usize) -> Answer<Option<Value>> {
        require(depth <= MAX_DEPTH)?;
        let start = self.rest.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
        self.rest = start.get(1..).ok_or(Fault)?;
        if start.starts_with([']', '}']) {
            return Ok(None);
        }
        if start.starts_with(['[', '{']) {
            let items = std::iter::from_fn(|| self.next(depth + 1).transpose());
            let mut items = items.collect::<Answer<Vec<_>>>()?;
            return self
                .share(&start[..start.len() - self.rest.len()], || {
                    if start.starts_with('[') {
                        items.shrink_to_fit();
                        return Ok(items.into());
                    }
                    let mut items = items.into_iter();
                    Ok(object(std::iter::from_fn(|| items.next().zip(items.next()))))
                })
                .map(Some);
        }
        let mut tokens = serde_json::Deserializer::from_str(start).into_iter::<&RawValue>();
        let token = tokens.next().ok_or(Fault)?.or(Err(Fault))?.get();
        self.rest = &start[token.len()..];
        Ok(Some(match token {
            "null" => Value::Null,
            "true" | "false" => (token == "true").into(),
            _ if token.starts_with('"') => self.share(token, || match &token[1..token.len() - 1] {
                escaped if escaped.contains('\\') => unescape(escaped).map(Value::from).ok_or(Fault),
                plain => Ok(plain.into()),
            })?,
            "-0" => number::parse(token)?,
            _ => token.parse::<i64>().map_or_else(|_| number::parse(token), |n| Ok(n.into()))?,
        }))
    }

    fn share(&mut self, written: &'a str, make: impl FnOnce() -> Answer) -> Answer {
        if written.len() > MAX_SHARED_BYTES {
            return make();
        }
        if let Some(shared) = self.shared.get(written) {
            return Ok(shared.clone());
        }
        let value = make()?;
        if self.shared.len() < MAX_SHARED_VALUES {
            self.shared.insert(written, value.clone());
        }
        Ok(value)
    }
}

pub(in crate::rego) fn marshal(value: &Value) -> Answer<String> {
    let mut out = String::new();
    write(&mut out, value, None, 0).map(|()| out)
}

fn marshal_with_options(value: &Value, options: &Value) -> Answer {
    let (mut prefix, mut indent, mut is_pretty) = (None, None, None);
    for (key, option) in as_object(options)?.iter() {
        match (&*text(key)?, option) {
            ("prefix", _) => prefix = Some(text(option)?),
            ("indent", _) => indent = Some(text(option)?),
            ("pretty", Value::Bool(pretty)) => is_pretty = Some(*pretty),
            _ => return Err(Fault),
        }
    }
    if !is_pretty.unwrap_or(prefix.is_some() || indent.is_some()) {
        return marshal(value).map(Value::from);
    }
    let (prefix, indent) = (prefix.unwrap_or_default(), indent.unwrap_or("\t".into()));
    let mut out = prefix.to_string();
    write(&mut out, value, Some((&prefix, &indent)), 0).map(|()| out.into())
}

/// A `layout` is what starts each line, and what indents it by one level.
fn write(out: &mut String, value: &Value, layout: Option<(&str, &str)>, depth: usize) -> Answer<()> {
    require(out.len() < MAX_BYTES)?;
    match kind(value) {
        Kind::Null | Kind::Boolean => *out += &value.to_string(),
        Kind::Number => {
            // `to_number` keeps a text such as `007`, which is not JSON.
            let text = number::spelling(value);
            require(is_valid(&text))?;
            *out += &text;
        }
        Kind::String => write_string(out, &bytes(value)?),
        Kind::Array | Kind::Set | Kind::Object => write_collection(out, value, layout, depth)?,
    }
    Ok(())
}

fn write_collection(
    out: &mut String,
    value: &Value,
    layout: Option<(&str, &str)>,
    depth: usize,
) -> Answer<()> {
    let (brackets, items): (_, Vec<_>) = if kind(value) == Kind::Object {
        let name = |key: &Value| bytes(key).map(Vec::from).or_else(|Fault| marshal(key).map(Vec::from));
        let named = entries(value).into_iter().map(|(key, item)| Ok((Some(name(&key)?), item)));
        (['{', '}'], named.collect::<Answer<BTreeMap<_, _>>>()?.into_iter().collect())
    } else {
        (['[', ']'], entries(value).into_iter().map(|entry| (None, entry.1)).collect())
    };
    let new_line = |depth| layout.map(|(prefix, indent)| format!("\n{prefix}{}", indent.repeat(depth)));
    out.push(brackets[0]);
    for (index, (name, item)) in items.iter().enumerate() {
        out.extend((index > 0).then_some(','));
        out.extend(new_line(depth + 1));
        if let Some(name) = name {
            write_string(out, name);
            out.push_str(if layout.is_some() { ": " } else { ":" });
        }
        write(out, item, layout, depth + 1)?;
    }
    out.extend(new_line(depth).filter(|_| !items.is_empty()));
    out.push(brackets[1]);
    Ok(())
}

fn write_string(out: &mut String, bytes: &[u8]) {
    out.push('"');
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match ("\"\\\x08\x0c\n\r\t".find(c), c) {
                (Some(index), _) => out.extend(['\\', char::from(b"\"\\bfnrt"[index])]),
                (_, '\0'..' ' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}') => {
                    *out += &format!("\\u{:04x}", u32::from(c))
                }
                _ => out.push(c),
            }
        }
        out.extend(chunk.invalid().iter().map(|_| "\\ufffd"));
    }
    out.push('"');
}
