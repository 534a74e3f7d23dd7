mod answer_cache;
mod builtins;
#[cfg(feature = "bundles")]
mod bundle;
mod clause;
mod compile;
mod explain;
mod input;
mod policy;
mod probe;
mod program;
mod reload;
mod resolve;
mod runnable;
mod slow_decisions;
mod sources;
mod subsets;
mod survey;
mod syntax;
mod tracer;
mod unique_keys;

use std::{
    fmt, mem,
    path::PathBuf,
    sync::{Arc, mpsc},
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

#[cfg(feature = "bundles")]
pub use self::bundle::{Bundle, BundleVersion};
use self::{
    program::Program,
    slow_decisions::SlowDecisions,
    sources::{Source, Sources},
};
use crate::{AgentFacts, Authorizer, Changes, Finding, PolicyError, PolicyInput, Verdict};

const DEFAULT_TIME_LIMIT: Duration = Duration::from_millis(500);
/// How long a decision may hold a thread of the runtime, and how long if its caller has a slow one under way.
const QUICK: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(1));
/// How often open streams ask again under a policy whose answer depends on the time.
const CLOCK_TICK: Duration = Duration::from_millis(750);

/// Evaluates Rego in this process. A decision that is not quick starts again on a thread of its own.
pub struct Rego {
    shared: Arc<Shared>,
    /// Dropping them ends the threads that watch for changes.
    watchers: Vec<mpsc::Sender<()>>,
}

/// The settings of a [`Rego`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RegoBuilder {
    policy_files: Vec<PathBuf>,
    data_files: Vec<PathBuf>,
    inline: Vec<Source>,
    #[cfg(feature = "bundles")]
    bundle: Option<Bundle>,
    package: Option<String>,
    rego_v0: bool,
    time_limit: Duration,
    agent: Option<AgentFacts>,
}

impl Rego {
    /// Starts with no policy.
    pub fn builder() -> RegoBuilder {
        RegoBuilder {
            policy_files: Vec::new(),
            data_files: Vec::new(),
            inline: Vec::new(),
            #[cfg(feature = "bundles")]
            bundle: None,
            package: None,
            rego_v0: false,
            time_limit: DEFAULT_TIME_LIMIT,
            agent: None,
        }
    }

    /// Reloads the policy and data files whenever a writer has finished changing them, until this is dropped.
    ///
    /// After a broken edit the last good policy goes on deciding, and [`Authorizer::health`] says what is wrong.
    /// A bundle is followed likewise, but its troubles are only logged: its server must not make every agent unready.
    #[must_use]
    pub fn watch(mut self) -> Self {
        if self.watchers.is_empty() {
            let started = [reload::start(Arc::clone(&self.shared))].into_iter();
            #[cfg(feature = "bundles")]
            let started = started.chain(bundle::follow(&self.shared));
            match started.collect() {
                Ok(watchers) => self.watchers = watchers,
                Err(error) => self.shared.report(format!("cannot watch the policy files: {error}")),
            }
        }
        self
    }

    /// Why the policy in force may not be the newest.
    pub fn reload_problem(&self) -> Option<String> {
        self.shared.problem.lock().clone()
    }

    /// Judges any document as `input`, to test a policy. Nothing is audited.
    pub fn evaluate(&self, input: &serde_json::Value) -> Verdict {
        self.shared.program().evaluate(input.clone())
    }

    /// The rules that decide any document as `input`, and those that come closest to allowing it.
    pub fn explain(&self, input: &serde_json::Value) -> Vec<Finding> {
        explain::findings(&self.shared.program(), input, &[])
    }

    /// Each place where the policy reads a key that no input has, as `FILE:LINE:COLUMN` with the key.
    pub fn unknown_inputs(&self) -> Vec<(String, String)> {
        let program = self.shared.program();
        // `data_errors` gets `data_keys`.
        let is_known = |key: &str| crate::document::KEYS.contains(&key) || key == "data_keys";
        let unknown = program.policy.survey.reads().iter().filter_map(|read| match &read.path[..] {
            [root, key, ..] if root == "input" && !is_known(key) => Some((read.span.place(), key.clone())),
            _ => None,
        });
        unknown.collect()
    }

    /// The names in the data that deny nothing at this agent, but may be meant for others.
    pub fn data_warnings(&self) -> Vec<String> {
        self.shared.program().data_warnings.clone()
    }

    /// The revision of the bundle in force, or else a digest of the policies and data, as audit records name it.
    pub fn revision(&self) -> String {
        self.shared.program().revision().to_owned()
    }

    /// The version of the bundle in force, if that is a signed one.
    #[cfg(feature = "bundles")]
    pub fn bundle_version(&self) -> Option<BundleVersion> {
        self.shared.program().bundle_version.clone()
    }

    /// The file in which the last good bundle is kept.
    #[cfg(feature = "bundles")]
    pub fn kept_bundle(&self) -> Option<PathBuf> {
        self.shared.settings.bundle.as_ref().and_then(bundle::kept_file)
    }
}

#[async_trait]
impl Authorizer for Rego {
    async fn decide(&self, input: &PolicyInput) -> Verdict {
        let (program, slow) = (self.shared.program(), &self.shared.slow);
        let quick = if slow.is_busy_with(input.caller()) { QUICK.1 } else { QUICK.0 };
        if let Some(verdict) = program.decide_within(input, quick) {
            return verdict;
        }
        let owned = input.clone();
        Box::pin(slow.run(input.caller(), move || program.decide(&owned))).await
    }

