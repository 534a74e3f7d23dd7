//! Takes each new bundle that is sound, and keeps the last good one.

use std::{
    io,
    path::PathBuf,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
};

use aws_lc_rs::digest::{SHA256, digest};
use weave_watch::replace_file;

use super::{
    Bundle,
    archive::{self, Files},
    contents,
    location::Download,
    signature::{self, Signature},
    version::BundleVersion,
};
use crate::{
    PolicyError,
    rego::{
        RegoBuilder, Shared,
        builtins::jwt::Material,
        program::Program,
        sources::{Sources, bounded_bytes},
    },
};

pub(in crate::rego) struct BundlePoller {
    bundle: Bundle,
    /// Of the last good bundle, if it was signed.
    version: Option<BundleVersion>,
    last: Option<LastSeen>,
}

/// So that a bundle is judged once, however often it is served.
struct LastSeen {
    tag: Option<String>,
    digest: String,
    keys: Option<Vec<Material>>,
    problem: Option<String>,
}

/// Starts with the newest bundle, or else with the one that was kept.
pub(in crate::rego) fn load(bundle: Bundle, settings: RegoBuilder) -> Result<Shared, PolicyError> {
    let mut poller = BundlePoller { bundle, version: None, last: None };
    let kept = poller.restore().map_err(PolicyError::Bundle)?;
    let (program, problem) = poller.poll(&settings);
    let program = match (program, kept) {
        (Some(program), _) => program,
        (None, Some(kept)) => compile(&settings, kept, poller.version.clone())?,
        (None, None) => return Err(PolicyError::Bundle(problem.unwrap_or_default())),
    };
    let shared = Shared::new(settings, program);
    problem.into_iter().for_each(|problem| shared.report(problem));
    *shared.poller.lock() = Some(poller);
    Ok(shared)
}

/// Looks for new bundles until the handle is dropped.
pub(in crate::rego) fn follow(shared: &Arc<Shared>) -> Option<io::Result<mpsc::Sender<()>>> {
    let (mut poller, shared) = (shared.poller.lock().take()?, Arc::clone(shared));
    let (handle, dropped) = mpsc::channel();
    let thread = thread::Builder::new().name("weave-policy-bundle".to_owned()).spawn(move || {
        while dropped.recv_timeout(poller.bundle.interval) == Err(RecvTimeoutError::Timeout) {
            let (program, problem) = poller.poll(&shared.settings);
            match problem {
                Some(problem) => shared.report(problem),
                None => *shared.problem.lock() = None,
            }
            program.into_iter().for_each(|program| shared.adopt(program));
        }
    });
    Some(thread.map(|_| handle))
}

impl BundlePoller {
    /// A new policy, if there is one, and what is wrong, if anything.
    fn poll(&mut self, settings: &RegoBuilder) -> (Option<Program>, Option<String>) {
        let (program, problem) = match self.read(settings) {
            Ok(program) => (program, self.last.as_ref().and_then(|last| last.problem.clone())),
            Err(problem) => (None, Some(problem)),
        };
        (program, problem.map(|problem| format!("{}: {problem}", self.bundle.location)))
    }

    fn read(&mut self, settings: &RegoBuilder) -> Result<Option<Program>, String> {
        let keys = self.keys()?;
        // A bundle that was refused may pass under a new key.
        self.last.take_if(|last| last.problem.is_some() && last.keys != keys);
        let known = self.last.as_ref().and_then(|last| last.tag.as_deref());
        let Some(Download { bytes, tag }) = self.bundle.location.read(known)? else { return Ok(None) };
        let digest = short_digest(&bytes);
        if let Some(last) = self.last.as_mut().filter(|last| last.digest == digest) {
            last.tag = tag;
            return Ok(None);
        }
        let (program, problem) = match self.accept(&bytes, keys.as_deref(), settings) {
            Ok(program) => {
                (Some(program), self.keep(&bytes).err().map(|it| format!("it cannot be kept: {it}")))
            }
            Err(problem) => (None, Some(problem)),
        };
        self.last = Some(LastSeen { tag, digest, keys, problem });
        Ok(program)
    }

