//! The syntax of a glob.

use std::{iter::Peekable, str::Chars};

use super::matcher::Class;
use crate::rego::builtins::{Answer, Fault, require};

/// They bound the planner's recursion and its work.
const MAX_NESTING: usize = 16;
const MAX_PARTS: usize = 128;

#[derive(Clone, PartialEq)]
pub(super) enum Part {
    Text(String),
    Star,
    DoubleStar,
    Question,
    Class(Class),
    Alternatives(Vec<Vec<Part>>),
}

type Rest<'a> = Peekable<Chars<'a>>;

pub(super) fn parse(pattern: &str) -> Answer<Vec<Part>> {
    require(!pattern.contains('\u{fffd}'))?;
    sequence(&mut pattern.split('\0').next().unwrap_or_default().chars().peekable(), 0)
}

fn sequence(rest: &mut Rest<'_>, depth: usize) -> Answer<Vec<Part>> {
    let (mut parts, special) = (Vec::new(), if depth == 0 { "*?[{" } else { "*?[{,}" });
    require(depth <= MAX_NESTING)?;
    loop {
        parts.extend(Some(text(rest, special)).filter(|text| !text.is_empty()).map(Part::Text));
        parts.push(match rest.next_if(|c| !",}".contains(*c)) {
            None => return require(parts.len() <= MAX_PARTS).map(|()| parts),
            Some('*') => rest.next_if_eq(&'*').map_or(Part::Star, |_| Part::DoubleStar),
            Some('?') => Part::Question,
            Some('[') => class(rest)?,
            // The end of the pattern closes a brace too.
            Some(_) => {
                let mut alternatives = vec![sequence(rest, depth + 1)?];
                while rest.next() == Some(',') {
                    alternatives.push(sequence(rest, depth + 1)?);
                }
                Part::Alternatives(alternatives)
            }
        });
    }
}

fn text(rest: &mut Rest<'_>, special: &str) -> String {
    let mut text = String::new();
    while let Some(c) = rest.next_if(|c| !special.contains(*c)) {
        text.extend(if c == '\\' { rest.next() } else { Some(c) });
    }
    text
}

/// One range, or a list of characters; never both.
fn class(rest: &mut Rest<'_>) -> Answer<Part> {
    let is_negated = rest.next_if_eq(&'!').is_some();
    let class = if rest.clone().nth(1) == Some('-') {
        let (low, high) = rest.next().zip(rest.nth(1)).filter(|(low, high)| low <= high).ok_or(Fault)?;
        Class::Range { low, high, is_negated }
    } else {
        let members = Some(text(rest, "]")).filter(|members| !members.is_empty()).ok_or(Fault)?;
        if is_negated { Class::NoneOf(members) } else { Class::OneOf(members) }
    };
    require(rest.next() == Some(']')).map(|()| Part::Class(class))
}
