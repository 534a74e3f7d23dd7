use std::{
    borrow::Cow,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    process, thread,
    time::{Duration, Instant},
};

use aws_lc_rs::digest::{Context, SHA256};

use super::{
    RegoBuilder,
    builtins::{json, object},
    unique_keys::UniqueKeys,
};
use crate::PolicyError;

pub(super) const MAX_FILE_MIB: u64 = 64;
const REVISION_BYTES: usize = 8;
/// How long a writer may keep a file open before that is a problem.
pub(super) const WRITER_PATIENCE: Duration = Duration::from_secs(10);
const WRITER_PAUSE: Duration = Duration::from_millis(100);

/// The texts that make up a policy at one moment.
#[derive(PartialEq)]
pub(super) struct Sources {
    pub(super) policies: Vec<Source>,
    pub(super) data: Vec<Source>,
    /// What a bundle calls itself.
    pub(super) stated_revision: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Source {
    pub(super) name: String,
    pub(super) text: String,
    /// Where under `data` a bundle's data file goes.
    pub(super) place: Vec<String>,
    /// What a bundle says of a policy's syntax.
    pub(super) is_v0: Option<bool>,
}

impl RegoBuilder {
    pub(super) fn files(&self) -> impl Iterator<Item = &Path> {
        self.policy_files.iter().chain(&self.data_files).map(PathBuf::as_path)
    }
}

impl Sources {
    /// Waits for the writers that can be found, since a start has no earlier policy to go on with.
    pub(super) fn read_whole(settings: &RegoBuilder) -> Result<Self, PolicyError> {
        let began = Instant::now();
        loop {
            let (found, is_late) = (Self::read(settings), began.elapsed() >= WRITER_PATIENCE);
            let mut writers = weave_watch::writers(settings.files()).into_iter();
            // A program may hold on to a file that it has written itself, such as a temporary one.
            match writers.find(|(_, writer)| !is_late || *writer != process::id()) {
                Some((path, writer)) if is_late => {
                    let cause = io::Error::other(format!("process {writer} is still writing it"));
                    return Err(PolicyError::Unreadable { path: path.to_owned(), cause });
                }
                None if is_late || found.as_ref().ok() == Self::read(settings).ok().as_ref() => return found,
                _ => thread::sleep(WRITER_PAUSE),
            }
        }
    }

    pub(super) fn read(settings: &RegoBuilder) -> Result<Self, PolicyError> {
        let read_all =
            |paths: &[PathBuf]| paths.iter().map(|path| Source::read(path)).collect::<Result<Vec<_>, _>>();
        let mut policies = read_all(&settings.policy_files)?;
        policies.extend_from_slice(&settings.inline);
        Ok(Self { policies, data: read_all(&settings.data_files)?, stated_revision: None })
    }

    /// Depends on the contents alone, so replicas with the same policy agree on it.
    pub(super) fn revision(&self) -> String {
        if let Some(stated) = &self.stated_revision {
            return stated.clone();
        }
        let mut digest = Context::new(&SHA256);
        for source in self.policies.iter().chain(&self.data) {
            let text = source.clean_text();
            digest.update(source.place.join("/").as_bytes());
            digest.update(&(text.len() as u64).to_be_bytes());
            digest.update(text.as_bytes());
        }
        hex::encode(&digest.finish().as_ref()[..REVISION_BYTES])
    }
}

impl Source {
    pub(super) fn clean_text(&self) -> Cow<'_, str> {
        let text = self.text.trim_start_matches('\u{feff}');
        if !text.contains('\r') {
            return text.into();
        }
        // If lines end in a bare CR, a comment would hide every rule after it.
        text.replace(if text.contains('\n') { "\r\n" } else { "\r" }, "\n").into()
    }

    pub(super) fn parse_data(&self) -> Result<regorus::Value, String> {
        let text = self.clean_text();
        let data = if self.is_json() {
            serde_json::from_str::<UniqueKeys>(&text).map_err(|error| error.to_string())?;
            json::unmarshal(&text)
        } else {
            // OPA reads `0123` as an octal number.
            let options = serde_saphyr::options! { legacy_octal_numbers: true };
            let data = serde_saphyr::from_str_with_options(&text, options)
                .map_err(|error| error.render_with_formatter(&serde_saphyr::UserMessageFormatter))?;
            json::of_yaml(&data)
        };
        match data.map_err(|_| "a number is too long")? {
            regorus::Value::Null => Err("the file is empty; for no data, write `{}`".to_owned()),
            data => Ok(self.place.iter().rfold(data, |inner, key| object([(key.as_str().into(), inner)]))),
        }
    }

    fn is_json(&self) -> bool {
        Path::new(&self.name).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
    }

    fn read(path: &Path) -> Result<Self, PolicyError> {
        let text =
            bounded_text(path).map_err(|cause| PolicyError::Unreadable { path: path.to_owned(), cause })?;
        Ok(Self { name: path.display().to_string(), text, ..Self::default() })
    }
}

fn bounded_text(path: &Path) -> io::Result<String> {
    String::from_utf8(bounded_bytes(path)?)
        .map_err(|_| io::Error::other("stream did not contain valid UTF-8"))
}

pub(super) fn bounded_bytes(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for ever.
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let limit = MAX_FILE_MIB << 20;
    let mut file = File::open(path)?.take(limit + 1);
    let mut bytes = Vec::with_capacity(metadata.len().min(limit) as usize);
    file.read_to_end(&mut bytes)?;
    if file.limit() == 0 {
        return Err(io::Error::other(format!("the file is over {MAX_FILE_MIB} MiB")));
    }
    Ok(bytes)
}