    fn accept(
        &mut self,
        bytes: &[u8],
        keys: Option<&[Material]>,
        settings: &RegoBuilder,
    ) -> Result<Program, String> {
        let files = archive::unpack(bytes)?;
        self.verify(&files, keys)?;
        let (sources, version) = self.open(files)?;
        if let Some((new, last)) = version.as_ref().zip(self.version.as_ref()) {
            new.check_follows(last)?;
        }
        let program = compile(settings, sources, version.clone()).map_err(|error| error.to_string())?;
        self.version = version;
        Ok(program)
    }

    fn verify(&self, files: &Files, keys: Option<&[Material]>) -> Result<(), String> {
        match keys {
            Some(keys) => Signature::of(files)?.verify(files, keys, &self.bundle.scope),
            // As in OPA. Whoever signs bundles would take it that they are verified.
            None if files.contains_key(signature::SIGNATURES) => {
                Err("it is signed, but there is no key to verify it by".to_owned())
            }
            None => Ok(()),
        }
    }

    fn keys(&self) -> Result<Option<Vec<Material>>, String> {
        self.bundle.key.as_ref().map(signature::Key::read).transpose()
    }

    /// After a change of key the kept bundle is not used, but older ones are still refused.
    fn restore(&mut self) -> Result<Option<Sources>, String> {
        let (keys, Some(path)) = (self.keys()?, kept_file(&self.bundle)) else { return Ok(None) };
        let unusable = |problem: String| {
            format!("the last good one, {}, is damaged: {problem}; delete it", path.display())
        };
        let files = match bounded_bytes(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read
                .map_err(|error| error.to_string())
                .and_then(|bytes| archive::unpack(&bytes))
                .map_err(unusable)?,
        };
        let verified = self.verify(&files, keys.as_deref());
        let (sources, version) = self.open(files).map_err(unusable)?;
        self.version = version;
        let verified =
            verified.inspect_err(|problem| tracing::warn!(?path, problem, "the kept bundle is not used"));
        Ok(verified.ok().map(|()| sources))
    }

    fn keep(&self, bytes: &[u8]) -> io::Result<()> {
        let path = kept_file(&self.bundle).filter(|_| !self.bundle.is_read_only);
        path.map_or(Ok(()), |path| replace_file(&path, bytes))
    }

    /// Only a signed bundle has a version.
    fn open(&self, files: Files) -> Result<(Sources, Option<BundleVersion>), String> {
        let (signature, mut sources) = (Signature::of(&files).ok(), contents::sources(files)?);
        let revision = sources.stated_revision.take();
        let version = signature.map(|signature| {
            let revision = revision.as_deref().unwrap_or_default();
            BundleVersion::new(&self.bundle.scope, revision, signature.signed_at(), sources.revision())
        });
        Ok((Sources { stated_revision: revision, ..sources }, version.transpose()?))
    }
}

/// A signed bundle is known by its scope wherever it comes from, and any other only by its location.
pub(in crate::rego) fn kept_file(bundle: &Bundle) -> Option<PathBuf> {
    let name = match bundle.key {
        Some(_) => format!("signed-{}", short_digest(bundle.scope.as_bytes())),
        None => short_digest(bundle.location.to_string().as_bytes()),
    };
    Some(bundle.folder.as_ref()?.join(format!("{name}.tar.gz")))
}

/// The policies or data that `settings` name stand in for the bundle's.
fn compile(
    settings: &RegoBuilder,
    mut sources: Sources,
    version: Option<BundleVersion>,
) -> Result<Program, PolicyError> {
    let Sources { policies, data, .. } = Sources::read(settings)?;
    for (own, bundled) in [(policies, &mut sources.policies), (data, &mut sources.data)] {
        if !own.is_empty() {
            (*bundled, sources.stated_revision) = (own, None);
        }
    }
    let mut program = Program::compile(settings, &sources)?;
    program.bundle_version = version;
    Ok(program)
}

fn short_digest(bytes: &[u8]) -> String {
    hex::encode(&digest(&SHA256, bytes).as_ref()[..16])
}
