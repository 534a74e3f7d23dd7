//! Matches bytes against a planned glob. Lengths count characters but are applied to bytes, as OPA does.

use std::cell::Cell;

/// The bytes that one match may look at.
const BUDGET: usize = 1 << 28;
const COST_OF_A_STEP: usize = 64;

#[derive(Clone, PartialEq)]
pub(super) enum Class {
    OneOf(String),
    NoneOf(String),
    Range { low: char, high: char, is_negated: bool },
}

#[derive(Clone)]
pub(super) enum Matcher {
    Nothing,
    Text(String),
    One(Class),
    /// Any characters but these.
    Run(String),
    AtLeast(usize),
    /// So many characters or, unless it is fixed, more; without `avoided` as a whole.
    Counted {
        least: usize,
        is_fixed: bool,
        avoided: String,
    },
    /// Matchers of a fixed length, and the sum of their lengths.
    Row(usize, Vec<Matcher>),
    AnyOf(Vec<Matcher>),
    Contains(String),
    /// A text, and the characters that the rest avoids.
    Prefix(String, String),
    Suffix(String, String),
    /// A prefix and a suffix, which may overlap.
    Ends(String, String),
    /// `reserved` has the length of each side, if that is fixed.
    Split {
        before: Option<Box<Matcher>>,
        root: Box<Matcher>,
        after: Option<Box<Matcher>>,
        reserved: [Option<usize>; 2],
    },
}

/// Where a matcher first fits, and the lengths that it can have there.
type Found = Option<(usize, Vec<usize>)>;

struct Budget(Cell<usize>);

impl Budget {
    fn covers(&self, text: &[u8]) -> bool {
        self.0.set(self.0.get().saturating_sub(text.len() + COST_OF_A_STEP));
        self.0.get() > 0
    }
}

impl Class {
    fn has(&self, c: char) -> bool {
        match self {
            Self::OneOf(members) => members.contains(c),
            Self::NoneOf(members) => !members.contains(c),
            Self::Range { low, high, is_negated } => (*low..=*high).contains(&c) != *is_negated,
        }
    }
}

impl Matcher {
    pub(super) fn matches_within_budget(&self, text: &[u8]) -> Option<bool> {
        let budget = Budget(Cell::new(BUDGET));
        Some(self.matches(text, &budget)).filter(|_| budget.covers(&[]))
    }

    /// Among alternatives, those of no fixed length count only after one that has one.
    pub(super) fn length(&self) -> Option<usize> {
        match self {
            Self::Nothing => Some(0),
            Self::Text(text) => Some(text.chars().count()),
            Self::One(_) => Some(1),
            Self::Row(length, _) => Some(*length),
            Self::AnyOf(all) => {
                let mut lengths = all.iter().map(Self::length).skip_while(Option::is_none);
                let first = lengths.next()?;
                first.filter(|_| lengths.all(|length| length == first))
            }
            Self::Split { root, reserved, .. } => Some(reserved[0]? + root.length()? + reserved[1]?),
            _ => None,
        }
    }

    fn matches(&self, text: &[u8], budget: &Budget) -> bool {
        let avoids = |text: &[u8], avoided: &str| first_of(text, avoided).is_none();
        budget.covers(text)
            && match self {
                Self::Nothing => text.is_empty(),
                Self::Text(own) => text == own.as_bytes(),
                Self::One(class) => {
                    let (c, size) = first_character(text);
                    text.len() <= size && class.has(c)
                }
                Self::Run(avoided) => avoids(text, avoided),
                Self::AtLeast(least) => characters(text).nth(least - 1).is_some(),
                Self::Counted { least, is_fixed, avoided } => {
                    let count = characters(text).count();
                    (count == *least || (count > *least && !is_fixed))
                        && (avoided.is_empty() || find(text, avoided).is_none())
                }
                Self::Row(length, row) => {
                    characters(text).take(length + 1).count() == *length && starts_row(row, text, budget)
                }
                Self::AnyOf(all) => all.iter().any(|one| one.matches(text, budget)),
                Self::Contains(part) => find(text, part).is_some(),
                Self::Prefix(start, avoided) => {
                    text.strip_prefix(start.as_bytes()).is_some_and(|rest| avoids(rest, avoided))
                }
                Self::Suffix(end, avoided) => {
                    text.strip_suffix(end.as_bytes()).is_some_and(|rest| avoids(rest, avoided))
                }
                Self::Ends(start, end) => {
                    text.starts_with(start.as_bytes()) && text.ends_with(end.as_bytes())
                }
                Self::Split { before, root, after, reserved } => {
                    let fits = |side: &Option<Box<Self>>, text| {
                        side.as_deref().unwrap_or(&Self::Nothing).matches(text, budget)
                    };
                    let (mut from, limit) =
                        (reserved[0].unwrap_or(0), text.len().saturating_sub(reserved[1].unwrap_or(0)));
                    while from < limit && self.length().is_none_or(|length| length <= text.len()) {
                        let Some((skipped, lengths)) = root.search(&text[from..limit], budget) else { break };
                        let (head, tail) = text.split_at(from + skipped);
                        if fits(before, head)
                            && lengths
                                .iter()
                                .any(|&length| fits(after, tail.get(length..).unwrap_or_default()))
                        {
                            return true;
                        }
                        from += skipped + first_character(tail).1;
                    }
                    false
                }
            }
    }

