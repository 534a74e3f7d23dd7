//! Versions. OPA takes more than the specification does: a leading `v`, leading zeros, an empty suffix.

use regorus::Value;

use super::{Answer, Builtin, Fault, builtin, require, value::text};

pub(super) const BUILTINS: &[Builtin] = &[
    builtin("semver.is_valid", 1, |a| Ok(Version::parse(&a[0]).is_ok().into())),
    builtin("semver.compare", 2, |a| Ok((Version::parse(&a[0])?.cmp(&Version::parse(&a[1])?) as i64).into())),
];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    numbers: [i64; 3],
    is_release: bool,
    pre_release: Vec<Identifier>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Identifier {
    Number(i64),
    Word(String),
}

impl Version {
    fn parse(value: &Value) -> Answer<Self> {
        let text = text(value)?;
        let text = text.strip_prefix('v').unwrap_or(&text);
        let (text, metadata) = text.split_once('+').unwrap_or((text, ""));
        let (numbers, pre_release) = text.split_once('-').unwrap_or((text, ""));
        let numbers =
            numbers.split('.').map(|number| number.parse().or(Err(Fault))).collect::<Answer<Vec<_>>>()?;
        let pre_release = identifiers(metadata).and(identifiers(pre_release))?;
        Ok(Self {
            numbers: numbers.try_into().or(Err(Fault))?,
            is_release: pre_release.is_empty(),
            pre_release,
        })
    }
}

fn identifiers(suffix: &str) -> Answer<Vec<Identifier>> {
    let parse = |word: &str| {
        require(!word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'))?;
        Ok(match word.bytes().all(|byte| byte.is_ascii_digit()) {
            true => Identifier::Number(word.parse().unwrap_or(i64::MAX)),
            false => Identifier::Word(word.to_owned()),
        })
    };
    suffix.split('.').filter(|_| !suffix.is_empty()).map(parse).collect()
}
