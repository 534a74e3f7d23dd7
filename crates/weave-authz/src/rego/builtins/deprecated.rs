//! The builtins that OPA offers only in the syntax of v0.

use regorus::Value;

use super::{
    Answer, Builtin, Fault, builtin,
    value::{as_set, members},
};

pub(super) const BUILTINS: &[Builtin] = &[
    builtin("all", 1, |a| Ok(members(&a[0])?.into_iter().all(is_true).into())),
    builtin("any", 1, |a| Ok(members(&a[0])?.into_iter().any(is_true).into())),
    builtin("net.cidr_overlap", 2, |a| run("net.cidr_contains", a)),
    builtin("re_match", 2, |a| run("regex.match", a)),
    builtin("set_diff", 2, |a| Ok(as_set(&a[0])?.difference(as_set(&a[1])?).into())),
];

fn is_true(value: &Value) -> bool {
    *value == Value::Bool(true)
}

fn run(successor: &str, operands: &[Value]) -> Answer {
    (Builtin::named(successor).ok_or(Fault)?.run)(operands)
}
