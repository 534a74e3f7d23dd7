//! Comparisons, types, arrays, sets and graphs.

use std::collections::BTreeSet;

use regorus::Value;

use super::{
    Answer, Builtin, Fault, MAX_ITEMS, builtin,
    number::integer,
    require,
    value::{Kind, array, as_object, as_set, at, compare, entries, kind, list, members, set, text},
};

pub(super) const BUILTINS: &[Builtin] = &[
    builtin("equal", 2, |a| Ok((a[0] == a[1]).into())),
    builtin("neq", 2, |a| Ok((a[0] != a[1]).into())),
    builtin("lt", 2, |a| Ok(compare(&a[0], &a[1]).is_lt().into())),
    builtin("lte", 2, |a| Ok(compare(&a[0], &a[1]).is_le().into())),
    builtin("gt", 2, |a| Ok(compare(&a[0], &a[1]).is_gt().into())),
    builtin("gte", 2, |a| Ok(compare(&a[0], &a[1]).is_ge().into())),
    builtin("internal.member_2", 2, |a| Ok(is_member(&a[0], &a[1]).into())),
    builtin("internal.member_3", 3, |a| {
        Ok((kind(&a[2]) != Kind::Set && at(&a[2], &a[0]) == Some(&a[1])).into())
    }),
    builtin("is_null", 1, |a| is(a, Kind::Null)),
    builtin("is_boolean", 1, |a| is(a, Kind::Boolean)),
    builtin("is_number", 1, |a| is(a, Kind::Number)),
    builtin("is_string", 1, |a| is(a, Kind::String)),
    builtin("is_array", 1, |a| is(a, Kind::Array)),
    builtin("is_object", 1, |a| is(a, Kind::Object)),
    builtin("is_set", 1, |a| is(a, Kind::Set)),
    builtin("type_name", 1, |a| {
        Ok(["null", "boolean", "number", "string", "array", "object", "set"][kind(&a[0]) as usize].into())
    }),
    builtin("count", 1, |a| match &a[0] {
        Value::Object(all) => Ok(all.len().into()),
        Value::Set(all) => Ok(all.len().into()),
        other => array(other).map(<[_]>::len).or_else(|_| Ok(text(other)?.chars().count())).map(Value::from),
    }),
    builtin("max", 1, |a| {
        Ok(members(&a[0])?.into_iter().max_by(|x, y| compare(x, y)).cloned().unwrap_or(Value::Undefined))
    }),
    builtin("min", 1, |a| minimum(&a[0])),
    builtin("sort", 1, |a| {
        let mut all = members(&a[0])?;
        all.sort_by(|x, y| compare(x, y));
        Ok(list(all.into_iter().cloned()))
    }),
    builtin("array.concat", 2, |a| Ok([array(&a[0])?, array(&a[1])?].concat().into())),
    builtin("array.reverse", 1, |a| Ok(list(array(&a[0])?.iter().rev().cloned()))),
    builtin("array.flatten", 1, |a| {
        Ok(list(
            array(&a[0])?.iter().flat_map(|item| array(item).unwrap_or(std::slice::from_ref(item))).cloned(),
        ))
    }),
    builtin("array.slice", 3, |a| {
        let all = array(&a[0])?;
        let end = integer(&a[2])?.clamp(0, all.len() as i64);
        Ok(all[integer(&a[1])?.clamp(0, end) as usize..end as usize].to_vec().into())
    }),
    builtin("and", 2, |a| shared(&a[0], &a[1])),
    builtin("or", 2, |a| Ok(as_set(&a[0])?.union(as_set(&a[1])?).into())),
    builtin("union", 1, |a| {
        let sets = as_set(&a[0])?.iter().map(as_set).collect::<Answer<Vec<_>>>()?;
        Ok(set(sets.into_iter().flat_map(|members| members.iter().cloned())))
    }),
    builtin("intersection", 1, |a| {
        let sets = as_set(&a[0])?;
        sets.iter().try_fold(sets.iter().next().cloned().unwrap_or(set([])), |all, next| shared(&all, next))
    }),
    // It gives every pair at once, and the rewritten policy iterates over them.
    builtin("walk", 1, |a| Ok(walk(&a[0]))),
    builtin("graph.reachable", 2, |a| reachable(&a[0], &a[1])),
    builtin("graph.reachable_paths", 2, |a| reachable_paths(&a[0], &a[1])),
    builtin("trace", 1, |a| text(&a[0]).map(|_| true.into())),
];

/// OPA takes the members that two sets share from the smaller, which shows if one has `1` and the other `1.0`.
fn shared(a: &Value, b: &Value) -> Answer {
    let (a, b) = (as_set(a)?, as_set(b)?);
    let [smaller, larger] = if b.len() < a.len() { [b, a] } else { [a, b] };
    Ok(set(smaller.iter().filter(|member| larger.contains(member)).cloned()))
}

fn is(operands: &[Value], wanted: Kind) -> Answer {
    Ok((kind(&operands[0]) == wanted).into())
}

fn is_member(value: &Value, collection: &Value) -> bool {
    match collection {
        Value::Set(all) => all.contains(value),
        Value::Object(all) => all.values().any(|member| member == value),
        _ => array(collection).is_ok_and(|all| all.contains(value)),
    }
}

/// OPA passes over a set's `null`, unless there is nothing else.
fn minimum(collection: &Value) -> Answer {
    let mut all = members(collection)?;
    if kind(collection) == Kind::Set && all.len() > 1 {
        all.retain(|member| **member != Value::Null);
    }
    Ok(all.into_iter().rev().min_by(|x, y| compare(x, y)).cloned().unwrap_or(Value::Undefined))
}

fn walk(root: &Value) -> Value {
    let (mut pairs, mut pending) = (Vec::new(), vec![(Vec::new(), root)]);
    while let Some((path, value)) = pending.pop() {
        pending.extend(
            entries(value).into_iter().rev().map(|(key, child)| ([&path[..], &[key]].concat(), child)),
        );
        pairs.push(list([path.into(), value.clone()]));
    }
    pairs.into()
}

fn reachable(graph: &Value, roots: &Value) -> Answer {
    let (graph, mut pending, mut reached) = (as_object(graph)?, members(roots)?, BTreeSet::new());
    while let Some(vertex) = pending.pop() {
        if let Some(edges) = graph.get(vertex)
            && reached.insert(vertex.clone())
        {
            pending.extend(members(edges).unwrap_or_default());
        }
    }
    Ok(reached.into())
}

/// A path ends where it has no edge, and before a vertex that it has passed or that the graph lacks.
fn reachable_paths(graph: &Value, roots: &Value) -> Answer {
    let (graph, mut paths, mut work) = (as_object(graph)?, BTreeSet::new(), 0);
    let mut pending = Vec::from_iter(members(roots)?.into_iter().map(|root| vec![root]));
    pending.retain(|path| graph.contains_key(path[0]));
    while let Some(path) = pending.pop() {
        let neighbours = members(graph.get(path[path.len() - 1]).ok_or(Fault)?).unwrap_or_default();
        work += path.len() * neighbours.len();
        require(work < MAX_ITEMS)?;
        // OPA does not look for a loop in a path's first step.
        let leads_on = |next: &&&Value| graph.contains_key(next) && (path.len() == 1 || !path.contains(next));
        let onward =
            Vec::from_iter(neighbours.iter().filter(leads_on).map(|next| [&path[..], &[*next]].concat()));
        if onward.len() < neighbours.len().max(1) {
            paths.insert(list(path.into_iter().cloned()));
        }
        pending.extend(onward);
    }
    Ok(paths.into())
}
