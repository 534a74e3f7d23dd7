//! `weave audit verify`.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, BufReader},
    path::{Path, PathBuf},
};

use serde_json::json;
use weave::{
    Config,
    agent::ExpectedSigner,
    authz::{AuditFaultKind, AuditReport, AuditVerifier, RootSource, audit_files},
    id::SpiffeId,
    identity::{Bundles, read_certificates},
};

use crate::{
    config::ConfigFile,
    deadline::Timeout,
    escape,
    failure::{Failure, Kind},
    output::{Output, note},
    status::Status,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Audit logs, oldest first, or - for standard input; each brings its rotated files [default: the config's]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The SPIFFE ID that must have signed the log [default: the config's]
    #[arg(long)]
    id: Option<SpiffeId>,
    /// A PEM file with roots of that ID's trust domain; may be repeated [default: the config's bundle and kept roots]
    #[arg(long = "bundle", value_name = "FILE")]
    bundles: Vec<PathBuf>,
    /// Demand the record with this hash, which an earlier run printed
    #[arg(long, value_name = "HASH", value_parser = hash)]
    anchor: Option<String>,
    /// Fail if more records than this are covered by no checkpoint
    #[arg(long, value_name = "COUNT")]
    max_uncovered: Option<u64>,
    /// Let the log begin after its first record
    #[arg(long)]
    partial: bool,
    /// Pass over lines that are no audit records, as in a capture of standard output
    #[arg(long)]
    mixed: bool,
    /// Let a payload be erased though no signed record in these files says so
    #[arg(long)]
    allow_erased: bool,
    #[command(flatten)]
    timeout: Timeout,
}

pub(super) async fn run(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let config = config.load_if_given()?;
    let files = args.files(config.as_ref())?;
    // The ID inside the log is the writer's own claim, so it is no default.
    let id = args.id.as_ref().or(config.as_ref().map(Config::spiffe_id)).ok_or_else(|| {
        Failure::new(Kind::Usage, "a file does not prove whose log it should be")
            .hint("pass --id with the SPIFFE ID that must have signed it, or the agent's --config")
    })?;
    let mut signer = ExpectedSigner::new(id.clone(), args.bundles(id, config.as_ref()).await?);
    let kept = args.kept_roots_file(id, config.as_ref());
    if let Some(path) = &kept {
        let roots = read_certificates(path).map_err(|error| Failure::of(Kind::Usage, &error))?;
        signer = signer.with_kept_roots(roots);
    }
    let report = args.verify(&signer, &files)?;
    let problem = args.problem(&report);
    let rests_on = args.sources(&report, id, kept.as_deref());

    show(&report, out)?;
    for source in &rests_on {
        out.field("rests on", escape::inline(source))?;
    }
    match &problem {
        Some(problem) => out.line(format_args!("not verified: {problem}"))?,
        None if relies_on_kept_roots(&report) => out.line(format_args!(
            "verified, if the agent's own copy of earlier roots is true: signed by {id}"
        ))?,
        None => out.line(format_args!("verified: signed by {id}"))?,
    }
    args.advise(&report, problem.is_none());
    let mut result = json!(report);
    result["verified"] = problem.is_none().into();
    result["problem"] = json!(problem);
    result["rests_on"] = json!(rests_on);
    result["spiffe_id"] = json!(id);
    result["files"] = files.iter().map(|file| file.display().to_string()).collect();
    out.json(&result)?;
    Ok(if problem.is_none() { Status::Done } else { Status::Failed })
}

impl Args {
    fn files(&self, config: Option<&Config>) -> Result<Vec<PathBuf>, Failure> {
        let mut files = Vec::new();
        for path in crate::authz::named_logs(&self.files, config)? {
            files.extend(audit_files(&path).map_err(|error| unreadable(&path, &error))?);
        }
        // `audit.jsonl*` names the rotated files a second time.
        let mut seen = HashSet::new();
        files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
        Ok(files)
    }

    async fn bundles(&self, id: &SpiffeId, config: Option<&Config>) -> Result<Bundles, Failure> {
        if self.bundles.is_empty() {
            let config = config.ok_or_else(|| {
                Failure::new(Kind::Usage, "this command needs the roots of the signer's trust domain")
                    .hint("pass --bundle with a PEM file, or a --config whose identity has them")
            })?;
            return Ok(self.timeout.start().identified(config.identity()).await?.bundles());
        }
        let mut bundles = Bundles::default();
        for path in &self.bundles {
            let added = bundles.add_pem_file(id.trust_domain().clone(), path);
            added.map_err(|error| Failure::of(Kind::Usage, &error))?;
        }
        Ok(bundles)
    }

    /// Whoever names roots means to trust no others, and a host's roots speak only for its own logs.
    fn kept_roots_file(&self, id: &SpiffeId, config: Option<&Config>) -> Option<PathBuf> {
        let config = config.filter(|config| self.bundles.is_empty() && config.spiffe_id() == id);
        config.map(Config::kept_roots_file).filter(|path| path.metadata().is_ok_and(|file| file.len() > 0))
    }

