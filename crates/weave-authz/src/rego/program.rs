use std::{
    collections::BTreeSet,
    fmt,
    num::NonZeroU32,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use regorus::{Engine, LimitError, Value, utils::limits::ExecutionTimerConfig};

use super::{
    RegoBuilder, Source, Sources,
    memo::Memo,
    survey::Survey,
    tracer::{Tracer, wrapped},
};
use crate::{
    PolicyError, PolicyInput, Verdict,
    document::Document,
    package::{Answer, Package, Question, judge, objects},
};

const STEPS_BETWEEN_CLOCK_READS: NonZeroU32 = NonZeroU32::new(64).unwrap();

/// One revision of a policy, ready to decide.
///
/// It runs on regorus's interpreter: its virtual machine takes a conflict under `not` for success.
pub(super) struct Program {
    /// Cloned for each decision, which shares the policy and the data.
    pub(super) engine: Engine,
    /// The same with its reads wrapped. Only tools need it.
    traced: OnceLock<Option<Engine>>,
    pub(super) package: Package,
    lookups: [Lookup; 4],
    pub(super) survey: Survey,
    memo: Option<Memo>,
    revision: Arc<str>,
    rego_v0: bool,
    pub(super) time_limit: Duration,
}

impl Program {
    pub(super) fn compile(settings: &RegoBuilder, sources: &Sources) -> Result<Self, PolicyError> {
        if sources.policies.is_empty() {
            return Err(PolicyError::NoPolicy);
        }
        let mut engine = empty_engine(settings.rego_v0);
        sources.policies.iter().try_for_each(|policy| add_policy(&mut engine, policy))?;
        sources.data.iter().try_for_each(|data| add_data(&mut engine, data))?;

        let survey = Survey::of(engine.get_modules())?;
        let package = deciding_package(settings, &survey)?;
        // The first query analyses the policy; clones inherit the result.
        engine.eval_query("true".to_owned(), false).map_err(|error| PolicyError::Invalid(message(error)))?;
        let lookups = Question::ALL.map(|question| Lookup::of(&engine, &survey, &package, question));
        Ok(Self {
            engine,
            traced: OnceLock::new(),
            package,
            lookups,
            rego_v0: settings.rego_v0,
            memo: survey.is_worth_remembering().then(Memo::default),
            survey,
            revision: sources.revision().into(),
            time_limit: settings.time_limit,
        })
    }

    pub(super) fn decide(&self, input: &PolicyInput) -> Verdict {
        self.decide_by(input, Instant::now() + self.time_limit)
    }

    /// `None` if it needs longer.
    pub(super) fn decide_within(&self, input: &PolicyInput, patience: Duration) -> Option<Verdict> {
        let deadline = Instant::now() + patience.min(self.time_limit);
        Some(self.decide_by(input, deadline))
            .filter(|_| patience >= self.time_limit || Instant::now() < deadline)
    }

    pub(super) fn evaluate(&self, input: serde_json::Value) -> Verdict {
        self.evaluate_by(input, Instant::now() + self.time_limit)
    }

    fn decide_by(&self, input: &PolicyInput, deadline: Instant) -> Verdict {
        let document = Document { input, wanted: |key: &str| self.survey.reads_input(key) };
        let memo = self.memo.as_ref().and_then(|memo| Some((memo, serde_json::to_vec(&document).ok()?)));
        if let Some(verdict) = memo.as_ref().and_then(|(memo, key)| memo.get(key)) {
            return verdict;
        }
        let verdict = match serde_json::to_value(document) {
            Ok(document) => self.evaluate_by(document, deadline),
            Err(error) => Verdict::failed(format!("cannot encode the input: {error}")),
        };
        // Past the deadline it may lack its reason.
        if let Some((memo, key)) = memo.filter(|_| Instant::now() < deadline) {
            memo.keep(key, &verdict);
        }
        verdict
    }

    fn evaluate_by(&self, input: serde_json::Value, deadline: Instant) -> Verdict {
        let input = Value::from(input);
        if matches!(input, Value::Undefined) {
            return Verdict::failed("the input cannot be represented in Rego");
        }
        let mut engine = self.engine.clone();
        engine.set_input(input);
        let verdict = judge(|question| self.ask(&mut engine, question, deadline));
        let verdict = if Instant::now() < deadline { verdict.fully_evaluated() } else { verdict };
        verdict.with_revision(Arc::clone(&self.revision))
    }

    /// The verdict, if no value of the parts `unknown` could change its outcome; else those that could.
    pub(super) fn decide_without(
        &self,
        input: &PolicyInput,
        unknown: &[&str],
    ) -> Result<Verdict, Vec<String>> {
        let (verdict, tracer) = (self.decide(input), Tracer::of_past(&self.survey, unknown));
        let named = Vec::from_iter(tracer.named());
        if named.is_empty() {
            return Ok(verdict);
        }
        let Some(mut engine) = self.traced().filter(|_| tracer.is_complete()).cloned() else {
            return Err(named);
        };
        let Some(reached) = tracer.attach(&mut engine) else { return Err(named) };
        engine.set_input(serde_json::json!(input).into());

        let (deadline, mut needed) = (Instant::now() + self.time_limit, BTreeSet::new());
        let traced = judge(|question| {
            let answer = self.ask(&mut engine, question, deadline);
            if matches!(question, Question::Allow | Question::Deny) {
                needed.extend(reached.take());
            }
            answer
        });
        if !needed.is_empty() {
            return Err(Vec::from_iter(needed));
        }
        if traced.outcome() != verdict.outcome() {
            return Err(named);
        }
        Ok(if reached.take().is_empty() { verdict } else { verdict.without_reason() })
    }

    /// Whether nothing denies `input`, and `allow` got as far as reading what the caller sends.
    pub(super) fn only_arguments_stand_in_the_way(&self, input: &PolicyInput) -> Option<bool> {
        const ARGUMENTS: &str = "input.arguments";
        let tracer = Tracer::of_past(&self.survey, &[ARGUMENTS]);
        let mut engine = tracer.named().contains(ARGUMENTS).then(|| self.traced())??.clone();
        let reached = tracer.attach(&mut engine)?;
        engine.set_input(serde_json::json!(input).into());
        let deadline = Instant::now() + self.time_limit;
        self.ask(&mut engine, Question::Allow, deadline).ok()?;
        let reads_arguments = reached.take().contains(ARGUMENTS);
        Some(
            reads_arguments
                && !self.ask(&mut engine, Question::Deny, deadline).ok()?.as_ref().is_some_and(objects),
        )
    }

    /// Nothing if the wrapped policy does not compile, as when a line grows too long.
    pub(super) fn traced(&self) -> Option<&Engine> {
        let compile = || {
            let mut engine = empty_engine(self.rego_v0);
            for source in self.engine.get_policies().ok()? {
                let text = wrapped(&self.survey, &source, 0..source.contents().len());
                engine.add_policy(source.file().clone(), text).ok()?;
            }
            engine.add_data(self.engine.get_data()).ok()?;
            engine.eval_query("true".to_owned(), false).ok()?;
            Some(engine)
        };
        self.traced.get_or_init(compile).as_ref()
    }

    pub(super) fn revision(&self) -> &str {
        &self.revision
    }

    pub(super) fn reads_clock(&self) -> bool {
        self.survey.reads_clock()
    }

    fn ask(&self, engine: &mut Engine, question: Question, deadline: Instant) -> Answer {
        limit(engine, deadline.saturating_duration_since(Instant::now()));
        let value = match &self.lookups[question as usize] {
            Lookup::Absent => return Ok(None),
            Lookup::Rule(path) => engine.eval_rule(path.clone()),
            Lookup::Document(path) => engine.eval_query(format!("value := {path}"), false).map(|results| {
                results.result.first().map_or(Value::Undefined, |result| result.bindings["value"].clone())
            }),
        };
        let rule = question.rule();
        match value {
            Ok(Value::Undefined) => Ok(None),
            Ok(value) => {
                serde_json::to_value(value).map(Some).map_err(|_| format!("`{rule}` has no JSON form"))
            }
            Err(error) => Err(match error.downcast_ref() {
                Some(LimitError::TimeLimitExceeded { .. }) => {
                    format!("`{rule}` ran past the time limit of {:?}", self.time_limit)
                }
                _ => format!("`{rule}` met an error or a conflict{}", place(&message(error))),
            }),
        }
    }
}

/// How to get the value of one of the package's rules.
enum Lookup {
    Absent,
    Rule(String),
    /// Slower, for a value that is put together from rules such as `deny.late`, or from data.
    Document(String),
}

impl Lookup {
    fn of(engine: &Engine, survey: &Survey, package: &Package, question: Question) -> Self {
        let segments: Vec<_> = package.0.iter().map(String::as_str).chain([question.rule()]).collect();
        let path = segments.iter().fold("data".to_owned(), |path, segment| {
            let is_plain = segment.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
            if is_plain { format!("{path}.{segment}") } else { format!("{path}[{segment:?}]") }
        });
        let in_data = segments.iter().fold(engine.get_data(), |value, &segment| value[segment].clone());
        if engine.clone().compile_with_entrypoint(&path.as_str().into()).is_ok() {
            Self::Rule(path)
        } else if survey.may_define(&segments) || in_data != Value::Undefined {
            Self::Document(path)
        } else {
            Self::Absent
        }
    }
}

pub(super) fn limit(engine: &mut Engine, limit: Duration) {
    engine.set_execution_timer_config(ExecutionTimerConfig {
        limit,
        check_interval: STEPS_BETWEEN_CLOCK_READS,
    });
}

fn empty_engine(rego_v0: bool) -> Engine {
    let mut engine = Engine::new();
    engine.set_rego_v0(rego_v0);
    engine.set_strict_builtin_errors(true);
    // Otherwise `print` would put a caller's input on standard error.
    engine.set_gather_prints(true);
    engine
}

fn add_policy(engine: &mut Engine, policy: &Source) -> Result<(), PolicyError> {
    let Err(error) = engine.add_policy(policy.name.clone(), policy.clean_text()) else { return Ok(()) };
    // Parsing it again as v0 would tell more surely, but that parser prints warnings on standard error.
    let message = message(error);
    let lacks_v1_keyword = message.contains("` keyword is required");
    Err(if lacks_v1_keyword { PolicyError::OldSyntax(message) } else { PolicyError::Invalid(message) })
}

fn add_data(engine: &mut Engine, data: &Source) -> Result<(), PolicyError> {
    data.parse_data()
        .and_then(|value| engine.add_data(value.into()).map_err(message))
        .map_err(|message| PolicyError::InvalidData { file: data.name.clone(), message })
}

fn deciding_package(settings: &RegoBuilder, survey: &Survey) -> Result<Package, PolicyError> {
    let wanted = match (&settings.package, survey.packages()) {
        (Some(name), _) => Package::parse(name)?,
        (None, [only]) => only.clone(),
        (None, _) => Package::default(),
    };
    if survey.packages().contains(&wanted) {
        return Ok(wanted);
    }
    let defined = survey.packages().iter().map(|package| package.0.join("/")).collect();
    Err(PolicyError::MissingPackage { wanted: wanted.0.join("/"), defined })
}

fn message(error: impl fmt::Display) -> String {
    format!("{error:#}").trim().trim_start_matches("--> ").to_owned()
}

/// The `FILE:LINE:COLUMN` that a message starts with. The rest is left out, since it may quote the input.
fn place(message: &str) -> String {
    let is_place = |line: &&str| line.rsplitn(3, ':').take(2).all(|number| number.parse::<u32>().is_ok());
    message.lines().next().filter(is_place).map(|place| format!(" at {place}")).unwrap_or_default()
}
