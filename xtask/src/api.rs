//! Holds each library to the listing of its public API in `api/`.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    path::Path,
};

use anyhow::{Result, bail, ensure};

use crate::{install, process};

/// The crates beside our own whose types a signature may name. Each one ties our compatibility to its major version.
const STABLE: &[&str] = &[
    "alloc",
    "bytes",
    "core",
    "futures_core",
    "http",
    "http_body",
    "hyper",
    "rustls_pki_types",
    "schemars",
    "serde_core",
    "serde_json",
    "std",
    "tokio",
    "tracing_core",
    "tracing_subscriber",
];

/// What the compiler implements and nobody relies on.
const NOISE: &[&str] = &["Freeze", "StructuralPartialEq", "Unpin", "UnwindSafe"];

/// With `update`, what is new is added to the listings. What has left is always an error.
pub fn run(root: &Path, update: bool) -> Result<()> {
    let mut cargo = process::cargo();
    cargo.args(["doc", "--quiet", "--workspace", "--all-features", "--no-deps", "--lib"]);
    process::run(
        cargo.env("RUSTDOC", root.join("xtask/rustdoc-json")).env("RUSTDOCFLAGS", "--deny=warnings"),
    )?;

    let (documents, mut problems) = (install::folder(root)?.with_file_name("doc"), Vec::new());
    for package in crate::published(root)? {
        let Some(library) = package.targets.iter().find(|it| it.is_lib() || it.is_proc_macro()) else {
            continue;
        };
        let current = listing(&documents.join(&library.name).with_extension("json"))?;
        let path = root.join("api").join(&*package.name).with_extension("txt");
        let listed = if path.exists() { fs::read_to_string(&path)? } else { String::new() };
        match check(&listed, &current, update) {
            Ok(()) if update => fs::write(path, current)?,
            Ok(()) => {}
            Err(problem) => problems.push(format!("{}: {problem}", package.name)),
        }
    }
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    println!("the public API is as listed");
    Ok(())
}

/// Compares two listings. `may_grow` lets the current one have more.
pub fn check(listed: &str, current: &str, may_grow: bool) -> Result<()> {
    let [listed, current] = [listed, current].map(|text| text.lines().collect::<BTreeSet<_>>());
    for (lines, problem) in [
        (
            listed.difference(&current).collect::<Vec<_>>(),
            "these have left the public API, which breaks its users",
        ),
        (
            current.iter().filter(|line| names_unstable_crate(line)).collect(),
            "these name a crate that may change",
        ),
        (
            current.difference(&listed).filter(|_| !may_grow).collect(),
            "these are new; if they are to stay for ever, run `cargo xtask api --update`",
        ),
    ] {
        if !lines.is_empty() {
            bail!("{problem}:{}", lines.iter().map(|line| format!("\n  {line}")).collect::<String>());
        }
    }
    Ok(())
}

fn listing(document: &Path) -> Result<String> {
    let api = public_api::Builder::from_rustdoc_json(document)
        .omit_blanket_impls(true)
        .include_function_parameter_names(false)
        .build()?;
    let is_trait_impl = |line: &str| line.starts_with("impl") && line.contains(" for ");
    let impls: HashSet<_> =
        api.items().filter(|it| is_trait_impl(&it.to_string())).map(|it| it.id()).collect();
    let (mut text, mut seen) = (String::new(), HashSet::new());
    for item in api.items() {
        let line = item.to_string();
        // A trait's methods come with its impl.
        let is_implied =
            line.contains(" fn ") && item.parent_id().is_some_and(|parent| impls.contains(&parent));
        let is_noise =
            line.starts_with("impl") && NOISE.iter().any(|name| line.contains(&format!("{name} for ")));
        // A type may become Send or Sync.
        let is_negative = is_trait_impl(&line) && line.contains(" !");
        if !(is_implied || is_noise || is_negative) && seen.insert(line.clone()) {
            text += &(line + "\n");
        }
    }
    Ok(text)
}

fn names_unstable_crate(line: &str) -> bool {
    let paths = line.split(|c: char| !(c.is_alphanumeric() || matches!(c, '_' | ':')));
    let mut crates = paths.filter_map(|path| Some(path.split_once("::")?.0));
    crates.any(|name| {
        name.starts_with(char::is_lowercase) && !name.starts_with("weave") && !STABLE.contains(&name)
    })
}
