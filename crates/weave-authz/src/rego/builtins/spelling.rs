//! Equality for decisions in which a number has a spelling of its own, such as `1.50` or `7E+2`.
//!
//! OPA keeps that text and compares the value. regorus takes such a number for an array, so here everything
//! that compares values is done again. A set or an object never holds two spellings of one member or key.

use std::{cmp::Ordering, collections::BTreeMap};

use regorus::Value;

use super::{
    Answer, Builtin, Fault, arithmetic, builtin, json, jwt,
    number::{spelling, stem},
    require, units,
    value::{
        Kind, array, as_object, as_set, at, compare, compare_by, entries, kind, list, members, object, same,
        set, unspelled,
    },
};

pub(super) const BUILTINS: &[Builtin] = &[
    builtin("set_of", 1, |a| Ok(set_of(array(&a[0])?))),
    builtin("object_of", 1, |a| Ok(object_of(array(&a[0])?))),
    // The pairs of a comprehension. Two values for one key conflict.
    builtin("entries_of", 1, |a| {
        let (mut keys, mut all) = (Firsts::default(), BTreeMap::new());
        for pair in array(&a[0])? {
            let [key, value] = array(pair)? else { return Err(Fault) };
            let earlier = all.insert(keys.of(key), value.clone());
            require(earlier.is_none_or(|earlier| same(&earlier, value)))?;
        }
        Ok(all.into())
    }),
    // The values of a set of `[turn, value]`.
    builtin("in_turn", 1, |a| Ok(list(as_set(&a[0])?.iter().map(|pair| pair[1].clone())))),
];

/// The first spelling that was met of each value.
#[derive(Default)]
struct Firsts(BTreeMap<Value, Value>);

impl Firsts {
    fn of(&mut self, value: &Value) -> Value {
        self.0.entry(plain(value)).or_insert_with(|| value.clone()).clone()
    }

    fn of_members(&mut self, value: &Value) -> Value {
        as_set(value).map_or_else(|Fault| value.clone(), |all| set(all.iter().map(|member| self.of(member))))
    }
}

impl Builtin {
    /// Whether it can give a spelled number though its operands have none.
    pub(super) fn may_spell(&self) -> bool {
        let makers = [arithmetic::BUILTINS, json::BUILTINS, jwt::BUILTINS, units::BUILTINS];
        makers.into_iter().flatten().any(|maker| maker.name == self.name)
    }

