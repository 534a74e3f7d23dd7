//! Reads a log back and finds what was done to it.

mod chain;
mod erasures;
mod report;
mod roots;

use std::{
    collections::HashMap,
    fmt,
    io::{self, BufRead},
};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

pub use self::report::{AuditFault, AuditFaultKind, AuditPlace, AuditReport, EarlierRoot, RootSource};
use self::{AuditFaultKind::*, chain::Chain, erasures::Erasures, roots::EarlierRoots};
use super::{
    CheckpointChecker,
    checkpoint::{self, Claims},
    erase,
    link::{self, Link, LogId},
    payload::{self, VERSION},
    rotated,
};

/// Checks the hashes and checkpoints of a log. [`read`](Self::read) its files in order, then
/// [`finish`](Self::finish).
#[must_use]
pub struct AuditVerifier<'a> {
    checker: &'a dyn CheckpointChecker,
    is_partial: bool,
    is_mixed: bool,
    allows_erased: bool,
    /// The hash that is still being looked for.
    anchor: Option<String>,
    chains: Vec<Chain>,
    chain_of: HashMap<LogId, usize>,
    latest_chain: Option<usize>,
    earlier_roots: EarlierRoots,
    erasures: Erasures,
    /// The last line, if it was no record. The next shows whether it stands where one should be.
    stray: Option<(Stray, AuditPlace)>,
    place: AuditPlace,
    report: AuditReport,
}

#[derive(Clone, Copy)]
enum Stray {
    /// The start of a record.
    Torn,
    /// Much like a record, but it fits no hash.
    Damaged,
    Foreign,
    /// A record whose format has this number.
    OtherVersion(u64),
}

#[derive(Deserialize)]
struct Event<T> {
    details: T,
}

impl<'a> AuditVerifier<'a> {
    /// A verifier that asks `checker` about each checkpoint.
    pub fn new(checker: &'a dyn CheckpointChecker) -> Self {
        Self {
            checker,
            is_partial: false,
            is_mixed: false,
            allows_erased: false,
            anchor: None,
            chains: Vec::new(),
            chain_of: HashMap::new(),
            latest_chain: None,
            earlier_roots: EarlierRoots::default(),
            erasures: Erasures::default(),
            stray: None,
            place: AuditPlace::default(),
            report: AuditReport::default(),
        }
    }

    /// Lets a chain begin after its first record, as when earlier files are kept elsewhere.
    pub fn partial(self, is_partial: bool) -> Self {
        Self { is_partial, ..self }
    }

    /// Passes over lines that are no audit records, as in a capture of standard output.
    pub fn mixed(self, is_mixed: bool) -> Self {
        Self { is_mixed, ..self }
    }

    /// Lets a payload be erased though no record that is read says so, as when later files are kept elsewhere.
    pub fn allow_erased(self, allows_erased: bool) -> Self {
        Self { allows_erased, ..self }
    }

    /// Demands a record with this hash, such as the [anchor](AuditReport::anchor) of an earlier report.
    pub fn anchor(self, hash: &str) -> Self {
        Self { anchor: Some(hash.to_ascii_lowercase()), ..self }
    }

    /// Reads the next file. Faults call it `name`.
    pub fn read(&mut self, name: &str, mut file: impl BufRead) -> io::Result<()> {
        self.place = AuditPlace { file: name.to_owned(), line: 0 };
        let mut line = Vec::new();
        loop {
            let (length, fits) = link::read_line(&mut file, &mut line)?;
            if length == 0 {
                return Ok(());
            }
            self.place.line += 1;
            match fits {
                true => self.take(link::bare(&line)),
                false => self.hold(Stray::Foreign),
            }
        }
    }

    /// Says what was found.
    pub fn finish(mut self) -> AuditReport {
        if let (Some((Stray::Damaged, place)), Some(latest)) = (&self.stray, self.latest_chain) {
            self.chains[latest].take_damaged(place, &mut self.report);
            self.stray = None;
        }
        self.report_stray();
        let Self { chains, mut report, is_partial, .. } = self;
        report.chains = chains.len() as u64;
        self.erasures.finish(&chains, self.allows_erased, &mut report);
        let covered = chains.into_iter().map(|chain| chain.finish(is_partial, &mut report));
        let covered = covered.fold(0, u64::saturating_add);
        report.uncovered = report.records.saturating_sub(covered);
        self.earlier_roots.finish(self.checker, &mut report);
        if let Some(anchor) = self.anchor {
            let what = format!("no record has the hash {anchor}: the log was cut short or rewritten");
            report.fault(Removed, &self.place, None, what);
        }
        report
    }

    fn take(&mut self, line: &[u8]) {
        if line.is_empty() {
            return;
        }
        match Link::of(line) {
            Some(link) if link.is_intact && link::event_type(line).is_some() => self.take_record(line, &link),
            Some(link) if !link.is_intact => {
                let known = self.chain_of.get(&link.head.log).copied();
                let Some(chain) = known.filter(|chain| self.chains[*chain].seq + 1 == link.head.seq) else {
                    return self.hold(Stray::Damaged);
                };
                self.report_stray();
                self.chains[chain].take_damaged(&self.place, &mut self.report);
            }
            _ => self.hold(Stray::of(line)),
        }
    }

