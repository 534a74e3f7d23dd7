use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use aws_lc_rs::digest::{Context, SHA256};

use super::RegoBuilder;
use crate::PolicyError;

const MAX_FILE_MIB: u64 = 64;
const REVISION_BYTES: usize = 8;

/// The texts that make up a policy at one moment.
#[derive(PartialEq)]
pub(super) struct Sources {
    pub(super) policies: Vec<Source>,
    pub(super) data: Vec<Source>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Source {
    pub(super) name: String,
    pub(super) text: String,
}

impl Sources {
    pub(super) fn read(settings: &RegoBuilder) -> Result<Self, PolicyError> {
        let read_all =
            |paths: &[PathBuf]| paths.iter().map(|path| Source::read(path)).collect::<Result<Vec<_>, _>>();
        let mut policies = read_all(&settings.policy_files)?;
        policies.extend_from_slice(&settings.inline);
        Ok(Self { policies, data: read_all(&settings.data_files)? })
    }

    /// Depends on the contents alone, so replicas with the same policy agree on it.
    pub(super) fn revision(&self) -> String {
        let mut digest = Context::new(&SHA256);
        for text in self.policies.iter().chain(&self.data).map(Source::clean_text) {
            digest.update(&(text.len() as u64).to_be_bytes());
            digest.update(text.as_bytes());
        }
        hex::encode(&digest.finish().as_ref()[..REVISION_BYTES])
    }
}

impl Source {
    pub(super) fn clean_text(&self) -> String {
        self.text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
    }

    pub(super) fn parse_data(&self) -> Result<serde_json::Value, String> {
        if Path::new(&self.name).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            serde_json::from_str(&self.clean_text()).map_err(|error| error.to_string())
        } else {
            serde_saphyr::from_str(&self.clean_text())
                .map_err(|error| error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
        }
    }

    fn read(path: &Path) -> Result<Self, PolicyError> {
        let text =
            bounded_text(path).map_err(|cause| PolicyError::Unreadable { path: path.to_owned(), cause })?;
        Ok(Self { name: path.display().to_string(), text })
    }
}

fn bounded_text(path: &Path) -> io::Result<String> {
    // Opening a pipe would wait for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let limit = MAX_FILE_MIB << 20;
    let mut file = File::open(path)?.take(limit + 1);
    let mut text = String::new();
    file.read_to_string(&mut text)?;
    if file.limit() == 0 {
        return Err(io::Error::other(format!("the file is over {MAX_FILE_MIB} MiB")));
    }
    Ok(text)
}