    /// Runs it on operands that may spell one number in several ways.
    pub(super) fn run_by_value(&self, a: &[Value]) -> Answer {
        let run = self.run;
        match self.name {
            "equal" => holds(&a[0], &a[1], Ordering::is_eq).map(Value::from),
            "neq" => holds(&a[0], &a[1], Ordering::is_ne).map(Value::from),
            "lt" => holds(&a[0], &a[1], Ordering::is_lt).map(Value::from),
            "lte" => holds(&a[0], &a[1], Ordering::is_le).map(Value::from),
            "gt" => holds(&a[0], &a[1], Ordering::is_gt).map(Value::from),
            "gte" => holds(&a[0], &a[1], Ordering::is_ge).map(Value::from),
            "max" | "min" | "sort" => require(!has_mistaken_pair(&members(&a[0])?)).and_then(|()| run(a)),
            "at" => run(&[a[0].clone(), key_in(&a[0], &a[1])]),
            "internal.member_2" if kind(&a[1]) == Kind::Set => run(&[key_in(&a[1], &a[0]), a[1].clone()]),
            "internal.member_2" if has_number(&a[0]) => {
                let all = entries(&a[1]);
                if all.iter().any(|entry| same(entry.1, &a[0])) {
                    return Ok(true.into());
                }
                require(all.iter().all(|entry| compare_as_opa(entry.1, &a[0]).is_ne())).map(|()| false.into())
            }
            "internal.member_3" if kind(&a[2]) != Kind::Set => {
                let found = at(&a[2], &key_in(&a[2], &a[0]));
                found.map_or(Ok(false), |found| holds(found, &a[1], Ordering::is_eq)).map(Value::from)
            }
            "object.get" => run(&[a[0].clone(), path_in(&a[0], &a[1]), a[2].clone()]),
            "object.filter" | "object.remove" if kind(&a[1]) >= Kind::Array => {
                let key = |(key, member): (Value, &Value)| {
                    key_in(&a[0], if kind(&a[1]) == Kind::Array { member } else { &key })
                };
                run(&[a[0].clone(), list(entries(&a[1]).into_iter().map(key))])
            }
            "json.filter" | "json.remove" => {
                run(&[a[0].clone(), list(members(&a[1])?.into_iter().map(|path| path_in(&a[0], path)))])
            }
            "object.subset" => run(&[plain(&a[0]), plain(&a[1])]),
            "object.union" => run(&[a[0].clone(), keyed_like(&a[0], &a[1])]),
            "object.union_n" => array(&a[0])?
                .iter()
                .try_fold(object([]), |all, next| run(&[list([all.clone(), keyed_like(&all, next)])])),
            "and" => common(&a[0], &a[1]),
            "intersection" => match &members(&a[0])?[..] {
                [first, rest @ ..] if !rest.is_empty() => {
                    rest.iter().try_fold((*first).clone(), |all, next| common(&all, next))
                }
                _ => run(a),
            },
            "or" | "minus" | "set_diff" => {
                let mut firsts = Firsts::default();
                run(&[firsts.of_members(&a[0]), firsts.of_members(&a[1])])
            }
            "union" if kind(&a[0]) == Kind::Set => {
                let mut firsts = Firsts::default();
                run(&[set(members(&a[0])?.into_iter().map(|all| firsts.of_members(all)))])
            }
            "graph.reachable" | "graph.reachable_paths" => {
                let mut firsts = Firsts::default();
                let [roots, graph] = [&a[1], &a[0]].map(|it| with_numbers(it, &mut |n| firsts.of(n)));
                run(&[graph, roots])
            }
            "assemble" => run(&[parts_alike(array(&a[0])?)?]),
            _ => run(a),
        }
    }
}

/// Whether a number in it has a spelling of its own.
pub(in crate::rego) fn is_spelled(value: &Value) -> bool {
    any_scalar(value, |scalar| unspelled(scalar).is_some())
}

/// Of two members that are equal, the earlier counts.
pub(in crate::rego) fn set_of(members: &[Value]) -> Value {
    let mut firsts = Firsts::default();
    set(members.iter().map(|member| firsts.of(member)))
}

/// Keys and values in turn. Of two entries with equal keys, the earlier key and the later value count.
pub(in crate::rego) fn object_of(items: &[Value]) -> Value {
    let mut keys = Firsts::default();
    object(items.chunks_exact(2).map(|pair| (keys.of(&pair[0]), pair[1].clone())))
}

/// It fails where OPA's answer is wrong: to follow OPA would let `1000000.0` pass a limit of `100.0`.
fn holds(a: &Value, b: &Value, test: fn(Ordering) -> bool) -> Answer<bool> {
    let truth = test(compare(a, b));
    require(truth == test(compare_as_opa(a, b))).map(|()| truth)
}

fn compare_as_opa(a: &Value, b: &Value) -> Ordering {
    compare_by(a, b, |a, b| {
        let is_either_spelled = unspelled(a).or(unspelled(b)).is_some();
        let is_alike = is_either_spelled && stem(&spelling(a)) == stem(&spelling(b));
        if is_alike { Ordering::Equal } else { compare(a, b) }
    })
}

/// Whether OPA takes two of these numbers for equal that are not.
fn has_mistaken_pair(values: &[&Value]) -> bool {
    let mut by_stem = BTreeMap::new();
    let mut numbers = values.iter().filter(|value| kind(value) == Kind::Number);
    numbers.any(|n| !same(by_stem.entry(stem(&spelling(n)).to_owned()).or_insert(n), n))
}

