//! Evaluates parts of rules, each as a rule of its own in its own package, beside the policy.

use std::time::{Duration, Instant};

use regorus::{Engine, Value, unstable::Span};

use super::{
    Program,
    clause::{Clause, extent, written},
    program::limit,
    tracer::{Tracer, wrapped},
};

const TIME_FOR_ALL: Duration = Duration::from_secs(8);

/// The first conditions of a clause; with all of them, its value too.
#[derive(Clone, Copy)]
pub(super) struct Probe<'a> {
    pub(super) clause: &'a Clause<'a>,
    pub(super) conditions: Option<usize>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Answer {
    /// It holds, with this value.
    Holds(Value),
    Unmet,
    Unknown,
    Failed,
    /// It cannot stand alone, since a later condition binds one of its variables; or time ran out.
    Unasked,
}

pub(super) struct Prober<'a> {
    program: &'a Program,
    engine: &'a Engine,
    pub(super) tracer: Option<Tracer<'a>>,
    input: Value,
    started: Instant,
}

impl<'a> Prober<'a> {
    /// Nothing, if reads of `unknown` could go unnoticed.
    pub(super) fn new(program: &'a Program, input: Value, unknown: &[&str]) -> Option<Self> {
        let tracer = Some(Tracer::of_past(&program.survey, unknown))
            .filter(|tracer| !unknown.is_empty() && !tracer.named().is_empty());
        let engine = match &tracer {
            Some(tracer) => program.traced().filter(|_| tracer.is_complete())?,
            None => &program.engine,
        };
        Some(Self { program, engine, tracer, input, started: Instant::now() })
    }

    /// One answer for each probe.
    pub(super) fn ask(&self, probes: &[Probe<'_>]) -> Vec<Answer> {
        if probes.is_empty() || self.is_late() {
            return vec![Answer::Unasked; probes.len()];
        }
        match (self.engine_with(probes), probes) {
            (Some((engine, paths)), _) => {
                paths.into_iter().map(|path| self.evaluate(&engine, path)).collect()
            }
            (None, [_]) => vec![Answer::Unasked],
            // One that does not compile must not cost the others their answers.
            (None, _) => probes.chunks(probes.len().div_ceil(2)).flat_map(|half| self.ask(half)).collect(),
        }
    }

    fn is_late(&self) -> bool {
        self.started.elapsed() > TIME_FOR_ALL
    }

    fn engine_with(&self, probes: &[Probe<'_>]) -> Option<(Engine, Vec<String>)> {
        let mut engine = self.engine.clone();
        let mut paths = Vec::new();
        for (index, probe) in probes.iter().enumerate() {
            let name = format!("weave_probe_{index}");
            let package = engine.add_policy(name.clone(), self.module(&name, probe)).ok()?;
            paths.push(format!("{package}.{name}"));
        }
        engine.eval_query("true".to_owned(), false).ok()?;
        engine.set_input(self.input.clone());
        Some((engine, paths))
    }

    /// A comprehension reads the same in old and new Rego.
    fn module(&self, name: &str, &Probe { clause, conditions }: &Probe<'_>) -> String {
        let imports = clause.module.imports.iter().map(|import| written(&import.span));
        let preamble = [written(&clause.module.package.span)].into_iter().chain(imports);
        let value = clause.value.filter(|_| conditions.is_none()).map(|value| self.code(value.span()));
        let asked = &clause.conditions[..conditions.unwrap_or(clause.conditions.len())];
        let body: String =
            asked.iter().map(|condition| format!(";\n{}", self.code(&condition.span))).collect();
        format!(
            "{}\n{name} := [[{}] | true{body}\n]\n",
            preamble.collect::<Vec<_>>().join("\n"),
            value.as_deref().unwrap_or("true"),
        )
    }

    fn code(&self, span: &Span) -> String {
        match self.tracer {
            Some(_) => wrapped(&self.program.survey, &span.source, extent(span)),
            None => written(span).to_owned(),
        }
    }

    fn evaluate(&self, engine: &Engine, path: String) -> Answer {
        let mut engine = engine.clone();
        let reached = self.tracer.as_ref().map(|tracer| tracer.attach(&mut engine));
        if self.is_late() || matches!(reached, Some(None)) {
            return Answer::Unasked;
        }
        limit(&mut engine, self.program.time_limit);
        let values = engine.eval_rule(path);
        if reached.flatten().is_some_and(|reached| !reached.take().is_empty()) {
            return Answer::Unknown;
        }
        match values.map(|values| values[0][0].clone()) {
            Ok(Value::Undefined) => Answer::Unmet,
            Ok(value) => Answer::Holds(value),
            Err(_) => Answer::Failed,
        }
    }
}
