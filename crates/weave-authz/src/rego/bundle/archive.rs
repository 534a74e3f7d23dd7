//! Unpacks a bundle, in memory.

use std::{
    collections::BTreeMap,
    io::{self, Read},
};

use flate2::read::MultiGzDecoder;
use tar::{Archive, EntryType};

use crate::rego::sources::MAX_FILE_MIB;

const GZIP: [u8; 2] = [0x1f, 0x8b];

/// By their paths, which have no `/` or `./` at the start.
pub(super) type Files = BTreeMap<String, Vec<u8>>;

pub(super) fn unpack(bundle: &[u8]) -> Result<Files, String> {
    if !bundle.starts_with(&GZIP) {
        return Err("it is not a .tar.gz file, as `opa build` makes".to_owned());
    }
    let mut tar = MultiGzDecoder::new(bundle).take((MAX_FILE_MIB << 20) + 1);
    // Only the end of the stream shows that it is whole.
    let files = entries(&mut tar).and_then(|files| io::copy(&mut tar, &mut io::sink()).map(|_| files));
    if tar.limit() == 0 {
        return Err(format!("it unpacks to over {MAX_FILE_MIB} MiB"));
    }
    files.map_err(|error| {
        format!("it cannot be unpacked: {}", error.to_string().replace(char::is_control, " "))
    })
}

/// One spelling for the names in the archive and those in the signature.
pub(super) fn clean(path: &str) -> String {
    Vec::from_iter(path.split('/').filter(|segment| !matches!(*segment, "" | "."))).join("/")
}

fn entries(tar: impl Read) -> io::Result<Files> {
    let mut files = Files::new();
    for entry in Archive::new(tar).entries()? {
        let mut entry = entry?;
        let path = clean(&String::from_utf8_lossy(&entry.path_bytes()));
        let refuse = |problem| Err(io::Error::other(format!("{path:?} {problem}")));
        match entry.header().entry_type() {
            EntryType::Directory | EntryType::XGlobalHeader => continue,
            // A link that was skipped might be the file with the `deny` rules.
            kind if !kind.is_file() => return refuse("is not a regular file"),
            _ if path.contains(char::is_control) || path.split('/').any(|it| it == "..") => {
                return refuse("is not a plain path");
            }
            _ if files.contains_key(&path) => return refuse("is there twice"),
            _ => {}
        }
        let mut bytes = Vec::new();
        if entry.read_to_end(&mut bytes)? as u64 != entry.size() {
            return refuse("is cut short");
        }
        files.insert(path, bytes);
    }
    Ok(files)
}
