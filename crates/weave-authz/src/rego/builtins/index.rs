//! OPA's rule index: which clauses of a rule it tries for an input, and in what order.

use std::collections::BTreeMap;

use regorus::Value;

use super::{
    internal::stored_at,
    value::{Kind, array, at, bytes, entries, from_bytes, kind, list, same},
};

/// The clauses of one rule, and what each demands of fixed places.
pub(in crate::rego) struct Index {
    pub(in crate::rego) places: Vec<Place>,
    /// The orders in which OPA may look at the places. It picks one by chance as it loads the policy.
    pub(in crate::rego) orders: Vec<Vec<usize>>,
    pub(in crate::rego) entries: Vec<Entry>,
}

#[derive(Clone)]
pub(in crate::rego) struct Place {
    pub(in crate::rego) root: Root,
    pub(in crate::rego) path: Vec<Value>,
    /// For each glob that is matched against it, the characters that divide it.
    pub(in crate::rego) dividers: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::rego) enum Root {
    Input,
    Stored,
    Argument(usize),
}

pub(in crate::rego) struct Entry {
    /// The definition that the clause belongs to. An `else` shares it with the clause before.
    pub(in crate::rego) definition: usize,
    /// Of several patterns for one place, any will do.
    pub(in crate::rego) demands: BTreeMap<usize, Vec<Pattern>>,
    /// The clause's value, if it is a constant.
    pub(in crate::rego) constant: Option<Value>,
}

#[derive(Clone, PartialEq)]
pub(in crate::rego) enum Pattern {
    Defined,
    /// This value, or a collection that holds it.
    Scalar(Value),
    /// `None` stands for any item.
    Array(Vec<Option<Value>>),
}

/// How a clause fits one place. The lesser is tried first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::rego) enum Fit {
    Unasked,
    Defined,
    /// The view that fits, whether a scalar fits it, and the turn among the patterns of that kind.
    Value(usize, bool, u64),
}

/// For each place of which a clause demands something: its best fit, and whether it has a choice of values.
pub(in crate::rego) struct Fits(Vec<(usize, Option<Fit>, bool)>);

impl Index {
    /// `roots` are the input, the data files and the arguments. `None` if OPA skips the clause under any order.
    pub(super) fn fits(&self, clause: usize, roots: &[Value]) -> Option<Fits> {
        let fits = self.entries[clause].fits(|place, patterns| {
            let views = self.places[place].views(roots)?;
            let fit =
                |pattern: &Pattern| views.iter().enumerate().find_map(|(view, it)| pattern.fit(view, it));
            patterns.iter().filter_map(fit).min()
        });
        let may_pass =
            fits.0.iter().all(|it| it.1.is_some()) || fits.0.iter().any(|it| it.1.is_some() && it.2);
        may_pass.then_some(fits)
    }

    pub(super) fn admits(&self, clause: usize, roots: &[Value]) -> bool {
        self.fits(clause, roots)
            .is_some_and(|fits| self.orders.iter().any(|order| fits.turn(order).is_some()))
    }
}

impl Entry {
    pub(in crate::rego) fn fits(&self, best: impl Fn(usize, &[Pattern]) -> Option<Fit>) -> Fits {
        let fits = self.demands.iter().map(|(&place, patterns)| {
            (place, best(place, patterns), patterns.len() > 1 && !patterns.contains(&Pattern::Defined))
        });
        Fits(fits.collect())
    }
}

impl Fits {
    /// The clause's turn under `order`, unless OPA skips it.
    pub(in crate::rego) fn turn(&self, order: &[usize]) -> Option<Vec<Fit>> {
        let mut turn = Vec::new();
        for place in order.iter().filter(|_| !self.0.is_empty()) {
            let own = self.0.iter().find(|own| own.0 == *place);
            turn.push(own.map_or(Some(Fit::Unasked), |own| own.1)?);
            // After a choice of values OPA looks no further.
            if own.is_some_and(|own| own.2) {
                break;
            }
        }
        Some(turn)
    }
}

impl Place {
    /// Its value, and the parts of that value for each set of dividers.
    fn views(&self, roots: &[Value]) -> Option<Vec<Value>> {
        let value = match self.root {
            Root::Input => self.path.iter().try_fold(roots.first()?, at)?,
            Root::Stored => self.path.iter().try_fold(roots.get(1)?, stored_at)?,
            Root::Argument(index) => roots.get(2 + index)?,
        };
        let parts = self.dividers.iter().filter_map(|dividers| {
            Some(list(divide(&bytes(value).ok()?, dividers).map(|part| from_bytes(part.to_vec()))))
        });
        Some([value.clone()].into_iter().chain(parts).collect())
    }
}

impl Pattern {
    fn fit(&self, view: usize, value: &Value) -> Option<Fit> {
        match self {
            Self::Defined => Some(Fit::Defined),
            Self::Scalar(wanted) if kind(value) < Kind::Array => {
                same(wanted, value).then_some(Fit::Value(view, true, 0))
            }
            Self::Scalar(wanted) => {
                let turn = match array(value) {
                    Ok(items) => items.iter().position(|item| same(item, wanted))?,
                    Err(_) => entries(value).iter().position(|entry| same(entry.1, wanted))?,
                };
                Some(Fit::Value(view, true, turn as u64))
            }
            Self::Array(wanted) => {
                let items = array(value).ok().filter(|items| items.len() == wanted.len())?;
                let fits =
                    wanted.iter().zip(items).all(|(wanted, item)| wanted.iter().all(|it| same(it, item)));
                let turn = wanted.iter().take(64).fold(0, |turn, item| turn << 1 | u64::from(item.is_some()));
                fits.then_some(Fit::Value(view, false, turn))
            }
        }
    }
}

/// The parts of `text` between those of `dividers` that no backslash escapes.
pub(in crate::rego) fn divide<'t>(text: &'t [u8], dividers: &'t str) -> impl Iterator<Item = &'t [u8]> {
    let mut is_escaped = false;
    text.split(move |&byte| {
        let is_plain = !is_escaped && byte != b'\\';
        is_escaped = !is_escaped && byte == b'\\';
        is_plain && dividers.contains(char::from(byte))
    })
}
