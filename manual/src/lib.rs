//! Reads the manual's pages.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

/// The folders whose Markdown files make up the manual, from the root.
pub const FOLDERS: [&str; 4] = [".", "docs", "docs/from", "policies"];

/// One Markdown file.
#[derive(Default)]
pub struct Page {
    /// Where it is.
    pub path: PathBuf,
    /// Its fenced code, in order.
    pub blocks: Vec<Block>,
    /// Where its links and images point.
    pub links: Vec<String>,
    /// Its headings' text.
    pub headings: Vec<String>,
}

/// Fenced code.
pub struct Block {
    /// The first word after the fence.
    pub language: String,
    /// What follows it: the file that the block is, or the kind of YAML.
    pub label: String,
    /// The code.
    pub text: String,
}

/// The root of the workspace.
pub fn root() -> &'static Path {
    let manual = Path::new(env!("CARGO_MANIFEST_DIR"));
    manual.parent().unwrap_or(manual)
}

/// Every page.
pub fn pages() -> io::Result<Vec<Page>> {
    let mut pages = Vec::new();
    for folder in FOLDERS {
        for file in fs::read_dir(root().join(folder))? {
            let path = file?.path();
            if path.extension().is_some_and(|extension| extension == "md") {
                pages.push(Page::read(&path)?);
            }
        }
    }
    Ok(pages)
}

/// The Rust, the configs and the commands that the manual of 0.1.0 showed.
pub fn first_release() -> io::Result<Page> {
    Page::read(&root().join("manual/releases/0.1.0.md"))
}

impl Page {
    /// Parses a file.
    pub fn read(path: &Path) -> io::Result<Self> {
        let (mut page, mut text) = (Self { path: path.into(), ..Self::default() }, String::new());
        let mut fence = String::new();
        for event in Parser::new_ext(&fs::read_to_string(path)?, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(words))) => {
                    (fence, text) = (words.into_string(), String::new());
                }
                Event::Text(more) | Event::Code(more) => text += &more,
                Event::End(TagEnd::Heading(_)) => page.headings.push(text.clone()),
                Event::End(TagEnd::CodeBlock) => {
                    let (language, label) = fence.split_once(' ').unwrap_or((&fence, ""));
                    page.blocks.push(Block {
                        language: language.into(),
                        label: label.into(),
                        text: text.clone(),
                    });
                }
                _ => {}
            }
        }
        Ok(page)
    }

    /// Its Rust blocks, each with a name such as `agents-2`.
    pub fn rust(&self) -> impl Iterator<Item = (String, &str)> {
        let stem = self.path.file_stem().unwrap_or_default().display();
        let blocks = self.blocks.iter().filter(|block| block.language == "rust");
        blocks.zip(1..).map(move |(block, number)| (format!("{stem}-{number}"), &*block.text))
    }
}
