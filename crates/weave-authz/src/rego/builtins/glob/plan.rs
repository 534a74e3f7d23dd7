//! Turns the parts of a glob into a tree of matchers.

use super::{
    matcher::{Class, Matcher},
    parser::Part,
};

pub(super) fn sequence(parts: &[Part], separators: &str) -> Matcher {
    join(parts.iter().map(|part| single(part, separators)).collect())
}

fn single(part: &Part, separators: &str) -> Matcher {
    match part {
        Part::Text(text) => Matcher::Text(text.clone()),
        Part::Class(Class::OneOf(only)) if only.chars().count() == 1 => Matcher::Text(only.clone()),
        Part::Class(class) => Matcher::One(class.clone()),
        Part::Question => Matcher::One(Class::NoneOf(separators.to_owned())),
        Part::Star => Matcher::Run(separators.to_owned()),
        Part::DoubleStar => Matcher::Run(String::new()),
        Part::Alternatives(all) => alternatives(all, separators),
    }
}

/// What all alternatives start or end with is taken out of them.
fn alternatives(all: &[Vec<Part>], separators: &str) -> Matcher {
    let shortest = if all.len() > 1 { all.iter().map(Vec::len).min().unwrap_or(0) } else { 0 };
    let is_shared = |pick: &dyn Fn(&[Part]) -> &Part| all.iter().all(|parts| pick(parts) == pick(&all[0]));
    let start = (0..shortest).take_while(|&index| is_shared(&|parts| &parts[index])).count();
    let end =
        (1..=shortest - start).take_while(|&back| is_shared(&|parts| &parts[parts.len() - back])).count();

    let mut middles = Vec::new();
    for middle in all.iter().map(|parts| &parts[start..parts.len() - end]) {
        if start + end == 0 || !middles.contains(&middle) {
            middles.push(middle);
        }
    }
    let middle = match middles[..] {
        [[]] if start + end > 0 => None,
        [only] => Some(sequence(only, separators)),
        _ => Some(Matcher::AnyOf(middles.iter().map(|parts| sequence(parts, separators)).collect())),
    };
    let shared = |parts: &[Part]| (!parts.is_empty()).then(|| sequence(parts, separators));
    join(
        [shared(&all[0][..start]), middle, shared(&all[0][all[0].len() - end..])]
            .into_iter()
            .flatten()
            .collect(),
    )
}

/// Fuses neighbours for as long as any can be fused, then makes a tree of what is left.
fn join(mut matchers: Vec<Matcher>) -> Matcher {
    loop {
        let mut best: Option<(std::ops::Range<usize>, Matcher)> = None;
        for range in (0..matchers.len())
            .flat_map(|start| (start + 2..=matchers.len()).rev().map(move |end| start..end))
        {
            let Some(fused) = fuse(&matchers[range.clone()]) else { continue };
            let is_better = best.as_ref().is_none_or(|(other, earlier)| {
                other.len() < range.len()
                    || earlier.length().zip(fused.length()).is_some_and(|(old, new)| new > old)
            });
            if is_better {
                best = Some((range, fused));
            }
        }
        let Some((range, fused)) = best else { return tree(&matchers).map_or(Matcher::Nothing, simplified) };
        matchers.splice(range, [fused]);
    }
}

fn fuse(matchers: &[Matcher]) -> Option<Matcher> {
    let row =
        || Some(Matcher::Row(matchers.iter().map(Matcher::length).sum::<Option<_>>()?, matchers.to_vec()));
    fuse_wildcards(matchers).or_else(row)
}

/// Wildcards that avoid the same characters become conditions on one stretch of text.
fn fuse_wildcards(matchers: &[Matcher]) -> Option<Matcher> {
    let (Matcher::Run(avoided) | Matcher::One(Class::NoneOf(avoided))) = &matchers[0] else { return None };
    let avoids_the_same = |matcher: &Matcher| matches!(matcher, Matcher::Run(own) | Matcher::One(Class::NoneOf(own)) if own == avoided);
    if !matchers.iter().all(avoids_the_same) {
        return None;
    }
    let least = matchers.iter().filter(|matcher| matches!(matcher, Matcher::One(_))).count();
    let is_fixed = least == matchers.len();
    Some(match least {
        0 => Matcher::Run(avoided.clone()),
        _ if avoided.is_empty() && !is_fixed => Matcher::AtLeast(least),
        _ => Matcher::Counted { least, is_fixed, avoided: avoided.clone() },
    })
}

/// The root is the last of the longest matchers of a fixed length.
fn tree(matchers: &[Matcher]) -> Option<Matcher> {
    if matchers.len() <= 1 {
        return matchers.first().cloned();
    }
    fuse(matchers).or_else(|| {
        let fixed = (0..matchers.len()).filter(|&index| matchers[index].length().is_some());
        let root = fixed.max_by_key(|&index| matchers[index].length()).unwrap_or(0);
        let [before, after] = [&matchers[..root], &matchers[root + 1..]].map(|side| tree(side).map(Box::new));
        let reserved = [&before, &after].map(|side| side.as_ref().map_or(Some(0), |side| side.length()));
        Some(Matcher::Split { before, root: Box::new(matchers[root].clone()), after, reserved })
    })
}

fn simplified(matcher: Matcher) -> Matcher {
    let Matcher::Split { before, root, after, reserved } = matcher else { return matcher };
    let [before, after] = [before, after].map(|side| side.map(|side| simplified(*side)));
    match (&before, &*root, &after) {
        (Some(Matcher::Run(a)), Matcher::Text(text), Some(Matcher::Run(b)))
            if a.is_empty() && b.is_empty() =>
        {
            Matcher::Contains(text.clone())
        }
        (Some(Matcher::Run(avoided)), Matcher::Text(text), None) => {
            Matcher::Suffix(text.clone(), avoided.clone())
        }
        (None, Matcher::Text(text), Some(Matcher::Run(avoided))) => {
            Matcher::Prefix(text.clone(), avoided.clone())
        }
        (None, Matcher::Text(start), Some(Matcher::Suffix(end, avoided)))
        | (Some(Matcher::Prefix(start, avoided)), Matcher::Text(end), None)
            if avoided.is_empty() =>
        {
            Matcher::Ends(start.clone(), end.clone())
        }
        _ => Matcher::Split { before: before.map(Box::new), root, after: after.map(Box::new), reserved },
    }
}
