//! The file that keeps the signer's roots after they have left its bundle.

use std::{
    io::{self, Read, Write},
    path::Path,
};

use super::{file::open_private, sync::Syncer};

/// Appends those of `roots`, which are PEM blocks, that the file lacks.
pub(super) fn keep(path: &Path, roots: &[String], syncer: &Syncer) -> io::Result<()> {
    let (mut file, directories) = open_private(path)?;
    let mut kept = String::new();
    let length = file.read_to_string(&mut kept)?;
    let missing: String = roots.iter().map(String::as_str).filter(|root| !kept.contains(root)).collect();
    if !missing.is_empty() {
        file.write_all(missing.as_bytes()).inspect_err(|_| {
            // Half a block would make the whole file unreadable.
            file.set_len(length as u64).ok();
        })?;
        syncer.add(file, directories);
    }
    Ok(())
}