    /// Whose word the checkpoints rest on.
    fn sources(&self, report: &AuditReport, id: &SpiffeId, kept: Option<&Path>) -> Vec<String> {
        let earlier = report.earlier_roots.iter().map(|earlier| {
            let witness = match kept.filter(|_| earlier.source == RootSource::Kept) {
                Some(path) => format!("whoever can write {}", path.display()),
                None => format!("{id} in later checkpoints"),
            };
            let (root, checkpoints) = (&earlier.root, earlier.checkpoints);
            format!("the earlier root {root} for {checkpoints} checkpoint(s), on the word of {witness}")
        });
        let given =
            if self.bundles.is_empty() { "the config's current bundle" } else { "the roots of --bundle" };
        report.anchor.iter().map(|_| given.to_owned()).chain(earlier).collect()
    }

    fn verify(&self, signer: &ExpectedSigner, files: &[PathBuf]) -> Result<AuditReport, Failure> {
        let verifier = AuditVerifier::new(signer)
            .partial(self.partial)
            .mixed(self.mixed)
            .allow_erased(self.allow_erased);
        let mut verifier = self.anchor.iter().fold(verifier, |verifier, hash| verifier.anchor(hash));
        for path in files {
            let name = path.display().to_string();
            let read = match &*name {
                "-" => verifier.read(&name, io::stdin().lock()),
                _ => File::open(path).and_then(|file| verifier.read(&name, BufReader::new(file))),
            };
            read.map_err(|error| unreadable(path, &error))?;
        }
        Ok(verifier.finish())
    }

    /// Hashes need no key, so a log with no checkpoint proves nothing.
    fn problem(&self, report: &AuditReport) -> Option<String> {
        let AuditReport { fault_count, uncovered, .. } = report;
        if !report.is_intact() {
            Some(format!("{fault_count} fault(s)"))
        } else if report.records == 0 {
            Some("it holds no record".to_owned())
        } else if report.checkpoints == 0 {
            Some("it holds no signed checkpoint".to_owned())
        } else {
            let exceeded = self.max_uncovered.filter(|most| uncovered > most);
            exceeded.map(|most| format!("no checkpoint covers {uncovered} record(s), and {most} may be so"))
        }
    }

    fn advise(&self, report: &AuditReport, is_verified: bool) {
        if is_verified && report.uncovered > 0 {
            note(format_args!(
                "warning: no checkpoint covers {} record(s), so whoever can write the file could have forged them",
                report.uncovered
            ));
        }
        if is_verified && relies_on_kept_roots(report) {
            note(
                "warning: whoever can write the agent's data directory could have forged what rests on its kept roots",
            );
            note("hint: pass roots from a source that you trust with --bundle");
        }
        if report.unfinished_erasures > 0 {
            note(format_args!(
                "warning: {} record(s) still hold a payload whose erasure was begun; erase again",
                report.unfinished_erasures
            ));
        }
        let Some(first) = report.faults.first() else { return };
        match (first.kind, first.records) {
            (AuditFaultKind::Inserted, None) if !self.mixed => {
                note("hint: pass --mixed if the log shares its stream with other output")
            }
            (AuditFaultKind::Removed, Some((1, _))) => {
                note("hint: pass --partial if the log's earlier files are kept elsewhere")
            }
            (AuditFaultKind::Erased, _) => {
                note("hint: name the later files too, or pass --allow-erased if they are kept elsewhere")
            }
            (AuditFaultKind::Untrusted, _) => {
                note("hint: check --id, and pass each root that the trust domain has had with --bundle")
            }
            _ => {}
        }
    }
}

fn relies_on_kept_roots(report: &AuditReport) -> bool {
    report.earlier_roots.iter().any(|earlier| earlier.source == RootSource::Kept)
}

fn show(report: &AuditReport, out: &mut Output) -> Result<(), Failure> {
    for fault in &report.faults {
        out.line(escape::inline(&format!("{}: {}", fault.place, fault.message)))?;
    }
    let unlisted = report.fault_count - report.faults.len() as u64;
    if unlisted > 0 {
        out.line(format_args!("and {unlisted} more"))?;
    }
    for place in &report.torn {
        out.line(escape::inline(&format!("{place}: a line was cut short, as by a crash")))?;
    }
    out.field("records", report.records)?;
    out.field("checkpoints", report.checkpoints)?;
    out.field("uncovered", report.uncovered)?;
    if report.erased > 0 {
        out.field("erased", report.erased)?;
    }
    if report.earlier > 0 {
        out.field("earlier", format_args!("{}, not read", report.earlier))?;
    }
    if report.chains > 1 {
        out.field("chains", report.chains)?;
    }
    out.field("anchor", report.anchor.as_deref().unwrap_or_default())
}

fn hash(text: &str) -> Result<String, &'static str> {
    let is_hash = text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hash.then(|| text.to_owned()).ok_or("must be 64 hexadecimal digits")
}

fn unreadable(path: &Path, error: &io::Error) -> Failure {
    Failure::new(Kind::Usage, format!("cannot read the audit log {}", path.display())).because(error)
}
