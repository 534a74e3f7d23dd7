//! What OPA's rule index reads out of a clause: the fixed places that must hold certain values.
//!
//! OPA first gives each nested reference a statement of its own, so even an operand of a negated call counts.

use std::collections::{BTreeMap, HashMap};

use regorus::Value;

use super::{Compiler, clause::ARGUMENT, expand::builtin_name};
use crate::rego::{
    builtins::{
        self,
        index::{Pattern, Place, Root, divide},
    },
    syntax::{Condition, Shape, Span, Statement, Term},
};

/// The places that the clauses of one rule name, in the order in which OPA meets them.
#[derive(Clone, Default)]
pub(super) struct Places {
    pub(super) all: Vec<Place>,
    pub(super) mentions: Vec<Mentions>,
}

#[derive(Clone)]
pub(super) struct Mentions {
    pub(super) count: usize,
    /// The file and the offset of the first. An argument has none.
    pub(super) first: Option<(String, usize)>,
}

/// A term whose nested references have been replaced by variables.
#[derive(Clone)]
enum Operand {
    Variable(String),
    Constant(Value),
    Place(Mention),
    /// A place, followed by one key that is not fixed.
    MemberOf(Mention),
    Collection(Shape, Vec<Operand>),
    Other,
}

#[derive(Clone)]
struct Mention {
    root: Root,
    path: Vec<Value>,
    at: Option<(String, usize)>,
}

#[derive(Clone, PartialEq)]
enum Demand {
    /// The place is given to this variable.
    Variable(String),
    Pattern(Pattern),
}

struct Reader<'r> {
    compiler: &'r Compiler<'r>,
    places: &'r mut Places,
    parameters: &'r [Term],
    demands: Vec<(usize, Demand)>,
    constants: HashMap<String, Value>,
    variables: usize,
}

impl Compiler<'_> {
    /// `steps` are expanded, and in the order in which they run.
    pub(super) fn demands(
        &self,
        steps: &[Statement],
        parameters: &[Term],
        places: &mut Places,
    ) -> BTreeMap<usize, Vec<Pattern>> {
        let (demands, constants, variables) = Default::default();
        let mut reader = Reader { compiler: self, places, parameters, demands, constants, variables };
        steps.iter().filter(|step| step.replacements.is_empty()).for_each(|step| reader.statement(step));
        let mut patterns = BTreeMap::<_, Vec<_>>::new();
        for (place, demand) in reader.demands {
            let pattern = if let Demand::Pattern(pattern) = demand { pattern } else { Pattern::Defined };
            patterns.entry(place).or_default().push(pattern);
        }
        patterns
    }
}

