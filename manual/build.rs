//! Writes each Rust block of the manual to a file of its own, for the tests to include.

#[allow(dead_code, unreachable_pub, reason = "the tests use the rest")]
#[path = "src/lib.rs"]
mod manual;

use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    let folder = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    println!("cargo::rerun-if-changed=../docs");
    // `cargo package --workspace` builds this crate away from the manual.
    if !manual::root().join("docs").exists() {
        return Ok(());
    }
    for page in manual::pages()? {
        println!("cargo::rerun-if-changed={}", page.path.display());
        for (name, code) in page.rust() {
            fs::write(folder.join(name).with_extension("rs"), format!("{{\n{code}}}\n"))?;
        }
    }
    let released = manual::first_release()?;
    println!("cargo::rerun-if-changed={}", released.path.display());
    for block in released.blocks.iter().filter(|block| block.language == "rust") {
        fs::write(folder.join(format!("0.1.0-{}.rs", block.label)), format!("{{\n{}}}\n", block.text))?;
    }
    Ok(())
}
