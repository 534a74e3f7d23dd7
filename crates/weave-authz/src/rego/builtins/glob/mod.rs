//! The `glob` builtins.
//!
//! OPA's globs come from the Go library `gobwas/glob`. It rearranges a pattern before it matches, in ways that
//! change what matches: `/a/**/b` matches `/a/b`, and `?` matches an empty string. So the same plan is made here.

mod matcher;
mod parser;
mod plan;

use regorus::Value;

use self::matcher::Matcher;
use super::{
    Answer, Builtin, Fault, builtin,
    cache::Cache,
    require,
    value::{array, text},
};

pub(super) const BUILTINS: &[Builtin] = &[
    builtin("glob.match", 3, |a| is_match(&text(&a[0])?, &separators(&a[1])?, &text(&a[2])?)),
    builtin("glob.quote_meta", 1, |a| {
        let escaped = |c| "*?\\[]{}".contains(c).then_some('\\').into_iter().chain([c]);
        Ok(String::from_iter(text(&a[0])?.chars().flat_map(escaped)).into())
    }),
];

/// `null` means none, and an empty array means the dot.
fn separators(value: &Value) -> Answer<String> {
    if *value == Value::Null {
        return Ok(String::new());
    }
    let one = |value| text(value).and_then(|text| require(text.chars().count() == 1).map(|()| text));
    let all = array(value)?.iter().map(one).collect::<Answer<String>>()?;
    Ok(if all.is_empty() { ".".to_owned() } else { all })
}

fn is_match(pattern: &str, separators: &str, text: &str) -> Answer {
    static PLANS: Cache<Matcher> = Cache::new();
    let key = format!("{} {separators}{pattern}", separators.len());
    let plan = PLANS.get(&key, || Ok((plan::sequence(&parser::parse(pattern)?, separators), 1)))?;
    plan.matches_within_budget(text.as_bytes()).map(Value::from).ok_or(Fault)
}