impl Reader<'_> {
    fn statement(&mut self, step: &Statement) {
        let (name, terms) = match &step.condition {
            Condition::Test(Term::Call(function, terms)) => (builtin_name(function), Vec::from_iter(terms)),
            Condition::Test(term) => ("test", vec![term]),
            Condition::Unify(_, Term::Var(name)) if name.starts_with(ARGUMENT) => return,
            Condition::Unify(left, right) => ("equal", vec![left, right]),
            _ => return,
        };
        let is_outermost = matches!((name, terms.len()), ("equal", 2) | ("test", _));
        let operands = Vec::from_iter(terms.into_iter().map(|term| {
            if is_outermost { self.operand(term, &step.span) } else { self.nested(term, &step.span) }
        }));
        match (name, &operands[..]) {
            _ if step.is_negated => {}
            ("test", [Operand::Place(place)]) => self.add(place, Demand::Pattern(Pattern::Defined)),
            ("equal", [left, right]) => {
                self.equality(left, right).or_else(|| self.equality(right, left));
            }
            ("internal.member_2", [member, collection]) => drop(self.membership(member, collection)),
            ("glob.match", [Operand::Constant(glob), Operand::Constant(dividers), text]) => {
                self.glob(glob, dividers, text);
            }
            _ => {}
        }
    }

    fn operand(&mut self, term: &Term, at: &Span) -> Operand {
        match term {
            Term::Var(name) => Operand::Variable(name.clone()),
            Term::Value(value) => Operand::Constant(value.clone()),
            Term::Collection(shape, terms) => {
                Operand::Collection(*shape, terms.iter().map(|term| self.nested(term, at)).collect())
            }
            Term::Ref(head, path) => {
                let keys = Vec::from_iter(path.iter().map(|key| self.nested(key, at)));
                let fixed = Vec::from_iter(keys.iter().map_while(|key| match key {
                    Operand::Constant(key) => Some(key.clone()),
                    _ => None,
                }));
                let (root, at) = match &**head {
                    Term::Input(read) => (Root::Input, &self.compiler.policy.survey.reads()[*read].span),
                    Term::Data if !self.compiler.reaches_rules(path) => (Root::Stored, at),
                    _ => return Operand::Other,
                };
                // A reference to the data files keeps no position, so it is looked for in its statement.
                let name = path.first().and_then(Term::as_str).filter(|_| root == Root::Stored);
                let offset = at.range.start + name.and_then(|name| at.text().find(name)).unwrap_or(0);
                let loose = keys.len() - fixed.len();
                let mention = Mention { root, path: fixed, at: Some((at.file.name.clone(), offset)) };
                match loose {
                    0 => Operand::Place(mention),
                    1 => Operand::MemberOf(mention),
                    _ => Operand::Other,
                }
            }
            _ => Operand::Other,
        }
    }

    fn nested(&mut self, term: &Term, at: &Span) -> Operand {
        let operand = self.operand(term, at);
        if !matches!(term, Term::Ref(..) | Term::Comprehension(..)) {
            return operand;
        }
        self.variables += 1;
        let variable = format!("%{}", self.variables);
        if let Operand::Place(place) = operand {
            self.add(&place, Demand::Variable(variable.clone()));
        }
        Operand::Variable(variable)
    }

    /// `None` if it demands nothing when it is read this way round.
    fn equality(&mut self, subject: &Operand, value: &Operand) -> Option<()> {
        let (place, demand) = match subject {
            Operand::Variable(name) => {
                if let Operand::Constant(constant) = value {
                    self.constants.insert(name.clone(), constant.clone());
                }
                (self.place_in(subject)?, demand_for(value)?)
            }
            Operand::Place(place) => (place.clone(), demand_for(&self.resolved(value))?),
            Operand::MemberOf(place) => match demand_for(&self.resolved(value))? {
                demand @ Demand::Pattern(Pattern::Scalar(_)) => (place.clone(), demand),
                _ => return None,
            },
            _ => return None,
        };
        self.add(&place, demand);
        Some(())
    }

    fn membership(&mut self, member: &Operand, collection: &Operand) -> Option<()> {
        let Some(place) = self.place_in(member) else {
            let place = self.place_in(collection).filter(|place| !matches!(place.root, Root::Argument(_)))?;
            let demand = demand_for(&self.resolved(member));
            self.add(&place, demand.filter(|demand| !matches!(demand, Demand::Pattern(Pattern::Array(_))))?);
            return Some(());
        };
        let choices = match self.resolved(collection) {
            Operand::Constant(all) => {
                builtins::entries(&all).into_iter().map(|entry| Operand::Constant(entry.1.clone())).collect()
            }
            Operand::Collection(Shape::Object, all) => all.into_iter().skip(1).step_by(2).collect(),
            Operand::Collection(_, all) => all,
            _ => Vec::new(),
        };
        let mut demands =
            choices.iter().map(|it| demand_for(it).unwrap_or(Demand::Pattern(Pattern::Defined)));
        let (first, index) = (demands.next()?, self.index_of(&place));
        self.add(&place, first.clone());
        while self.demands.iter().any(|(at, demand)| *at == index && is_loose(demand)) {
            self.add(&place, demands.next()?);
        }
        // A list may be long, and a repeat further down it changes nothing.
        self.places.mentions[index].count += demands.len();
        self.demands.extend(demands.filter(|demand| *demand != first).map(|demand| (index, demand)));
        Some(())
    }

    /// Only a glob whose parts are each plain text or `*` counts.
    fn glob(&mut self, glob: &Value, dividers: &Value, text: &Operand) -> Option<()> {
        let (glob, dividers, place) =
            (glob.as_string().ok()?, dividers.as_array().ok()?, self.place_in(text)?);
        let joined: Option<String> = dividers.iter().map(|it| it.as_string().ok().map(|it| &**it)).collect();
        let dividers = if dividers.is_empty() { ".".to_owned() } else { joined? };
        let parts = divide(glob.as_bytes(), &dividers).map(|part| match part {
            b"*" => Some(None),
            _ if divide(part, "[?{*").count() > 1 => None,
            _ => Some(Some(String::from_utf8_lossy(part).into_owned().into())),
        });
        self.add(&place, Demand::Pattern(Pattern::Array(parts.collect::<Option<_>>()?)));
        let index = self.index_of(&place);
        let known = &mut self.places.all[index].dividers;
        known.extend((!known.contains(&dividers)).then_some(dividers));
        Some(())
    }

    fn resolved(&self, operand: &Operand) -> Operand {
        let constant = if let Operand::Variable(name) = operand { self.constants.get(name) } else { None };
        constant.map_or_else(|| operand.clone(), |constant| Operand::Constant(constant.clone()))
    }

    /// The place whose value a variable has.
    fn place_in(&self, operand: &Operand) -> Option<Mention> {
        let Operand::Variable(name) = operand else { return None };
        let given =
            self.demands.iter().find(|(_, demand)| matches!(demand, Demand::Variable(it) if it == name));
        let (root, path) = match given.map(|(place, _)| &self.places.all[*place]) {
            Some(place) => (place.root, place.path.clone()),
            None => {
                let is_named = |parameter: &Term| matches!(parameter, Term::Var(it) if it == name);
                (Root::Argument(self.parameters.iter().position(is_named)?), Vec::new())
            }
        };
        Some(Mention { root, path, at: None })
    }

    fn index_of(&mut self, mention: &Mention) -> usize {
        let Places { all, mentions } = self.places;
        all.iter().position(|place| place.root == mention.root && place.path == mention.path).unwrap_or_else(
            || {
                all.push(Place { root: mention.root, path: mention.path.clone(), dividers: Vec::new() });
                mentions.push(Mentions { count: 0, first: mention.at.clone() });
                all.len() - 1
            },
        )
    }

    /// A demand for a value takes the place of one that any value meets.
    fn add(&mut self, mention: &Mention, demand: Demand) {
        let place = self.index_of(mention);
        self.places.mentions[place].count += 1;
        let mut earlier = self.demands.iter_mut().filter(|it| it.0 == place).map(|it| &mut it.1);
        match earlier.find(|earlier| **earlier == demand || (is_loose(earlier) && !is_loose(&demand))) {
            Some(earlier) => *earlier = demand,
            None => self.demands.push((place, demand)),
        }
    }
}

fn is_loose(demand: &Demand) -> bool {
    matches!(demand, Demand::Variable(_) | Demand::Pattern(Pattern::Defined))
}

/// The index knows variables, scalars, and arrays of those.
fn demand_for(operand: &Operand) -> Option<Demand> {
    let scalar = |value: &Value| builtins::is_scalar(value).then(|| value.clone());
    let items: Option<_> = match operand {
        Operand::Variable(name) => return Some(Demand::Variable(name.clone())),
        Operand::Constant(value) => match scalar(value) {
            Some(value) => return Some(Demand::Pattern(Pattern::Scalar(value))),
            None => value.as_array().ok()?.iter().map(|item| scalar(item).map(Some)).collect(),
        },
        Operand::Collection(Shape::Array, items) => (items.iter())
            .map(|item| match item {
                Operand::Variable(_) => Some(None),
                Operand::Constant(value) => scalar(value).map(Some),
                _ => None,
            })
            .collect(),
        _ => None,
    };
    items.map(|items| Demand::Pattern(Pattern::Array(items)))
}