fn has_number(value: &Value) -> bool {
    any_scalar(value, |scalar| kind(scalar) == Kind::Number)
}

fn any_scalar(value: &Value, holds: fn(&Value) -> bool) -> bool {
    let within = |part| any_scalar(part, holds);
    match (value, array(value)) {
        (Value::Object(all), _) => all.iter().any(|(key, value)| within(key) || within(value)),
        (Value::Set(all), _) => all.iter().any(within),
        (_, Ok(items)) => items.iter().any(within),
        _ => holds(value),
    }
}

/// The same value, in the one form that regorus takes for equal to all that equal it.
fn plain(value: &Value) -> Value {
    with_numbers(value, &mut |number| unspelled(number).unwrap_or(number).clone())
}

fn with_numbers(value: &Value, change: &mut impl FnMut(&Value) -> Value) -> Value {
    match (value, array(value)) {
        (Value::Object(all), _) => {
            object(all.iter().map(|(key, value)| (with_numbers(key, change), with_numbers(value, change))))
        }
        (Value::Set(all), _) => set(all.iter().map(|member| with_numbers(member, change))),
        (_, Ok(items)) => list(items.iter().map(|item| with_numbers(item, change))),
        _ if kind(value) == Kind::Number => change(value),
        _ => value.clone(),
    }
}

/// `key` as `collection` spells it.
fn key_in(collection: &Value, key: &Value) -> Value {
    let is_it = |own: &&Value| same(own, key);
    let own = match collection {
        _ if !has_number(key) || at(collection, key).is_some() => None,
        Value::Object(all) => all.keys().find(is_it),
        Value::Set(all) => all.iter().find(is_it),
        _ => None,
    };
    own.unwrap_or(key).clone()
}

/// A key, or an array of keys, as `root` spells them.
fn path_in(root: &Value, path: &Value) -> Value {
    let Ok(keys) = array(path) else { return key_in(root, path) };
    let mut place = root;
    list(keys.iter().map(|key| {
        let key = key_in(place, key);
        // A path of `json.filter` names an array's item by its digits.
        place = super::internal::stored_at(place, &key).unwrap_or(&Value::Null);
        key
    }))
}

/// `later`, with each key that `earlier` has too spelled as it is there.
fn keyed_like(earlier: &Value, later: &Value) -> Value {
    let (Ok(known), Ok(all)) = (as_object(earlier), as_object(later)) else { return later.clone() };
    object(all.iter().map(|(key, value)| {
        let key = key_in(earlier, key);
        let value = known.get(&key).map_or_else(|| value.clone(), |earlier| keyed_like(earlier, value));
        (key, value)
    }))
}

/// OPA takes the members that two sets share from the smaller.
fn common(a: &Value, b: &Value) -> Answer {
    let [smaller, larger] = if as_set(b)?.len() < as_set(a)?.len() { [b, a] } else { [a, b] };
    let larger = plain(larger);
    Ok(set(as_set(smaller)?.iter().filter(|member| at(&larger, &plain(member)).is_some()).cloned()))
}

/// The parts of a rule, each key and value spelled as it first was in its place.
fn parts_alike(parts: &[Value]) -> Answer {
    let mut places = BTreeMap::<Vec<Value>, Firsts>::new();
    let mut alike = Vec::new();
    for part in parts {
        let [keys, value, is_set] = array(part)? else { return Err(Fault) };
        let mut path = Vec::new();
        for key in array(keys)? {
            path.push(places.entry(path.clone()).or_default().of(key));
        }
        let firsts = places.entry(path.clone()).or_default();
        let value = if *is_set == true.into() { firsts.of_members(value) } else { firsts.of(value) };
        alike.push(list([path.into(), value, is_set.clone()]));
    }
    Ok(set(alike))
}
