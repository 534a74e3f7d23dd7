//! OPA's rule index: which clauses of a rule it tries for an input, and in what order.

use regorus::Value;

use super::{
    internal::stored_at,
    value::{Kind, array, at, bytes, entries, from_bytes, kind, list},
};

/// The clauses of one rule, and what each demands of fixed places.
pub(in crate::rego) struct Index {
    pub(in crate::rego) places: Vec<Place>,
    /// The orders in which OPA may look at the places. It picks one by chance as it loads the policy.
    pub(in crate::rego) orders: Vec<Vec<usize>>,
    pub(in crate::rego) entries: Vec<Entry>,
}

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
    pub(in crate::rego) demands: Vec<(usize, Pattern)>,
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

impl Index {
    /// For each place its value, and the parts of that value for each set of dividers.
    /// `roots` are the input, the data files and the arguments.
    pub(super) fn views(&self, roots: &[Value]) -> Vec<Vec<Value>> {
        Vec::from_iter(self.places.iter().map(|place| place.views(roots).unwrap_or_default()))
    }

    /// The clause's turn under `order`, unless OPA skips it.
    pub(super) fn turn(&self, clause: usize, order: &[usize], views: &[Vec<Value>]) -> Option<Vec<Fit>> {
        self.entries[clause].turn(order, |place, pattern| {
            views[place].iter().enumerate().find_map(|(view, value)| pattern.fit(view, value))
        })
    }

    pub(super) fn admits(&self, clause: usize, roots: &[Value]) -> bool {
        let views = self.views(roots);
        self.orders.iter().any(|order| self.turn(clause, order, &views).is_some())
    }
}

impl Entry {
    /// Its turn under `order`, given how each of its patterns fits.
    pub(in crate::rego) fn turn(
        &self,
        order: &[usize],
        fit: impl Fn(usize, &Pattern) -> Option<Fit>,
    ) -> Option<Vec<Fit>> {
        let mut turn = Vec::new();
        for &place in order.iter().filter(|_| !self.demands.is_empty()) {
            let patterns = self.demands.iter().filter(|demand| demand.0 == place).map(|demand| &demand.1);
            let count = patterns.clone().count();
            let best = patterns.filter_map(|pattern| fit(place, pattern)).min();
            turn.push(if count == 0 { Fit::Unasked } else { best? });
            // After a choice of values OPA looks no further.
            if count > 1 && best != Some(Fit::Defined) {
                break;
            }
        }
        Some(turn)
    }
}

impl Place {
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
                (wanted == value).then_some(Fit::Value(view, true, 0))
            }
            Self::Scalar(wanted) => {
                let turn = entries(value).iter().position(|entry| entry.1 == wanted)?;
                Some(Fit::Value(view, true, turn as u64))
            }
            Self::Array(wanted) => {
                let items = array(value).ok().filter(|items| items.len() == wanted.len())?;
                let fits = wanted.iter().zip(items).all(|(wanted, item)| wanted.iter().all(|it| it == item));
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
