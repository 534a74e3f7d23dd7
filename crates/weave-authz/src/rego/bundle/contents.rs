//! What the files of a bundle mean.

use std::collections::BTreeMap;

use serde::Deserialize;
use wildmatch::WildMatch;

use super::archive::{Files, clean};
use crate::rego::sources::{Source, Sources};

const MANIFEST: &str = ".manifest";
const DATA_FILES: [&str; 3] = ["data.json", "data.yaml", "data.yml"];
const MAX_REVISION_BYTES: usize = 256;
const MAX_DEPTH: usize = 64;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    revision: String,
    rego_version: Option<u8>,
    /// By a pattern for the paths.
    file_rego_versions: BTreeMap<String, u8>,
}

/// Whether a signature covers the file's value, and not its bytes.
pub(super) fn is_structured(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default();
    name == MANIFEST || DATA_FILES.contains(&name)
}

pub(super) fn text_of(path: &str, bytes: Vec<u8>) -> Result<Source, String> {
    let text = String::from_utf8(bytes).map_err(|_| format!("{path} is not UTF-8"))?;
    Ok(Source { name: path.to_owned(), text, ..Source::default() })
}

pub(super) fn sources(mut files: Files) -> Result<Sources, String> {
    let manifest = files.remove(MANIFEST).map(|json| serde_json::from_slice::<Manifest>(&json)).transpose();
    let manifest = manifest.map_err(|error| format!("{MANIFEST}: {error}"))?.unwrap_or_default();
    if manifest.revision.len() > MAX_REVISION_BYTES || manifest.revision.contains(char::is_control) {
        return Err(format!("its revision must be one line of at most {MAX_REVISION_BYTES} bytes"));
    }
    let (mut policies, mut data) = (Vec::new(), Vec::new());
    for (path, bytes) in files {
        let mut place = Vec::from_iter(path.split('/').map(str::to_owned));
        match &*place.pop().unwrap_or_default() {
            "patch.json" => return Err("it is a delta bundle; serve whole ones".to_owned()),
            // `opa build` takes the rules that it compiles out of the Rego files.
            name if name.ends_with(".wasm") => {
                return Err("it holds Wasm; build it with `--target rego`".to_owned());
            }
            _ if place.len() > MAX_DEPTH => return Err(format!("a file is over {MAX_DEPTH} folders deep")),
            name if DATA_FILES.contains(&name) => data.push(Source { place, ..text_of(&path, bytes)? }),
            // macOS puts such a file of attributes beside each one that it packs.
            name if name.ends_with(".rego") && !name.starts_with("._") => {
                policies.push(Source { is_v0: manifest.is_v0(&path), ..text_of(&path, bytes)? });
            }
            _ => {}
        }
    }
    Ok(Sources { policies, data, stated_revision: Some(manifest.revision).filter(|it| !it.is_empty()) })
}

impl Manifest {
    fn is_v0(&self, path: &str) -> Option<bool> {
        let mut versions = self.file_rego_versions.iter();
        let own = versions.find(|(pattern, _)| WildMatch::new(&clean(pattern)).matches(path));
        own.map(|(_, version)| *version).or(self.rego_version).map(|version| version == 0)
    }
}
