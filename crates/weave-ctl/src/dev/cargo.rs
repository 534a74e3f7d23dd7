//! The sources of a `cargo` command: its package, and those that it depends on by path.

use std::path::{Path, PathBuf};

use cargo_metadata::{DependencyKind, Metadata, MetadataCommand, Package};

use super::{
    command_line::CommandLine,
    tree::{self, Exclusions, Tree},
};

const MANIFEST: &str = "Cargo.toml";
pub(super) const FILES: &[&str] = &["*.rs", "*.proto", MANIFEST];

/// `folder` is that of the list of agents.
pub(super) fn trees(command: &CommandLine, folder: &Path, exclusions: &mut Exclusions) -> Vec<Tree> {
    let manifest = command.after(&["--manifest-path"]).map(|path| tree::resolved(&command.dir.join(path)));
    let start = manifest.as_deref().and_then(Path::parent).unwrap_or(&command.dir);
    let nearest = start.ancestors().find(|dir| dir.join(MANIFEST).exists()).unwrap_or(start);
    let Ok(metadata) = MetadataCommand::new().current_dir(nearest).no_deps().exec() else {
        // A manifest is broken, and the change that mends it must be seen.
        return vec![Tree::new(nearest, FILES), Tree::new(folder, FILES)];
    };

    let program = command.after(&["--bin", "--example"]);
    let mut dirs: Vec<_> = chosen(&metadata, command, program, nearest).into_iter().map(dir_of).collect();
    let mut next = 0;
    while let Some(dir) = dirs.get(next).cloned() {
        let package = metadata.packages.iter().filter(|package| dir_of(package) == dir);
        for dependency in package.flat_map(|package| &package.dependencies) {
            let is_used =
                dependency.kind != DependencyKind::Development || command.after(&["--example"]).is_some();
            let path = dependency.path.as_ref().map(|path| tree::resolved(path.as_std_path()));
            dirs.extend(path.filter(|path| is_used && !dirs.contains(path)));
        }
        next += 1;
    }

    // Agents that share a package each keep running when only the other's program changes.
    let targets = || metadata.packages.iter().flat_map(|package| &package.targets);
    if let Some(own) = targets().find(|target| !target.is_lib() && Some(&*target.name) == program) {
        let others = targets().filter(|target| target.is_bin() || target.is_example() || target.is_test());
        let others = others.filter(|target| target.src_path != own.src_path);
        exclusions.paths.extend(others.map(|target| tree::resolved(target.src_path.as_std_path())));
    }
    let packages = dirs.iter().map(|dir| Tree::new(dir, FILES).ending_at(MANIFEST));
    packages.chain([Tree::new(metadata.workspace_root.join(MANIFEST).as_std_path(), &[])]).collect()
}

/// The packages that the command may run: all of them, unless it or its folder says which.
fn chosen<'a>(
    metadata: &'a Metadata,
    command: &CommandLine,
    program: Option<&str>,
    nearest: &Path,
) -> Vec<&'a Package> {
    let (packages, name) = (|| metadata.packages.iter(), command.after(&["-p", "--package"]));
    let has_program =
        |package: &&Package| package.targets.iter().any(|target| Some(&*target.name) == program);
    (packages().find(|package| Some(package.name.as_str()) == name))
        .or_else(|| packages().filter(has_program).min_by_key(|package| dir_of(package) != nearest))
        .or_else(|| packages().find(|package| dir_of(package) == nearest))
        .map_or_else(|| packages().collect(), |package| vec![package])
}

fn dir_of(package: &Package) -> PathBuf {
    tree::resolved(package.manifest_path.with_file_name("").as_std_path())
}
