//! The `regex` builtins.

use std::sync::Arc;

use ::regex::{Captures, Regex, RegexBuilder};
use regorus::Value;

use super::{
    Answer, Builtin, Fault, MAX_BYTES, builtin,
    cache::Cache,
    number::integer,
    re2::translate,
    require,
    value::{list, text},
};

/// The bytes that a compiled pattern may take, and what it then weighs in the cache.
const SIZES: [(usize, usize); 3] = [(256 << 10, 1), (8 << 20, 16), (64 << 20, 128)];
const MAX_PATTERN_BYTES: usize = 256 << 10;

pub(super) const BUILTINS: &[Builtin] = &[
    builtin("regex.match", 2, |a| Ok(compile(&text(&a[0])?)?.regex.is_match(&text(&a[1])?).into())),
    builtin("regex.is_valid", 1, |a| {
        Ok(text(&a[0]).is_ok_and(|pattern| translate_bounded(&pattern).is_ok()).into())
    }),
    builtin("regex.find_n", 3, |a| find(a, |found| found[0].into())),
    builtin("regex.find_all_string_submatch_n", 3, |a| {
        find(a, |found| list(found.iter().map(|group| group.map_or("", |group| group.as_str()))))
    }),
    builtin("regex.split", 2, |a| split(&text(&a[0])?, &text(&a[1])?)),
    builtin("regex.replace", 3, |a| replace(&text(&a[0])?, &*compile(&text(&a[1])?)?, &text(&a[2])?)),
    builtin("regex.template_match", 4, |a| {
        let pattern = template(&text(&a[0])?, delimiter(&a[2])?, delimiter(&a[3])?)?;
        Ok(compile(&pattern)?.regex.is_match(&text(&a[1])?).into())
    }),
];

struct Pattern {
    regex: Regex,
    names: Vec<String>,
}

fn translate_bounded(pattern: &str) -> Answer<super::re2::Translation> {
    require(pattern.len() <= MAX_PATTERN_BYTES).and_then(|()| translate(pattern))
}

fn compile(pattern: &str) -> Answer<Arc<Pattern>> {
    static PATTERNS: Cache<Pattern> = Cache::new();
    PATTERNS.get(pattern, || {
        let translation = translate_bounded(pattern)?;
        let build = |&(bytes, weight): &(usize, usize)| {
            RegexBuilder::new(&translation.pattern).size_limit(bytes).build().ok().zip(Some(weight))
        };
        let (regex, weight) = SIZES.iter().find_map(build).ok_or(Fault)?;
        Ok((Pattern { regex, names: translation.names }, weight))
    })
}

fn find(operands: &[Value], show: fn(Captures<'_>) -> Value) -> Answer {
    let most = usize::try_from(integer(&operands[2])?).unwrap_or(usize::MAX);
    Ok(list(compile(&text(&operands[0])?)?.regex.captures_iter(&text(&operands[1])?).take(most).map(show)))
}

/// An empty match at either end splits nothing off.
fn split(pattern: &str, whole: &str) -> Answer {
    let compiled = compile(pattern)?;
    if whole.is_empty() && !pattern.is_empty() {
        return Ok(list([""]));
    }
    let (mut parts, mut last) = (Vec::new(), 0..0);
    for found in compiled.regex.find_iter(whole) {
        parts.extend((found.end() > 0).then(|| &whole[last.end..found.start()]));
        last = found.range();
    }
    parts.extend((last.start < whole.len()).then(|| &whole[last.end..]));
    Ok(list(parts))
}

fn replace(whole: &str, pattern: &Pattern, replacement: &str) -> Answer {
    let (mut result, mut done) = (String::new(), 0);
    for found in pattern.regex.captures_iter(whole) {
        let range = found.get_match().range();
        result += &whole[done..range.start];
        done = range.end;
        let mut rest = replacement;
        while let Some((before, after)) = rest.split_once('$') {
            let (inserted, after) = match (after.strip_prefix('$'), reference(after)) {
                (Some(after), _) => ("$", after),
                (None, Some((name, after))) => (group(&found, &pattern.names, name), after),
                (None, None) => ("$", after),
            };
            result.extend([before, inserted]);
            rest = after;
            require(result.len() < MAX_BYTES)?;
        }
        result += rest;
        require(result.len() < MAX_BYTES)?;
    }
    Ok((result + &whole[done..]).into())
}

/// The `name` or `{name}` that follows a `$`, and what follows that.
fn reference(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_prefix('{').unwrap_or(text);
    let (name, rest) =
        inside.split_at(inside.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(inside.len()));
    let rest = if text.starts_with('{') { rest.strip_prefix('}')? } else { rest };
    (!name.is_empty()).then_some((name, rest))
}

fn group<'t>(found: &Captures<'t>, names: &[String], name: &str) -> &'t str {
    let group = match name.parse().ok().filter(|_| name == "0" || !name.starts_with('0')) {
        Some(number) => found.get(number),
        None => {
            (1..).zip(names).filter(|(_, known)| *known == name).find_map(|(number, _)| found.get(number))
        }
    };
    group.map_or("", |group| group.as_str())
}

fn delimiter(value: &Value) -> Answer<char> {
    let text = text(value)?;
    text.chars().next().filter(|_| text.len() == 1).ok_or(Fault)
}

/// The pattern for a text in which only what is between the delimiters is a pattern.
fn template(template: &str, open: char, close: char) -> Answer<String> {
    let (mut pattern, mut inner, mut depth) = ("^".to_owned(), String::new(), 0_usize);
    for c in template.chars() {
        let was_inside = depth > 0;
        depth =
            if c == open { depth + 1 } else { depth.checked_sub(usize::from(c == close)).ok_or(Fault)? };
        match (was_inside, depth > 0) {
            (false, false) => pattern += &format!(r"\x{{{:x}}}", u32::from(c)),
            (false, true) => inner.clear(),
            (true, true) => inner.push(c),
            (true, false) => {
                pattern += &translate_bounded(&format!("^{inner}$")).map(|_| format!("({inner})"))?
            }
        }
    }
    require(depth == 0).map(|()| pattern + "$")
}
