//! The functions that only a rewritten policy calls.

use std::collections::BTreeMap;

use regorus::Value;

use super::{
    Answer, Builtin, Fault, builtin, number, require,
    value::{Kind, array, as_object, as_set, at, entries, kind, list, members, object, set},
};

pub(super) const BUILTINS: &[Builtin] = &[
    // These four have a state, which `install` gives them.
    builtin("constant", 1, |_| Err(Fault)),
    builtin("latch", 3, |_| Err(Fault)),
    builtin("spend", 3, |_| Err(Fault)),
    builtin("trial", 5, |_| Err(Fault)),
    // Whether OPA works out a comprehension to compare it with a value, given an empty one of its kind.
    builtin("may_equal", 2, |a| Ok([Kind::Set, kind(&a[1])].contains(&kind(&a[0])).into())),
    builtin("at", 2, |a| Ok(defined(at(&a[0], &a[1])))),
    builtin("stored_at", 2, |a| Ok(defined(stored_at(&a[0], &a[1])))),
    builtin("keys", 1, |a| {
        Ok(of_collection(&a[0], |all| list(entries(all).into_iter().map(|entry| entry.0))))
    }),
    builtin("values", 1, |a| Ok(of_collection(&a[0], values))),
    builtin("is_array_of", 2, |a| {
        Ok((array(&a[0]).ok().map(<[_]>::len) == Some(number::index(&a[1])?)).into())
    }),
    builtin("is_object_of", 2, |a| {
        Ok((as_object(&a[0]).ok().map(|all| all.len()) == Some(number::index(&a[1])?)).into())
    }),
    builtin("document", 2, |a| document(&a[0], &a[1])),
    builtin("assemble", 1, |a| assemble(&a[0])),
];

/// For each evaluation of a body that needs only one solution, whether it has found one.
#[derive(Clone, Default)]
pub(super) struct Latches(Vec<bool>);

impl Latches {
    pub(super) fn step(&mut self, operands: &[Value]) -> Answer {
        let action = super::value::text(&operands[0])?;
        if action == "new" {
            self.0.push(false);
            return Ok((self.0.len() - 1).into());
        }
        let is_closed = self.0.get_mut(number::index(&operands[1])?).ok_or(Fault)?;
        Ok((!std::mem::replace(is_closed, *is_closed || action == "close")).into())
    }
}

/// How much work each rule has cost in this decision.
#[derive(Clone, Default)]
pub(super) struct Accounts(BTreeMap<Value, usize>);

impl Accounts {
    /// Adds to an account, and gives its sum.
    pub(super) fn spend(&mut self, operands: &[Value]) -> Answer {
        let spent = self.0.entry(operands[0].clone()).or_default();
        *spent += number::index(&operands[1])?;
        Ok((*spent).into())
    }
}

fn defined(value: Option<&Value>) -> Value {
    value.cloned().unwrap_or(Value::Undefined)
}

fn of_collection(value: &Value, derive: fn(&Value) -> Value) -> Value {
    if kind(value) >= Kind::Array { derive(value) } else { Value::Undefined }
}

fn values(collection: &Value) -> Value {
    if kind(collection) == Kind::Array {
        return collection.clone();
    }
    list(entries(collection).into_iter().map(|entry| entry.1.clone()))
}

pub(super) fn stored_at<'v>(collection: &'v Value, key: &Value) -> Option<&'v Value> {
    match (kind(collection), key) {
        (Kind::Array, Value::String(digits)) => at(collection, &digits.parse::<i64>().ok()?.into()),
        (Kind::Object, _) if kind(key) == Kind::Number => {
            at(collection, key).or_else(|| at(collection, &number::spelling(key).into()))
        }
        _ => at(collection, key),
    }
}

/// What the data files hold at a path, with the rules below it. Each comes as an array of one value or none.
fn document(stored: &Value, rules: &Value) -> Answer {
    let stored = array(stored)?.iter().filter_map(|stored| as_object(stored).ok()).flat_map(|all| all.iter());
    let rules = as_object(rules)?.iter().filter_map(|(key, found)| Some((key, array(found).ok()?.first()?)));
    Ok(object(stored.chain(rules).map(|(key, value)| (key.clone(), value.clone()))))
}

enum Part {
    Branch(BTreeMap<Value, Part>),
    Value(Value),
    Members(Vec<Value>),
}

/// Puts an object together from `[path, value, is_set]`. Two values for one path conflict.
fn assemble(parts: &Value) -> Answer {
    let mut root = Part::Branch(BTreeMap::new());
    for part in as_set(parts)?.iter() {
        let [path, value, Value::Bool(is_set)] = array(part)? else { return Err(Fault) };
        let (mut place, path) = (&mut root, array(path)?);
        for (index, key) in path.iter().enumerate() {
            let Part::Branch(children) = place else { return Err(Fault) };
            place = children.entry(key.clone()).or_insert_with(|| match (index + 1 == path.len(), is_set) {
                (false, _) => Part::Branch(BTreeMap::new()),
                (true, false) => Part::Value(value.clone()),
                (true, true) => Part::Members(Vec::new()),
            });
        }
        match place {
            Part::Members(all) if *is_set => all.extend(members(value)?.into_iter().cloned()),
            Part::Value(earlier) => require(!is_set && earlier == value)?,
            _ => return Err(Fault),
        }
    }
    Ok(root.into_value())
}

impl Part {
    fn into_value(self) -> Value {
        match self {
            Self::Branch(children) => {
                object(children.into_iter().map(|(key, part)| (key, part.into_value())))
            }
            Self::Value(value) => value,
            Self::Members(all) => set(all),
        }
    }
}
