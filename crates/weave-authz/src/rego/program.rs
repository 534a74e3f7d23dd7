use std::{
    collections::BTreeSet,
    ptr,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use regorus::{Engine, LimitError, Value};

use super::{
    RegoBuilder, Source, Sources,
    answer_cache::{AnswerCache, Answers},
    builtins::{self, Spelled, json},
    compile::Compiler,
    policy::Policy,
    runnable::{Runnable, limit},
    subsets::Subsets,
    syntax::{self, File},
    tracer::{Reached, Tracer},
};
use crate::{
    AgentFacts, Outcome, PolicyError, PolicyInput, Verdict,
    demand::{document_starts_work, starts_work},
    package::{Answer, Package, Question, data_problem, judge, objects},
    rules::DataNames,
};

const DATA_CHECK_LIMIT: Duration = Duration::from_secs(60);
/// The rule that lists the IDs and actions in a policy's data.
const DATA_NAMES: &str = "data_names";

/// One revision of a policy, ready to decide.
///
/// It runs on regorus's interpreter: its virtual machine takes a conflict under `not` for success.
pub(super) struct Program {
    pub(super) policy: Policy,
    plain: Runnable,
    /// The same for decisions that meet a number with a spelling of its own, such as `1.50`. It is slower.
    spelled: OnceLock<Option<Runnable>>,
    /// The slowest, for decisions that may have failed under a key that OPA does not work out.
    unbudgeted: OnceLock<Option<Runnable>>,
    /// The same with its reads traced. Only tools need it.
    traced: OnceLock<Option<Runnable>>,
    /// Only a large policy has any.
    subsets: Option<Subsets>,
    pub(super) package: Package,
    cache: AnswerCache,
    argument_members: Option<BTreeSet<String>>,
    revision: Arc<str>,
    pub(super) time_limit: Duration,
    pub(super) data_warnings: Vec<String>,
    #[cfg(feature = "bundles")]
    pub(super) bundle_version: Option<super::BundleVersion>,
}

/// A quick try at a decision has run out of time.
struct NeedsLonger;

impl Program {
    pub(super) fn compile(settings: &RegoBuilder, sources: &Sources) -> Result<Self, PolicyError> {
        let parse = |source: &Source| {
            syntax::parse(
                File { name: source.name.clone(), text: source.clean_text().into() },
                source.is_v0.unwrap_or(settings.rego_v0),
            )
        };
        let modules = sources.policies.iter().map(parse).collect::<Result<_, _>>()?;
        let policy = Policy::new(modules, merged_data(&sources.data)?)?;
        let package = deciding_package(settings, &policy.packages)?;
        Compiler::new(&policy, false).check()?;
        let (plain, spelled) =
            (Runnable::new(Compiler::new(&policy, false).without_spellings(), &package)?, OnceLock::new());
        if plain.has_spellings {
            let runnable = Runnable::new(Compiler::new(&policy, false), &package)?;
            spelled.get_or_init(|| Some(runnable));
        }
        let subsets = Subsets::of(&policy, &package, plain.has_spellings)?;
        let mut program = Self {
            plain,
            spelled,
            unbudgeted: OnceLock::new(),
            traced: OnceLock::new(),
            cache: AnswerCache::new(&policy, &package, subsets.as_ref().map(|subsets| subsets.keys))?,
            subsets,
            argument_members: policy.survey.argument_members(),
            package,
            policy,
            revision: sources.revision().into(),
            time_limit: settings.time_limit,
            data_warnings: Vec::new(),
            #[cfg(feature = "bundles")]
            bundle_version: None,
        };
        let invalid = |message| {
            let names = Vec::from_iter(sources.data.iter().map(|file| &*file.name));
            let file =
                if names.is_empty() { "`data_files`, which is empty".to_owned() } else { names.join(", ") };
            PolicyError::InvalidData { file, message }
        };
        program.check_data().map_err(invalid)?;
        if let Some(agent) = &settings.agent {
            program.data_warnings = program.check_names(agent).map_err(invalid)?;
        }
        Ok(program)
    }

    /// Asks the policy what is wrong with its data. Rego cannot list the keys of `data`, so they are the input.
    fn check_data(&self) -> Result<(), String> {
        let keys = self.policy.data.as_object().into_iter().flat_map(|data| data.keys());
        let input = serde_json::json!({"data_keys": Vec::from_iter(keys)}).into();
        let answer =
            self.run(None, input, Instant::now() + DATA_CHECK_LIMIT, |ask| ask(Question::DataErrors));
        data_problem(answer).map_or(Ok(()), Err)
    }

    /// Fails on a denied name that is a slip for one of `agent`'s, and warns of one that has no effect there.
    fn check_names(&self, agent: &AgentFacts) -> Result<Vec<String>, String> {
        let mut compiler = Compiler::new(&self.policy, false);
        let entry = compiler.entry(&self.package.path_of(DATA_NAMES));
        let Some(path) = entry.map_err(|error| error.to_string())? else { return Ok(Vec::new()) };
        let mut engine = compiler.finish().map_err(|error| error.to_string())?.engine;
        engine.set_input(Value::new_object());
        limit(&mut engine, DATA_CHECK_LIMIT);
        let names = engine.eval_rule(path).ok().filter(|names| *names != Value::Undefined);
        let names =
            names.as_ref().and_then(json::from_value).ok_or(format!("`{DATA_NAMES}` has no value"))?;
        let names: DataNames =
            serde_json::from_value(names).map_err(|error| format!("`{DATA_NAMES}`: {error}"))?;
        let review = |(message, is_mistake)| if is_mistake { Err(message) } else { Ok(message) };
        names.faults(agent).into_iter().map(review).collect()
    }

    pub(super) fn decide(&self, input: &PolicyInput) -> Verdict {
        let verdict = self.decide_by(input, Instant::now() + self.time_limit);
        verdict.unwrap_or_else(|NeedsLonger| Verdict::failed("the decision ran past its time limit"))
    }

    /// `None` if it needs longer.
    pub(super) fn decide_within(&self, input: &PolicyInput, patience: Duration) -> Option<Verdict> {
        let deadline = Instant::now() + patience.min(self.time_limit);
        self.decide_by(input, deadline)
            .ok()
            .filter(|_| patience >= self.time_limit || Instant::now() < deadline)
    }

    pub(super) fn evaluate(&self, input: serde_json::Value) -> Verdict {
        let deadline = Instant::now() + self.time_limit;
        let (starts_work, input) = (document_starts_work(&input), json::to_value(&input).ok());
        self.conclude(
            input.map(|input| self.run(None, input, deadline, |ask| judge(starts_work, ask))),
            deadline,
        )
    }

    fn decide_by(&self, input: &PolicyInput, deadline: Instant) -> Result<Verdict, NeedsLonger> {
        let known = self.cache.answers_for(input);
        let mut is_complete = true;
        let starts_work = starts_work(input.operation());
        let remembered = judge(starts_work, |question| {
            match (&self.plain.entries[question as usize], known.get(question)) {
                (None, _) => Ok(None),
                (_, Some(answer)) => Ok(answer),
                (_, None) => {
                    is_complete = false;
                    Err(String::new())
                }
            }
        });
        if is_complete {
            return Ok(remembered.fixed_if(true).fully_evaluated().with_revision(Arc::clone(&self.revision)));
        }
        let judge_rest = |ask: &mut dyn FnMut(Question) -> Answer| {
            judge(starts_work, |question| match known.get(question) {
                Some(answer) => Ok(answer),
                None => ask(question).inspect(|answer| self.cache.keep(&known, question, answer)),
            })
        };
        let subset = self.subset_for(input, &known, deadline)?;
        let input =
            super::input::value_of(input, self.cache.keys_beyond(&known), self.argument_members.as_ref());
        Ok(self
            .conclude(input.map(|input| self.run(subset.as_deref(), input, deadline, judge_rest)), deadline))
    }

    fn subset_for(
        &self,
        input: &PolicyInput,
        known: &Answers,
        deadline: Instant,
    ) -> Result<Option<Arc<Runnable>>, NeedsLonger> {
        let Some(subsets) = &self.subsets else { return Ok(None) };
        if known.subset.get().is_none() {
            // Half of the time is left for the whole policy.
            let time_limit = deadline.saturating_duration_since(Instant::now()) / 2;
            let kept = super::input::value_of(input, subsets.keys, None)
                .and_then(|it| subsets.kept_for(it, time_limit));
            // A first, quick try proves nothing by running out of time.
            let ran_out = kept.is_none() && Instant::now() + time_limit >= deadline;
            if ran_out && time_limit < self.time_limit / 4 {
                return Err(NeedsLonger);
            }
            known.subset.get_or_init(|| kept);
        }
        let kept = known.subset.get().and_then(Option::as_ref);
        Ok(kept.and_then(|kept| subsets.get(kept, &self.policy, &self.package)))
    }

    /// `verdict` is `None` for an input that could not be converted.
    fn conclude(&self, verdict: Option<Verdict>, deadline: Instant) -> Verdict {
        let Some(verdict) = verdict else {
            return Verdict::failed("the input cannot be represented in Rego");
        };
        let verdict = if Instant::now() < deadline { verdict.fully_evaluated() } else { verdict };
        let is_fixed = self.is_reason_fixed(&verdict);
        verdict.fixed_if(is_fixed).with_revision(Arc::clone(&self.revision))
    }

    /// Whether the reason comes from rules that read no payload, or is written out in the policy.
    fn is_reason_fixed(&self, verdict: &Verdict) -> bool {
        let sources = match verdict.outcome() {
            Outcome::Allow => &[Question::Reason][..],
            _ => &[Question::Deny, Question::DenyReason, Question::Reason],
        };
        sources.iter().all(|question| self.cache.is_stable(*question))
            || verdict.reason().is_none_or(|reason| self.policy.survey.has_string(reason))
    }

    /// Lets `work` ask the quickest form of the policy that gives OPA's answers for `input`.
    fn run<T>(
        &self,
        subset: Option<&Runnable>,
        input: Value,
        deadline: Instant,
        work: impl Fn(&mut dyn FnMut(Question) -> Answer) -> T,
    ) -> T {
        let attempt = |runnable: &Runnable| {
            let (mut engine, mut failures) = (runnable.start(input.clone()), Vec::new());
            let result = work(&mut |question| {
                let answer = self.ask(runnable, &mut engine, question, deadline);
                answer.inspect_err(|failure| failures.push(failure.clone()))
            });
            (result, failures)
        };
        let compiler = || Compiler::new(&self.policy, false);
        let rewrite = |compiler| Runnable::new(compiler, &self.package).ok();

        let is_plain = !self.plain.has_spellings && !builtins::is_spelled(&input);
        // Only the whole policy gives a failure.
        if let Some((result, failures)) = subset.filter(|_| is_plain || self.plain.has_spellings).map(attempt)
            && failures.is_empty()
        {
            return result;
        }
        let plain = is_plain.then(|| attempt(&self.plain));
        let plain = plain.filter(|(_, failures)| !failures.iter().any(|it| *it == Spelled.to_string()));
        let spelled = || self.spelled.get_or_init(|| rewrite(compiler())).as_ref().map(attempt);
        let Some((result, failures)) = plain.or_else(spelled) else {
            return work(&mut |_| Err(Spelled.to_string()));
        };
        if failures.is_empty() || !self.plain.asks_by_keys || Instant::now() >= deadline {
            return result;
        }
        let unbudgeted = self.unbudgeted.get_or_init(|| rewrite(compiler().without_budget()));
        unbudgeted.as_ref().map_or(result, |runnable| attempt(runnable).0)
    }

    /// The verdict, if no value of the parts `unknown` could change its outcome; else those that could.
    pub(super) fn decide_without(
        &self,
        input: &PolicyInput,
        unknown: &[&str],
    ) -> Result<Verdict, Vec<String>> {
        let (verdict, tracer) = (self.decide(input), Tracer::of_past(&self.policy.survey, unknown));
        let named = Vec::from_iter(tracer.named());
        if named.is_empty() {
            return Ok(verdict);
        }
        let Some((runnable, mut engine, reached)) = self.trace(&tracer, input) else { return Err(named) };

        let (deadline, mut needed) = (Instant::now() + self.time_limit, BTreeSet::new());
        let traced = judge(starts_work(input.operation()), |question| {
            let answer = self.ask(runnable, &mut engine, question, deadline);
            if matches!(question, Question::Allow | Question::Deny | Question::RequireApproval) {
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
        let tracer = Tracer::of_past(&self.policy.survey, &[ARGUMENTS]);
        let (runnable, mut engine, reached) =
            tracer.named().contains(ARGUMENTS).then(|| self.trace(&tracer, input))??;
        let deadline = Instant::now() + self.time_limit;
        self.ask(runnable, &mut engine, Question::Allow, deadline).ok()?;
        let reads_arguments = reached.take().contains(ARGUMENTS);
        Some(
            reads_arguments
                && !self
                    .ask(runnable, &mut engine, Question::Deny, deadline)
                    .ok()?
                    .as_ref()
                    .is_some_and(objects),
        )
    }

    /// An engine for `input` that notes what `tracer` looks for.
    fn trace(&self, tracer: &Tracer, input: &PolicyInput) -> Option<(&Runnable, Engine, Reached)> {
        let runnable = self
            .traced
            .get_or_init(|| Runnable::new(Compiler::new(&self.policy, true), &self.package).ok())
            .as_ref()?;
        let mut engine = runnable.start(json::to_value(&serde_json::json!(input)).ok()?);
        tracer.attach(&mut engine).map(|reached| (runnable, engine, reached))
    }

    pub(super) fn revision(&self) -> &str {
        &self.revision
    }

    pub(super) fn reads_clock(&self) -> bool {
        self.policy.survey.reads_clock()
    }

    fn ask(&self, runnable: &Runnable, engine: &mut Engine, question: Question, deadline: Instant) -> Answer {
        let Some(path) = &runnable.entries[question as usize] else { return Ok(None) };
        limit(engine, deadline.saturating_duration_since(Instant::now()));
        let rule = question.rule();
        match engine.eval_rule(path.clone()) {
            Ok(Value::Undefined) => Ok(None),
            Ok(value) => {
                json::from_value(&value).map(Some).ok_or_else(|| format!("`{rule}` has no JSON form"))
            }
            Err(error) => Err(match error.downcast_ref() {
                Some(LimitError::TimeLimitExceeded { .. }) => {
                    format!("`{rule}` ran past the time limit of {:?}", self.time_limit)
                }
                // regorus passes on only the text of a builtin's error.
                _ if format!("{error:#}").contains(&Spelled.to_string())
                    && ptr::eq(runnable, &self.plain) =>
                {
                    Spelled.to_string()
                }
                _ => {
                    let place =
                        runnable.compiled.place_of(&error.to_string()).map(|place| format!(" at {place}"));
                    format!("`{rule}` met an error or a conflict{}", place.unwrap_or_default())
                }
            }),
        }
    }
}

fn merged_data(files: &[Source]) -> Result<Value, PolicyError> {
    // The engine knows how to merge, and says which keys clash.
    let mut merger = Engine::new();
    for file in files {
        (file.parse_data().and_then(|value| merger.add_data(value).map_err(|error| format!("{error:#}"))))
            .map_err(|message| PolicyError::InvalidData { file: file.name.clone(), message })?;
    }
    Ok(merger.get_data())
}

fn deciding_package(settings: &RegoBuilder, packages: &[Package]) -> Result<Package, PolicyError> {
    // Tests often lie beside a policy, and `opa build` packs them.
    let is_test = |package: &&Package| package.0.last().is_some_and(|name| name.ends_with("_test"));
    let wanted = match (
        &settings.package,
        &Vec::from_iter(packages.iter().filter(|it| packages.len() == 1 || !is_test(it)))[..],
    ) {
        (Some(name), _) => Package::parse(name)?,
        (None, [only]) => Package::clone(only),
        (None, _) => Package::default(),
    };
    if packages.contains(&wanted) {
        return Ok(wanted);
    }
    let defined = packages.iter().map(|package| package.0.join("/")).collect();
    Err(PolicyError::MissingPackage { wanted: wanted.0.join("/"), defined })
}
