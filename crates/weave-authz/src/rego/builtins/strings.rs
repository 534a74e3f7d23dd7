//! Strings. Positions count characters, and case is mapped one character at a time.

use std::borrow::Cow;

use regorus::Value;

use super::{
    Answer, Builtin, Fault, MAX_BYTES, builtin,
    number::{index, integer},
    require,
    value::{as_object, bytes, entries, from_bytes, list, members, text},
};

pub(super) const BUILTINS: &[Builtin] = &[
    builtin("startswith", 2, |a| Ok(bytes(&a[0])?.starts_with(&bytes(&a[1])?).into())),
    builtin("endswith", 2, |a| Ok(bytes(&a[0])?.ends_with(&bytes(&a[1])?).into())),
    builtin("contains", 2, |a| Ok(text(&a[0])?.contains(&*text(&a[1])?).into())),
    builtin("strings.any_prefix_match", 2, |a| any_pair(a, <[u8]>::starts_with)),
    builtin("strings.any_suffix_match", 2, |a| any_pair(a, <[u8]>::ends_with)),
    builtin("strings.count", 2, |a| Ok(text(&a[0])?.matches(&*text(&a[1])?).count().into())),
    builtin("indexof", 2, |a| Ok(positions(a, 1)?.first().map_or((-1_i64).into(), |&first| first.into()))),
    builtin("indexof_n", 2, |a| positions(a, usize::MAX).map(list)),
    builtin("substring", 3, |a| {
        let length = usize::try_from(integer(&a[2])?).unwrap_or(usize::MAX);
        Ok(String::from_iter(text(&a[0])?.chars().skip(index(&a[1])?).take(length)).into())
    }),
    builtin("concat", 2, |a| {
        let (separator, parts) = (bytes(&a[0])?, all_bytes(&a[1])?);
        require(separator.len().saturating_mul(parts.len()) < MAX_BYTES)?;
        Ok(from_bytes(parts.join(&*separator)))
    }),
    builtin("split", 2, |a| {
        let (whole, separator) = (text(&a[0])?, text(&a[1])?);
        Ok(if separator.is_empty() {
            list(whole.chars().map(String::from))
        } else {
            list(whole.split(&*separator))
        })
    }),
    builtin("replace", 3, |a| replace(&bytes(&a[0])?, &[(bytes(&a[1])?, bytes(&a[2])?)])),
    builtin("strings.replace_n", 2, |a| {
        let entries = as_object(&a[0]).map(|_| entries(&a[0]))?;
        let pairs = entries.iter().map(|(old, new)| Ok((bytes(old)?, bytes(new)?)));
        replace(&bytes(&a[1])?, &pairs.collect::<Answer<Vec<_>>>()?)
    }),
    builtin("strings.reverse", 1, |a| reverse(&bytes(&a[0])?)),
    builtin("lower", 1, |a| {
        Ok(String::from_iter(text(&a[0])?.chars().filter_map(|c| c.to_lowercase().next())).into())
    }),
    builtin("upper", 1, |a| Ok(String::from_iter(text(&a[0])?.chars().map(upper)).into())),
    builtin("trim", 2, |a| trim(a, |all, cut| all.trim_matches(|c| cut.contains(c)))),
    builtin("trim_left", 2, |a| trim(a, |all, cut| all.trim_start_matches(|c| cut.contains(c)))),
    builtin("trim_right", 2, |a| trim(a, |all, cut| all.trim_end_matches(|c| cut.contains(c)))),
    builtin("trim_prefix", 2, |a| trim(a, |all, prefix| all.strip_prefix(prefix).unwrap_or(all))),
    builtin("trim_suffix", 2, |a| trim(a, |all, suffix| all.strip_suffix(suffix).unwrap_or(all))),
    builtin("trim_space", 1, |a| trim(&[a[0].clone(), "".into()], |all, _| all.trim())),
];

fn all_bytes(collection: &Value) -> Answer<Vec<Cow<'_, [u8]>>> {
    members(collection)?.into_iter().map(bytes).collect()
}

