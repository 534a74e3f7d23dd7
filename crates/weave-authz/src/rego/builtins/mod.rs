//! OPA's builtins and operators, as extensions of regorus. Its own differ from OPA's in too many cases.

mod arithmetic;
mod cache;
mod collections;
mod crypto;
mod deprecated;
mod encoding;
mod float;
mod glob;
pub(super) mod index;
mod internal;
pub(super) mod json;
pub(super) mod jwt;
mod layout;
mod net;
pub(super) mod number;
mod objects;
mod re2;
mod regex;
mod results;
mod semver;
mod spelling;
mod sprintf;
mod strings;
mod time;
mod trial;
mod units;
mod value;

use std::sync::Arc;

use regorus::{Engine, Value};

pub(super) use self::{
    spelling::{is_spelled, object_of, set_of},
    value::{Kind, compare, entries, is_scalar, kind, object, same},
};

/// The most members that one call may make, and the most bytes.
const MAX_ITEMS: usize = 1 << 20;
const MAX_BYTES: usize = 64 << 20;

pub(super) struct Builtin {
    pub(super) name: &'static str,
    pub(super) arity: usize,
    run: fn(&[Value]) -> Answer,
}

/// An operand is not one that the builtin takes. It fails the decision, as under OPA's `strict-builtin-errors`.
#[derive(Debug, thiserror::Error)]
#[error("a builtin failed")]
pub(super) struct Fault;

/// A builtin gave a spelled number to a policy that was rewritten for none. The decision must start again.
#[derive(Debug, thiserror::Error)]
#[error("a number has a spelling of its own")]
pub(super) struct Spelled;

type Answer<T = Value> = Result<T, Fault>;

const fn builtin(name: &'static str, arity: usize, run: fn(&[Value]) -> Answer) -> Builtin {
    Builtin { name, arity, run }
}

impl Builtin {
    /// Those that a policy can call.
    pub(super) fn all() -> impl Iterator<Item = &'static Self> {
        [
            arithmetic::BUILTINS,
            collections::BUILTINS,
            crypto::BUILTINS,
            encoding::BUILTINS,
            glob::BUILTINS,
            json::BUILTINS,
            jwt::BUILTINS,
            net::BUILTINS,
            objects::BUILTINS,
            regex::BUILTINS,
            semver::BUILTINS,
            sprintf::BUILTINS,
            strings::BUILTINS,
            time::BUILTINS,
            units::BUILTINS,
        ]
        .into_iter()
        .flatten()
    }

    pub(super) fn named(name: &str) -> Option<&'static Self> {
        Self::all().find(|builtin| builtin.name == name)
    }

    pub(super) fn deprecated(name: &str) -> Option<&'static Self> {
        deprecated::BUILTINS.iter().find(|builtin| builtin.name == name)
    }

    /// Also those that only a rewritten policy calls.
    pub(super) fn any_named(name: &str) -> Option<&'static Self> {
        internal::BUILTINS
            .iter()
            .chain(spelling::BUILTINS)
            .chain(Self::all())
            .chain(deprecated::BUILTINS)
            .find(|builtin| builtin.name == name)
    }
}

/// regorus would take a call under a builtin's own name for a call of its builtin, in places.
pub(super) fn extension_name(name: &str) -> String {
    format!("x_{}", name.replace('.', "_"))
}

/// Each decision copies the engine's extensions, so it gets only those that the policy uses.
pub(super) fn install(
    engine: &mut Engine,
    used: impl Iterator<Item = &'static Builtin>,
    constants: Arc<[Value]>,
    indexes: Arc<[index::Index]>,
    keeps_spellings: bool,
) -> Answer<()> {
    for builtin in used {
        let (constants, mut latches) = (Arc::clone(&constants), internal::Latches::default());
        let (indexes, mut trials) = (Arc::clone(&indexes), trial::Trials::default());
        let mut accounts = internal::Accounts::default();
        let is_watched = !keeps_spellings && builtin.may_spell();
        let run = move |operands: Vec<Value>| {
            let result = match builtin.name {
                "constant" => constants.get(number::index(&operands[0])?).cloned().ok_or(Fault),
                "latch" => latches.step(&operands),
                "spend" => accounts.spend(&operands),
                "trial" => trials.step(&indexes, &operands),
                _ if keeps_spellings => builtin.run_by_value(&operands),
                _ => (builtin.run)(&operands),
            }?;
            if is_watched && is_spelled(&result) { Err(Spelled.into()) } else { Ok(result) }
        };
        engine
            .add_extension(extension_name(builtin.name), builtin.arity as u8, Box::new(run))
            .or(Err(Fault))?;
    }
    Ok(())
}

fn require(holds: bool) -> Answer<()> {
    if holds { Ok(()) } else { Err(Fault) }
}