    fn take_record(&mut self, line: &[u8], link: &Link) {
        let chain = self.chain(link.head.log);
        let skips_one = link.head.seq.checked_sub(2) == Some(self.chains[chain].seq);
        let is_mixed = self.is_mixed;
        let is_suspect = |stray: Stray| !(is_mixed && matches!(stray, Stray::Foreign));
        match self.stray.take_if(|(stray, _)| skips_one && is_suspect(*stray)) {
            Some((_, place)) => self.chains[chain].take_damaged(&place, &mut self.report),
            None => self.report_stray(),
        }
        self.anchor.take_if(|anchor| anchor == link.head.hash.as_str());
        if !self.chains[chain].take(link, &self.place, &mut self.report) {
            return;
        }
        let (record, event_type) = ((chain, link.head.seq), link::event_type(line).unwrap_or_default());
        if let Some(payload) = &link.payload {
            self.erasures.take_payload(record, payload.state, &self.place, &mut self.report);
        }
        if event_type == checkpoint::EVENT_TYPE.as_bytes() {
            self.take_checkpoint(chain, line, link);
        } else if event_type == rotated::EVENT_TYPE.as_bytes()
            && let Ok(rotated::Details { removed, .. }) = details(line)
        {
            let hashes = removed.into_iter().filter_map(|file| file.last_hash);
            self.chains[chain].retired.extend(hashes.map(|hash| (hash, link.head.seq)));
        } else if event_type == erase::EVENT_TYPE.as_bytes()
            && let Ok(erase::Details { log, records }) = details(line)
            && let Some(erased_chain) = self.chain_of.get(&log)
        {
            self.erasures.take_erasure(record, *erased_chain, records);
        }
    }

    fn take_checkpoint(&mut self, chain: usize, line: &[u8], link: &Link) {
        match self.claims(line) {
            Ok((claims, earlier_root)) => {
                if !self.chains[chain].take_checkpoint(link, &claims, &self.place, &mut self.report) {
                    return;
                }
                if let Some(root) = earlier_root {
                    return self.earlier_roots.wait(root, claims, link.head.seq, &self.place);
                }
                self.report.checkpoints += 1;
                self.report.anchor = Some(link.head.hash.to_string());
                self.earlier_roots.vouch_for(claims.trusted_roots, RootSource::Signer, &mut self.report);
            }
            Err(why) => {
                let (seq, what) = (link.head.seq, format!("the checkpoint is not to be believed: {why}"));
                self.report.fault(Untrusted, &self.place, Some((seq, seq)), what);
            }
        }
    }

    /// With the name of the checkpoint's root, if that is not trusted.
    fn claims(&self, line: &[u8]) -> Result<(Claims, Option<String>), String> {
        let checkpoint::Details { signed_at, jws } = details(line).map_err(|error| error.to_string())?;
        let (claims, earlier_root) = match self.checker.open(&jws, signed_at.into()) {
            Ok(claims) => (claims, None),
            Err(why) => {
                let opened = self.checker.open_under_earlier_root(&jws, signed_at.into());
                let (claims, root) = opened.filter(|_| self.earlier_roots.has_room()).ok_or(why)?;
                (claims, Some(root))
            }
        };
        let claims = Claims::deserialize(claims).map_err(|error| error.to_string())?;
        if claims.time == signed_at {
            Ok((claims, earlier_root))
        } else {
            Err("it was signed for another time".to_owned())
        }
    }

    fn chain(&mut self, log: LogId) -> usize {
        let chain = *self.chain_of.entry(log).or_insert_with(|| {
            self.chains.push(Chain::new());
            self.chains.len() - 1
        });
        *self.latest_chain.insert(chain)
    }

    fn hold(&mut self, stray: Stray) {
        self.report_stray();
        self.stray = Some((stray, self.place.clone()));
    }

    fn report_stray(&mut self) {
        let Some((stray, place)) = self.stray.take() else { return };
        match stray {
            Stray::Torn => self.report.torn_line(place),
            Stray::Foreign if self.is_mixed => self.report.other_lines += 1,
            Stray::OtherVersion(version) => {
                let what =
                    format!("the record's format is version {version}, and {VERSION} is the latest known");
                self.report.fault(UnknownVersion, &place, None, what);
            }
            Stray::Foreign => self.report.fault(Inserted, &place, None, "the line is no audit record"),
            _ => self.report.fault(Inserted, &place, None, "the record is no part of the chain"),
        }
    }
}

impl Stray {
    fn of(line: &[u8]) -> Self {
        let line = payload::without_final_zeros(line);
        match serde_json::from_slice::<Value>(line) {
            Ok(record) if record.get("event_type").is_some() => match record["version"].as_u64() {
                Some(version) if version > VERSION.into() => Self::OtherVersion(version),
                _ => Self::Damaged,
            },
            _ if link::is_torn(line) => Self::Torn,
            _ if line.starts_with(br#"{"version":"#) => Self::Damaged,
            _ => Self::Foreign,
        }
    }
}

impl fmt::Debug for AuditVerifier<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AuditVerifier").field("place", &self.place).finish_non_exhaustive()
    }
}

fn details<T: DeserializeOwned>(line: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice::<Event<T>>(line).map(|event| event.details)
}