fn any_pair(operands: &[Value], holds: fn(&[u8], &[u8]) -> bool) -> Answer {
    let one_or_more = |value| bytes(value).map(|one| vec![one]).or_else(|Fault| all_bytes(value));
    let (texts, ends) = (one_or_more(&operands[0])?, one_or_more(&operands[1])?);
    Ok(texts.iter().any(|text| ends.iter().any(|end| holds(text, end))).into())
}

/// They may overlap.
fn positions(operands: &[Value], most: usize) -> Answer<Vec<usize>> {
    let (whole, part) = (text(&operands[0])?, text(&operands[1])?);
    let stride = part.chars().next().ok_or(Fault)?.len_utf8();
    let (mut found, mut rest, mut passed) = (Vec::new(), &*whole, 0);
    while let Some(offset) = rest.find(&*part).filter(|_| found.len() < most) {
        passed += rest[..offset].chars().count() + 1;
        found.push(passed - 1);
        rest = &rest[offset + stride..];
    }
    Ok(found)
}

type Replacement<'a> = (Cow<'a, [u8]>, Cow<'a, [u8]>);

/// In one pass, in which the first pair that fits counts. An empty string fits once before each byte.
fn replace(mut rest: &[u8], pairs: &[Replacement<'_>]) -> Answer {
    let (mut result, mut was_empty) = (Vec::new(), false);
    loop {
        let pair = pairs.iter().find(|(old, _)| rest.starts_with(old) && !(was_empty && old.is_empty()));
        was_empty = pair.is_some_and(|(old, _)| old.is_empty());
        let (taken, new) = match (pair, rest.first()) {
            (Some((old, new)), _) => (old.len(), &**new),
            (None, Some(_)) => (1, &rest[..1]),
            (None, None) => return Ok(from_bytes(result)),
        };
        result.extend_from_slice(new);
        require(result.len() < MAX_BYTES)?;
        rest = &rest[taken..];
    }
}

fn trim(operands: &[Value], trim: for<'t> fn(&'t str, &str) -> &'t str) -> Answer {
    let (whole, raw) = (text(&operands[0])?, bytes(&operands[0])?);
    let kept = trim(&whole, &text(&operands[1])?);
    if whole.len() == raw.len() {
        return Ok(kept.into());
    }
    // It is not all UTF-8, and the bytes that stay must stay as they are.
    let before = whole[..kept.as_ptr().addr() - whole.as_ptr().addr()].chars().count();
    let characters = raw.utf8_chunks().flat_map(|chunk| {
        chunk.valid().split_inclusive(|_| true).map(str::as_bytes).chain(chunk.invalid().chunks(1))
    });
    Ok(from_bytes(characters.skip(before).take(kept.chars().count()).flatten().copied().collect()))
}

/// Rust knows only the mapping that may give several characters, which hides a few that give one.
fn upper(c: char) -> char {
    let moved = |distance| char::from_u32(u32::from(c) + distance).unwrap_or(c);
    match (c, c.to_uppercase()) {
        ('ᾀ'..='ᾇ' | 'ᾐ'..='ᾗ' | 'ᾠ'..='ᾧ', _) => moved(8),
        ('ᾳ' | 'ῃ' | 'ῳ', _) => moved(9),
        (_, mut one) if one.len() == 1 => one.next().unwrap_or(c),
        _ => c,
    }
}

/// OPA writes each character into the room that it had. For a byte that is not UTF-8 it writes the three
/// of U+FFFD, over what follows; and it crashes if they do not fit.
fn reverse(text: &[u8]) -> Answer {
    let (mut out, mut start) = (vec![0; text.len()], text.len());
    for chunk in text.utf8_chunks() {
        let valid = chunk.valid().chars().map(|c| (c, c.len_utf8()));
        for (c, room) in valid.chain(chunk.invalid().iter().map(|_| ('\u{fffd}', 1))) {
            start -= room;
            c.encode_utf8(out.get_mut(start..start + c.len_utf8()).ok_or(Fault)?);
        }
    }
    Ok(from_bytes(out))
}
