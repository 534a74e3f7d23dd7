//! Holds each library to the listing of its public API in `api/`.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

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

/// With `update`, the listings are written anew, so that a review sees each change to the API.
pub fn run(root: &Path, update: bool) -> Result<()> {
    let mut cargo = process::cargo();
    cargo.args(["doc", "--quiet", "--workspace", "--all-features", "--no-deps", "--lib"]);
    process::run(
        cargo.env("RUSTDOC", root.join("xtask/rustdoc-json")).env("RUSTDOCFLAGS", "--deny=warnings"),
    )?;

    let (documents, mut problems) = (install::folder(root)?.with_file_name("doc"), Vec::new());
    let listings = fs::read_dir(root.join("api"))?.map(|file| file.map(|file| file.path()));
    let mut unclaimed: BTreeSet<_> = listings.collect::<Result<_, _>>()?;
    for package in crate::published(root)? {
        let Some(library) = package.targets.iter().find(|it| it.is_lib() || it.is_proc_macro()) else {
            continue;
        };
        let mut current = listing(&documents.join(&library.name).with_extension("json"), &library.name)?;
        current.extend(package.features.keys().map(|feature| format!("feature {feature}\n")));
        let path = root.join("api").join(&*package.name).with_extension("txt");
        unclaimed.remove(&path);
        let listed = if path.exists() { fs::read_to_string(&path)? } else { String::new() };
        match check(&listed, &current, update) {
            Ok(()) if update => fs::write(path, current)?,
            Ok(()) => {}
            Err(problem) => problems.push(format!("{}: {problem}", package.name)),
        }
    }
    problems.extend(unclaimed.iter().map(|path| format!("{}: its crate has gone", path.display())));
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    println!("the public API is as listed");
    Ok(())
}

/// Compares two listings. `may_differ` lets the current one have other items.
pub fn check(listed: &str, current: &str, may_differ: bool) -> Result<()> {
    let [listed, current] = [listed, current].map(|text| text.lines().collect::<BTreeSet<_>>());
    for (lines, problem) in [
        (
            listed.difference(&current).filter(|_| !may_differ).collect::<Vec<_>>(),
            "these have left the public API; give CHANGELOG.md an upgrade step for any that the manual showed, \
             and run `cargo xtask api --update`",
        ),
        (
            current.iter().filter(|line| names_unstable_crate(line)).collect(),
            "these name a crate that may change",
        ),
        (
            current.difference(&listed).filter(|_| !may_differ).collect(),
            "these are new; if they are meant to be public, run `cargo xtask api --update`",
        ),
    ] {
        if !lines.is_empty() {
            bail!("{problem}:{}", lines.iter().map(|line| format!("\n  {line}")).collect::<String>());
        }
    }
    Ok(())
}

fn listing(document: &Path, library: &str) -> Result<String> {
    let api = public_api::Builder::from_rustdoc_json(document)
        .omit_blanket_impls(true)
        .include_function_parameter_names(false)
        .build();
    let api = api.context("cannot read rustdoc's JSON; `public-api` must suit this version of Rust")?;
    let is_trait_impl = |line: &str| line.starts_with("impl") && line.contains(" for ");
    let impls: HashSet<_> =
        api.items().filter(|it| is_trait_impl(&it.to_string())).map(|it| it.id()).collect();
    let (mut text, mut seen) = (String::new(), HashSet::new());
    for item in api.items() {
        let line = without_foreign_modules(&item.to_string(), library);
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
    Ok(text + &closed_sets(&serde_json::from_slice(&fs::read(document)?)?))
}

/// rustdoc names another crate's item by where it is defined, which may be a private module and may move.
fn without_foreign_modules(line: &str, library: &str) -> String {
    let is_in_path = |c: char| c.is_alphanumeric() || matches!(c, '_' | ':');
    let shorten = |piece: &str| {
        let mut segments = piece.split("::");
        let Some(first) =
            segments.next().filter(|first| first.starts_with(char::is_lowercase) && *first != library)
        else {
            return piece.to_owned();
        };
        let rest: Vec<_> = segments.collect();
        let name = rest.iter().position(|it| it.starts_with(char::is_uppercase)).unwrap_or(0);
        [&[first], &rest[name..]].concat().join("::")
    };
    line.split_inclusive(|c| !is_in_path(c)).map(shorten).collect()
}

/// One line for each set that cannot grow: a trait's required items, and an exhaustive type's variants or fields.
fn closed_sets(document: &Value) -> String {
    let index = &document["index"];
    let mut lines = BTreeSet::new();
    for item in index.as_object().into_iter().flat_map(Map::values).filter(|item| item["crate_id"] == 0) {
        let (inner, is_open) = (
            &item["inner"],
            item["attrs"].as_array().is_some_and(|all| all.contains(&"non_exhaustive".into())),
        );
        let fields = &inner["struct"]["kind"]["plain"];
        let (words, members) = match () {
            () if inner["trait"].is_object() => ("requires", &inner["trait"]["items"]),
            () if is_open => continue,
            () if inner["enum"].is_object() => ("has only", &inner["enum"]["variants"]),
            () if fields["has_stripped_fields"] == false => ("has only", &fields["fields"]),
            () => continue,
        };
        let members = members.as_array().into_iter().flatten().map(|id| &index[id.to_string()]);
        let members = members.filter(|member| member["inner"]["function"]["has_body"] != true);
        let names: BTreeSet<_> = members.filter_map(|member| member["name"].as_str()).collect();
        lines.insert(format!("{} {words} {names:?}\n", item["name"].as_str().unwrap_or_default()));
    }
    lines.into_iter().collect()
}

fn names_unstable_crate(line: &str) -> bool {
    let paths = line.split(|c: char| !(c.is_alphanumeric() || matches!(c, '_' | ':')));
    let mut crates = paths.filter_map(|path| Some(path.split_once("::")?.0));
    crates.any(|name| {
        name.starts_with(char::is_lowercase) && !name.starts_with("weave") && !STABLE.contains(&name)
    })
}
