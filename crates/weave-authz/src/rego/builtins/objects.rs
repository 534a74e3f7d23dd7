//! The `object` builtins, and those of `json` that take paths.

use std::collections::BTreeMap;

use regorus::Value;

use super::{
    Answer, Builtin, Fault, builtin,
    value::{Kind, array, as_object, at, entries, kind, list, members, object, set, text},
};

pub(super) const BUILTINS: &[Builtin] = &[
    builtin("object.get", 3, |a| {
        as_object(&a[0])?;
        let path = array(&a[1]).unwrap_or(&a[1..2]);
        Ok(path.iter().try_fold(&a[0], at).unwrap_or(&a[2]).clone())
    }),
    builtin("object.keys", 1, |a| Ok(set(as_object(&a[0])?.keys().cloned()))),
    builtin("object.filter", 2, |a| by_keys(&a[0], &a[1], true)),
    builtin("object.remove", 2, |a| by_keys(&a[0], &a[1], false)),
    builtin("object.union", 2, union),
    builtin("object.union_n", 1, |a| union(array(&a[0])?)),
    builtin("object.subset", 2, |a| is_subset(&a[0], &a[1]).map(Value::from)),
    builtin("json.filter", 2, |a| by_paths(&a[0], &a[1], true)),
    builtin("json.remove", 2, |a| by_paths(&a[0], &a[1], false)),
];

fn by_keys(all: &Value, keys: &Value, keeps_named: bool) -> Answer {
    let keys = match keys {
        Value::Object(_) => keys.clone(),
        _ => set(members(keys)?.into_iter().cloned()),
    };
    let kept = as_object(all)?.iter().filter(|(key, _)| at(&keys, key).is_some() == keeps_named);
    Ok(object(kept.map(|(key, value)| (key.clone(), value.clone()))))
}

fn union(objects: &[Value]) -> Answer {
    let mut merged = BTreeMap::new();
    for later in objects {
        for (key, value) in as_object(later)?.iter() {
            let both = merged.remove(key).and_then(|earlier| union(&[earlier, value.clone()]).ok());
            merged.insert(key.clone(), both.unwrap_or_else(|| value.clone()));
        }
    }
    Ok(merged.into())
}

fn is_subset(whole: &Value, part: &Value) -> Answer<bool> {
    Ok(match (whole, part) {
        (Value::Object(whole), Value::Object(part)) => part.iter().all(|(key, part)| {
            let is_within = |whole| kind(whole) == kind(part) && is_subset(whole, part).unwrap_or(false);
            whole.get(key).is_some_and(|whole| whole == part || is_within(whole))
        }),
        (Value::Set(whole), Value::Set(part)) => part.is_subset(whole),
        // OPA counts the array's members that are in the set, repeats too, until it has the set's size.
        (_, Value::Set(part)) => {
            let found = |count: &mut usize, member| {
                *count += usize::from(part.contains(member));
                Some(*count)
            };
            array(whole)?.iter().scan(0, found).any(|count| count == part.len())
        }
        _ => {
            let (whole, part) = (array(whole)?, array(part)?);
            part.is_empty() || whole.windows(part.len()).any(|stretch| stretch == part)
        }
    })
}

fn by_paths(all: &Value, paths: &Value, keeps_named: bool) -> Answer {
    as_object(all)?;
    let parse = |path: &Value| match text(path) {
        Ok(path) if path.is_empty() => Ok(Vec::new()),
        Ok(path) => {
            let segments = path.trim_start_matches('/').split('/');
            Ok(segments.map(|segment| segment.replace("~1", "/").replace("~0", "~").into()).collect())
        }
        Err(Fault) => array(path).map(<[_]>::to_vec),
    };
    let paths = members(paths)?.into_iter().map(parse).collect::<Answer<Vec<_>>>()?;
    Ok(prune(
        all,
        &Vec::from_iter(paths.iter().map(|path| &path[..]).filter(|path| !path.is_empty())),
        keeps_named,
    ))
}

fn prune(value: &Value, paths: &[&[Value]], keeps_named: bool) -> Value {
    let kept = entries(value).into_iter().filter_map(|(key, child)| {
        let name =
            if kind(value) == Kind::Array { super::number::spelling(&key).into() } else { key.clone() };
        let below = Vec::from_iter(paths.iter().filter(|path| path[0] == name).map(|path| &path[1..]));
        let is_named = below.iter().any(|path| path.is_empty());
        if is_named || below.is_empty() {
            return (is_named == keeps_named).then(|| (key, child.clone()));
        }
        Some((key, prune(child, &below, keeps_named)))
    });
    match kind(value) {
        Kind::Array => list(kept.map(|entry| entry.1)),
        Kind::Set => set(kept.map(|entry| entry.1)),
        Kind::Object => object(kept),
        _ => value.clone(),
    }
}
