//! Runs every target on its seeds and on its past finds.
#![cfg(test)]

use std::{fs, path::Path};

#[test]
fn no_kept_input_breaks_its_target() {
    for (name, target) in weave_fuzz::TARGETS {
        let files = Vec::from_iter(
            fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("inputs").join(name)).unwrap(),
        );
        assert!(!files.is_empty(), "{name} has no seed");
        for path in files.into_iter().map(|file| file.unwrap().path()) {
            println!("{}", path.display());
            target(&fs::read(path).unwrap());
        }
    }
}