    fn changes(&self) -> Changes {
        if self.watchers.is_empty() && self.shared.program().reads_clock() {
            return Changes::every(CLOCK_TICK);
        }
        Changes::announced(self.shared.announcements.subscribe())
    }

    async fn health(&self) -> Result<(), String> {
        self.reload_problem().filter(|_| !self.shared.settings.has_bundle()).map_or(Ok(()), Err)
    }

    fn current_revision(&self) -> Option<String> {
        Some(self.revision())
    }

    async fn decide_document(&self, input: &serde_json::Value) -> Verdict {
        self.evaluate(input)
    }

    async fn decide_without(&self, input: &PolicyInput, unknown: &[&str]) -> Result<Verdict, Vec<String>> {
        self.shared.program().decide_without(input, unknown)
    }

    async fn might_allow_other_arguments(&self, input: &PolicyInput) -> bool {
        self.shared.program().only_arguments_stand_in_the_way(input).unwrap_or(false)
    }

    async fn findings(&self, input: &serde_json::Value, unknown: &[&str]) -> Vec<Finding> {
        explain::findings(&self.shared.program(), input, unknown)
    }
}

impl fmt::Debug for Rego {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rego").field("revision", &self.revision()).finish_non_exhaustive()
    }
}

impl RegoBuilder {
    /// Adds `.rego` files.
    pub fn policy_files(mut self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.policy_files.extend(paths.into_iter().map(Into::into));
        self
    }

    /// Adds files that are merged at the root of `data`: JSON if the name ends in `.json`, else YAML.
    pub fn data_files(mut self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.data_files.extend(paths.into_iter().map(Into::into));
        self
    }

    /// Takes the policies and data from a bundle. Any that are added too stand in for the bundle's own.
    #[cfg(feature = "bundles")]
    pub fn bundle(self, bundle: Bundle) -> Self {
        Self { bundle: Some(bundle), ..self }
    }

    /// Forgets the policies that were added, to try others with the same data.
    pub fn without_policies(self) -> Self {
        Self { policy_files: Vec::new(), inline: Vec::new(), ..self }
    }

    /// Forgets the data files that were added.
    pub fn without_data(self) -> Self {
        Self { data_files: Vec::new(), ..self }
    }

    /// Adds a policy from memory. Errors call it `name`.
    pub fn policy_source(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.inline.push(Source { name: name.into(), text: text.into(), ..Source::default() });
        self
    }

    /// The package that decides, as `a/b` or `a.b`. By default the only one there is, else `agentweave/authz`.
    pub fn package(mut self, name: impl Into<String>) -> Self {
        self.package = Some(name.into());
        self
    }

    /// Whether policies are in the syntax from before OPA 1.0.
    pub fn rego_v0(mut self, rego_v0: bool) -> Self {
        self.rego_v0 = rego_v0;
        self
    }

    /// How long a decision may take before it counts as failed. By default, half a second.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = limit.min(Duration::from_secs(24 * 60 * 60));
        self
    }

    /// Holds what the policy lists in `data_names` against this agent, at each load.
    pub fn for_agent(self, agent: Option<AgentFacts>) -> Self {
        Self { agent, ..self }
    }

    /// Reads and compiles everything. It blocks, also while a file is being written or a bundle is fetched,
    /// and needs no async runtime.
    pub fn load(self) -> Result<Rego, PolicyError> {
        #[cfg(feature = "bundles")]
        if let Some(bundle) = self.bundle.clone() {
            return bundle::load(bundle, self).map(Shared::into_rego);
        }
        let program = Program::compile(&self, &Sources::read_whole(&self)?)?;
        Ok(Shared::new(self, program).into_rego())
    }

    fn has_bundle(&self) -> bool {
        cfg_select! {
            feature = "bundles" => self.bundle.is_some(),
            _ => false,
        }
    }
}

struct Shared {
    settings: RegoBuilder,
    program: RwLock<Arc<Program>>,
    slow: SlowDecisions,
    /// Why the policy in force is not the one on disk.
    problem: Mutex<Option<String>>,
    announcements: watch::Sender<()>,
    /// Until a thread takes it over.
    #[cfg(feature = "bundles")]
    poller: Mutex<Option<bundle::BundlePoller>>,
}

impl Shared {
    fn new(settings: RegoBuilder, program: Program) -> Self {
        Self {
            settings,
            program: RwLock::new(Arc::new(program)),
            slow: SlowDecisions::default(),
            problem: Mutex::new(None),
            announcements: watch::Sender::new(()),
            #[cfg(feature = "bundles")]
            poller: Mutex::new(None),
        }
    }

    fn into_rego(self) -> Rego {
        Rego { shared: Arc::new(self), watchers: Vec::new() }
    }

    fn adopt(&self, program: Program) {
        program.data_warnings.iter().for_each(|warning| tracing::warn!("the policy's data: {warning}"));
        let revision = program.revision().to_owned();
        // The old program is freed after the lock, so that decisions do not wait for that.
        let _old = mem::replace(&mut *self.program.write(), Arc::new(program));
        self.announcements.send_replace(());
        tracing::info!(revision, "the policy was reloaded");
    }

    fn program(&self) -> Arc<Program> {
        Arc::clone(&self.program.read())
    }

    fn report(&self, problem: String) {
        let earlier = self.problem.lock().replace(problem.clone());
        if earlier.as_ref() != Some(&problem) {
            tracing::error!(problem, "the policy was not reloaded; the last good one stays in force");
        }
    }
}