    fn search(&self, text: &[u8], budget: &Budget) -> Found {
        // The ends of the characters in `rest`, counted from `start` bytes before it.
        let ends = |start: usize, rest: &[u8]| {
            Vec::from_iter(characters(rest).map(|(at, _, size)| start + at + size))
        };
        let run = |start: usize, avoided: &str, rest: &[u8]| {
            [vec![start], ends(start, &rest[..first_of(rest, avoided).unwrap_or(rest.len())])].concat()
        };
        let found = match self {
            Self::Nothing => (0, vec![0]),
            Self::Text(own) => (find(text, own)?, vec![own.len()]),
            Self::One(class) => {
                characters(text).find(|&(_, c, _)| class.has(c)).map(|(at, c, _)| (at, vec![c.len_utf8()]))?
            }
            Self::Run(avoided) => (0, run(0, avoided, text)),
            Self::AtLeast(least) => {
                (0, ends(0, text).get(least - 1..).filter(|ends| !ends.is_empty())?.to_vec())
            }
            Self::Counted { least, is_fixed, avoided } => {
                let allowed =
                    &text[..find(text, avoided).filter(|_| !avoided.is_empty()).unwrap_or(text.len())];
                let lengths =
                    ends(0, allowed).into_iter().skip(least - 1).take(if *is_fixed { 1 } else { usize::MAX });
                (0, Some(Vec::from_iter(lengths)).filter(|lengths| !lengths.is_empty())?)
            }
            Self::Row(length, row) => {
                let mut starts =
                    characters(text).map(|(at, ..)| at).take_while(|at| text.len() - at >= *length);
                (starts.find(|&at| starts_row(row, &text[at..], budget))?, vec![*length])
            }
            Self::AnyOf(all) => {
                let found = Vec::from_iter(all.iter().filter_map(|one| one.search(text, budget)));
                let first = found.iter().map(|(at, _)| *at).min()?;
                (
                    first,
                    found
                        .into_iter()
                        .filter(|(at, _)| *at == first)
                        .flat_map(|(_, lengths)| lengths)
                        .collect(),
                )
            }
            Self::Contains(part) => {
                find(text, part).map(|at| (0, run(at + part.len(), "", &text[at + part.len()..])))?
            }
            Self::Prefix(start, avoided) => {
                find(text, start).map(|at| (at, run(start.len(), avoided, &text[at + start.len()..])))?
            }
            Self::Suffix(end, avoided) => {
                let at = find(text, end)?;
                let start = avoided
                    .chars()
                    .find_map(|c| rfind(&text[..at], c.encode_utf8(&mut [0; 4])))
                    .map_or(0, |at| at + 1);
                (start, vec![at + end.len() - start])
            }
            Self::Ends(start, end) => {
                let at = find(text, start)?;
                let earlier = |&before: &usize| rfind(&text[at..at + before], end);
                let lengths =
                    std::iter::successors(rfind(&text[at..], end), earlier).map(|found| found + end.len());
                (at, Some(Vec::from_iter(lengths)).filter(|lengths| !lengths.is_empty())?)
            }
            Self::Split { .. } => return None,
        };
        let work = found.0.max(found.1.last().map_or(0, |last| *last)).min(text.len());
        budget.covers(&text[..work]).then_some(found)
    }
}

/// Each matcher gets its length in characters, but only the first byte of the last one.
fn starts_row(row: &[Matcher], mut text: &[u8], budget: &Budget) -> bool {
    row.iter().all(|matcher| {
        let last = match matcher.length().unwrap_or(0) {
            // OPA reads past the end and crashes, so the match must fail too.
            0 if text.is_empty() => {
                budget.0.set(0);
                None
            }
            0 => characters(text).last(),
            length => characters(text).nth(length - 1),
        };
        let Some((own, rest)) = last.map(|(at, ..)| text.split_at(at + 1)) else { return false };
        text = rest;
        matcher.matches(own, budget)
    })
}

/// The first character and its size. What is not UTF-8, and even nothing at all, reads as U+FFFD.
fn first_character(text: &[u8]) -> (char, usize) {
    let valid = text[..text.len().min(4)].utf8_chunks().next().and_then(|chunk| chunk.valid().chars().next());
    valid.map_or(('\u{fffd}', text.len().min(1)), |c| (c, c.len_utf8()))
}

/// Each character, between its position and its size.
fn characters(text: &[u8]) -> impl Iterator<Item = (usize, char, usize)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let (c, size) = first_character(&text[at..]);
        at += size;
        (size > 0).then_some((at - size, c, size))
    })
}

fn find(text: &[u8], part: &str) -> Option<usize> {
    text.windows(part.len().max(1)).position(|window| window == part.as_bytes())
}

fn rfind(text: &[u8], part: &str) -> Option<usize> {
    text.windows(part.len()).rposition(|window| window == part.as_bytes())
}

/// The position of the first of `characters` that occurs at all, which need not be the nearest.
fn first_of(text: &[u8], characters: &str) -> Option<usize> {
    characters.chars().find_map(|c| find(text, c.encode_utf8(&mut [0; 4])))
}
