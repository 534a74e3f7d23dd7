//! Reads audit logs of any length, a line at a time.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use serde_json::Value;
use weave::{
    Config,
    authz::{RecordedDecision, audit_files},
};

use crate::failure::{Failure, Kind};

const MAX_LINE_MIB: u64 = 4;

pub(super) struct Log {
    pub(super) name: String,
    reader: Box<dyn BufRead>,
    /// The number of the line that was last read.
    pub(super) line: u64,
}

pub(super) enum Entry {
    Decision(Box<RecordedDecision>, Value),
    /// Any other JSON object, such as a shadow's answer or a line of the agent's own log.
    Other(Value),
    /// A line that may have been a decision.
    Unreadable(String),
}

/// The files named, else the config's with those that rotation set aside.
pub(super) fn paths(named: &[PathBuf], config: Option<&Config>) -> Result<Vec<PathBuf>, Failure> {
    match &named_logs(named, config)?[..] {
        [path] if named.is_empty() => {
            audit_files(path).map_err(|error| unreadable(&path.display().to_string(), &error))
        }
        paths => Ok(paths.to_vec()),
    }
}

/// The files named, else the config's.
pub(crate) fn named_logs(named: &[PathBuf], config: Option<&Config>) -> Result<Vec<PathBuf>, Failure> {
    if !named.is_empty() {
        return Ok(named.to_vec());
    }
    config.and_then(Config::audit_file).map(|path| vec![path]).ok_or_else(|| {
        Failure::new(Kind::Usage, "this command needs an audit log")
            .hint("name its file, or - for standard input, or pass a --config that audits to a file")
    })
}

impl Log {
    pub(super) fn open(path: &Path) -> Result<Self, Failure> {
        let name = path.display().to_string();
        let reader: Box<dyn BufRead> = match &*name {
            "-" => Box::new(io::stdin().lock()),
            _ => Box::new(BufReader::new(File::open(path).map_err(|error| unreadable(&name, &error))?)),
        };
        Ok(Self { name, reader, line: 0 })
    }

    /// The next line that is not blank and contains `text`.
    pub(super) fn next_with(&mut self, text: &str) -> Result<Option<Entry>, Failure> {
        self.read(text).map_err(|error| unreadable(&self.name, &error))
    }

    fn read(&mut self, text: &str) -> io::Result<Option<Entry>> {
        let mut bytes = Vec::new();
        loop {
            bytes.clear();
            let mut bounded = self.reader.by_ref().take(MAX_LINE_MIB << 20);
            if bounded.read_until(b'\n', &mut bytes)? == 0 {
                return Ok(None);
            }
            self.line += 1;
            if bounded.limit() == 0 && !bytes.ends_with(b"\n") {
                self.reader.skip_until(b'\n')?;
                return Ok(Some(Entry::Unreadable(format!("the line is over {MAX_LINE_MIB} MiB"))));
            }
            let Ok(line) = str::from_utf8(&bytes) else {
                return Ok(Some(Entry::Unreadable("the line is not UTF-8".to_owned())));
            };
            let line = line.trim_start_matches('\u{feff}').trim();
            if !line.is_empty() && line.contains(text) {
                return Ok(Some(Entry::of(line)));
            }
        }
    }
}

impl Entry {
    fn of(line: &str) -> Self {
        match serde_json::from_str::<Value>(line) {
            Ok(record) if record["event_type"] == "AUTH_CHECK" => match line.parse() {
                Ok(decision) => Self::Decision(Box::new(decision), record),
                Err(error) => Self::Unreadable(format!("the line is not a whole record: {error}")),
            },
            Ok(record) if record.is_object() => Self::Other(record),
            _ => Self::Unreadable("the line is not a JSON object".to_owned()),
        }
    }
}

fn unreadable(name: &str, error: &io::Error) -> Failure {
    Failure::new(Kind::Usage, format!("cannot read the audit log {name}")).because(error)
}
