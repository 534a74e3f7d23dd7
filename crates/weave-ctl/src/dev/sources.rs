//! Which files an agent is made from.

use std::path::{Path, PathBuf};

use tokio::task::spawn_blocking;

use super::{
    cargo,
    command_line::CommandLine,
    plan::{Member, Plan},
    tree::{self, Exclusions, Tree},
};

struct Language {
    programs: &'static [&'static str],
    files: &'static [&'static str],
}

/// Lock files are not listed, since a build may write them. Nor is data, which the agent may.
const LANGUAGES: [Language; 5] = [
    Language { programs: &["cargo"], files: cargo::FILES },
    Language {
        programs: &["python", "uv", "uvicorn", "poetry", "pdm", "hatch", "pipenv"],
        files: &["*.py", "pyproject.toml", "requirements*.txt"],
    },
    Language {
        programs: &["node", "npm", "npx", "pnpm", "yarn", "tsx", "bun", "deno"],
        files: &["*.js", "*.[cm]js", "*.ts", "*.[cm]ts", "package.json"],
    },
    Language { programs: &["go"], files: &["*.go", "go.mod"] },
    Language {
        programs: &["java", "mvn", "mvnw", "gradle", "gradlew"],
        files: &["*.java", "*.kt", "pom.xml"],
    },
];
/// A file of these kinds that the command names is watched wherever it is.
const SCRIPTS: [&str; 2] = [".py", ".sh"];

#[derive(Default)]
pub(super) struct Sources {
    trees: Vec<Tree>,
    exclusions: Exclusions,
}

impl Sources {
    /// Worked out anew after each change, which may have added a dependency.
    pub(super) async fn of(member: &Member, plan: &Plan) -> Self {
        let configs = plan.members.iter().filter_map(|member| member.config.as_ref());
        let written =
            configs.flat_map(|(_, config)| config.audit_file().into_iter().chain([config.data_dir()]));
        let exclusions = Exclusions {
            patterns: Some(member.ignore.clone()),
            paths: written.map(|path| tree::resolved(&path)).collect(),
        };
        if let Some(trees) = member.watch.clone() {
            return Self { trees, exclusions };
        }
        let (run, dir, folder) = (member.run.clone(), member.dir.clone(), plan.folder.clone());
        let homes: Vec<_> = plan.members.iter().map(|member| tree::resolved(&member.dir)).collect();
        let guessing =
            spawn_blocking(move || Self::guess(&CommandLine::new(&run, &dir), &folder, homes, exclusions));
        guessing.await.unwrap_or_default()
    }

    pub(super) fn with_files(mut self, files: impl IntoIterator<Item = PathBuf>) -> Self {
        self.trees.extend(files.into_iter().map(|file| Tree::new(&file, &[])));
        self
    }

    pub(super) fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.trees.iter().flat_map(|tree| tree.files(&self.exclusions))
    }

    /// `homes` are the folders in which the agents run.
    fn guess(command: &CommandLine, folder: &Path, homes: Vec<PathBuf>, mut exclusions: Exclusions) -> Self {
        let trees = if command.runs("cargo") {
            cargo::trees(command, folder, &mut exclusions)
        } else {
            let is_named = |language: &&Language| language.programs.iter().any(|name| command.runs(name));
            let is_unknown = !LANGUAGES.iter().any(|language| is_named(&language));
            let languages = LANGUAGES.iter().filter(|language| is_unknown || is_named(language));
            let files: Vec<_> = languages.flat_map(|language| language.files).copied().collect();
            exclusions.paths.extend(homes.into_iter().filter(|home| *home != command.dir));
            vec![Tree::new(&command.dir, &files)]
        };
        let scripts = command.words().filter(|word| SCRIPTS.iter().any(|ending| word.ends_with(ending)));
        Self { trees, exclusions }.with_files(scripts.chain([".env"]).map(|file| command.dir.join(file)))
    }
}
