//! Reads the files of a log several times over, while the log may be written and rotated.

use std::{
    collections::HashSet,
    fs::{self, File, Metadata, OpenOptions},
    io::{self, BufReader, Read, Seek},
    path::{Path, PathBuf},
};

use super::{
    file::{identity, naming},
    link, rotated,
};

const BUFFER_BYTES: usize = 256 << 10;

/// Files of audit records, as far as they went when they were added.
#[derive(Debug, Default)]
pub struct AuditFiles {
    parts: Vec<Part>,
    identities: HashSet<(u64, u64)>,
}

#[derive(Debug)]
pub(super) struct Part {
    pub(super) path: PathBuf,
    identity: (u64, u64),
    length: u64,
    source: Source,
}

#[derive(Debug)]
enum Source {
    /// Rotation may rename it.
    Named,
    /// Retention may remove it.
    Rotated,
    Open(File),
}

/// A line that is not blank.
pub(super) struct Line<'a> {
    /// Empty if it is too long for a record.
    pub(super) text: &'a [u8],
    /// Where the text begins in its file.
    pub(super) offset: u64,
    pub(super) number: u64,
    /// Whether it has its newline. If not, it may be a write that is under way.
    pub(super) is_ended: bool,
}

impl AuditFiles {
    /// Adds the log at `path` with its rotated files, oldest first. No file is added twice.
    pub fn add(&mut self, path: &Path) -> io::Result<()> {
        // This comes first, so that a rotation in between hides no file.
        let named = fs::metadata(path);
        let earlier = rotated::earlier(path).map_err(|error| naming(path, &error))?;
        for path in &earlier {
            match fs::metadata(path) {
                Ok(found) => self.push(path, &found, Source::Rotated),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(naming(path, &error)),
            }
        }
        match named {
            Ok(found) if found.is_file() => self.push(path, &found, Source::Named),
            Ok(_) => return Err(naming(path, &io::Error::other("it is not a regular file"))),
            // A crash can fall between the two steps of a rotation.
            Err(error) if error.kind() == io::ErrorKind::NotFound && !earlier.is_empty() => {}
            Err(error) => return Err(naming(path, &error)),
        }
        Ok(())
    }

    /// Adds a file that has no path, such as a copy of standard input. Messages call it `name`.
    pub fn add_open(&mut self, name: &Path, file: File) -> io::Result<()> {
        self.push(name, &file.metadata()?, Source::Open(file));
        Ok(())
    }

    pub(super) fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// Shows `visit` the text of each line.
    pub(super) fn scan(&self, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
        for part in &self.parts {
            let mut lines = part.lines()?;
            while let Some(line) = lines.next()? {
                visit(line.text);
            }
        }
        Ok(())
    }

    fn push(&mut self, path: &Path, found: &Metadata, source: Source) {
        if self.identities.insert(identity(found)) {
            self.parts.push(Part {
                path: path.to_owned(),
                identity: identity(found),
                length: found.len(),
                source,
            });
        }
    }
}

impl Part {
    pub(super) fn lines(&self) -> io::Result<Lines<'_>> {
        let file = self.open(OpenOptions::new().read(true))?;
        let reader = file.map(|file| BufReader::with_capacity(BUFFER_BYTES, file.take(self.length)));
        Ok(Lines { path: &self.path, reader, bytes: Vec::new(), offset: 0, number: 0 })
    }

    /// `None` if retention has removed it.
    pub(super) fn open(&self, options: &OpenOptions) -> io::Result<Option<File>> {
        let open_at = |path: &Path| match options.open(path) {
            Ok(file) => Ok((identity(&file.metadata()?) == self.identity).then_some(file)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        };
        let open = || match &self.source {
            Source::Rotated => open_at(&self.path),
            Source::Open(file) => file.try_clone().and_then(|mut file| file.rewind().map(|()| Some(file))),
            Source::Named => {
                if let Some(file) = open_at(&self.path)? {
                    return Ok(Some(file));
                }
                let earlier = rotated::earlier(&self.path)?;
                let renamed = earlier.iter().rev().find_map(|path| open_at(path).transpose());
                renamed
                    .unwrap_or_else(|| Err(io::Error::other("it was moved while it was being read")))
                    .map(Some)
            }
        };
        open().map_err(|error| naming(&self.path, &error))
    }
}

pub(super) struct Lines<'a> {
    path: &'a Path,
    reader: Option<BufReader<io::Take<File>>>,
    bytes: Vec<u8>,
    offset: u64,
    number: u64,
}

impl Lines<'_> {
    pub(super) fn next(&mut self) -> io::Result<Option<Line<'_>>> {
        let Some(reader) = &mut self.reader else { return Ok(None) };
        let named = |error| naming(self.path, &error);
        loop {
            let start = self.offset;
            let (length, fits) = link::read_line(reader, &mut self.bytes).map_err(named)?;
            if length == 0 {
                return Ok(None);
            }
            (self.offset, self.number) = (start + length as u64, self.number + 1);
            if !fits {
                return Ok(Some(Line { text: b"", offset: start, number: self.number, is_ended: true }));
            }
            if !link::bare(&self.bytes).is_empty() {
                let text = link::bare(&self.bytes);
                let offset = start + (self.bytes.trim_ascii_end().len() - text.len()) as u64;
                return Ok(Some(Line {
                    text,
                    offset,
                    number: self.number,
                    is_ended: self.bytes.ends_with(b"\n"),
                }));
            }
        }
    }
}
