//! Evaluates parts of rules, each as a rule of its own, beside the policy.

use std::time::{Duration, Instant};

use regorus::{Engine, Value};

use super::{
    Program, builtins::json, clause::Clause, compile::Compiler, runnable::limit, syntax::Term, tracer::Tracer,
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
    pub(super) tracer: Option<Tracer>,
    input: Value,
    started: Instant,
}

impl<'a> Prober<'a> {
    pub(super) fn new(program: &'a Program, input: &serde_json::Value, unknown: &[&str]) -> Option<Self> {
        let tracer = Some(Tracer::of_past(&program.policy.survey, unknown))
            .filter(|tracer| !unknown.is_empty() && !tracer.named().is_empty());
        Some(Self { program, tracer, input: json::to_value(input).ok()?, started: Instant::now() })
    }

    /// One answer for each probe.
    pub(super) fn ask(&self, probes: &[Probe<'_>]) -> Vec<Answer> {
        if probes.is_empty() || self.is_late() {
            return vec![Answer::Unasked; probes.len()];
        }
        let (mut compiler, holds) =
            (Compiler::new(&self.program.policy, self.tracer.is_some()), Term::Value(true.into()));
        let paths = Vec::from_iter(probes.iter().map(|&Probe { clause, conditions }| match conditions {
            Some(count) => compiler.probe(&clause.conditions[..count], &holds, clause.span),
            None => compiler.probe(clause.conditions, clause.value, clause.span),
        }));
        let compiled = compiler.finish().ok();
        let answer = |path: Result<_, _>| Some(self.evaluate(&compiled.as_ref()?.engine, path.ok()?));
        paths.into_iter().map(|path| answer(path).unwrap_or(Answer::Unasked)).collect()
    }

    fn is_late(&self) -> bool {
        self.started.elapsed() > TIME_FOR_ALL
    }

    fn evaluate(&self, engine: &Engine, path: String) -> Answer {
        let mut engine = engine.clone();
        let reached = self.tracer.as_ref().map(|tracer| tracer.attach(&mut engine));
        if self.is_late() || matches!(reached, Some(None)) {
            return Answer::Unasked;
        }
        engine.set_input(self.input.clone());
        limit(&mut engine, self.program.time_limit);
        let values = engine.eval_rule(path);
        if reached.flatten().is_some_and(|reached| !reached.take().is_empty()) {
            return Answer::Unknown;
        }
        match values.map(|values| values[0].clone()) {
            Ok(Value::Undefined) => Answer::Unmet,
            Ok(value) => Answer::Holds(value),
            Err(_) => Answer::Failed,
        }
    }
}
