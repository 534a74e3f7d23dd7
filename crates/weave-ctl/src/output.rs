//! Everything that a command prints passes through here, and is escaped on the way.

use std::{
    fmt::Display,
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
};

use anstyle::Style;
use serde::Serialize;
use tracing_subscriber::filter::LevelFilter;

use crate::{
    escape,
    failure::{Failure, Kind},
    progress, style,
};

/// Standard output, which carries either text or one JSON value.
///
/// A command gives its result in both forms, and only the one that was asked for is printed.
pub(crate) struct Output {
    stdout: File,
    json: bool,
    colour: bool,
    mid_line: bool,
    in_array: bool,
    closed: bool,
}

impl Output {
    /// Takes standard output for itself. Whatever else writes there, such as an audit log whose
    /// destination is `stdout`, goes to standard error from now on.
    pub(crate) fn take_stdout(json: bool) -> io::Result<Self> {
        let stdout: File = io::stdout().as_fd().try_clone_to_owned()?.into();
        rustix::stdio::dup2_stdout(io::stderr())?;
        Ok(Self {
            colour: style::is_welcome(&stdout),
            stdout,
            json,
            mid_line: false,
            in_array: false,
            closed: false,
        })
    }

    pub(crate) fn text(&mut self, text: &str) -> Result<(), Failure> {
        if self.json || text.is_empty() {
            return Ok(());
        }
        self.mid_line = !text.ends_with('\n');
        self.write(&escape::text(text))
    }

    /// As [`text`](Self::text), in colour where that is welcome.
    pub(crate) fn styled(&mut self, style: Style, text: &str) -> Result<(), Failure> {
        if self.json || !self.colour {
            return self.text(text);
        }
        self.mid_line = !text.ends_with('\n');
        self.write(&format!("{style}{}{style:#}", escape::text(text)))
    }

    pub(crate) fn line(&mut self, line: impl Display) -> Result<(), Failure> {
        self.end_line()?;
        self.text(&format!("{line}\n"))
    }

    /// Shows a labelled value on one line, unless it is empty.
    pub(crate) fn field(&mut self, label: &str, value: impl Display) -> Result<(), Failure> {
        let value = escape::inline(&value.to_string());
        if value.is_empty() { Ok(()) } else { self.line(format_args!("{label:12} {value}")) }
    }

    pub(crate) fn end_line(&mut self) -> Result<(), Failure> {
        if self.mid_line { self.text("\n") } else { Ok(()) }
    }

    /// Shows a value as part of the text form.
    pub(crate) fn data(&mut self, value: &impl Serialize) -> Result<(), Failure> {
        self.line(to_json(value)?)
    }

    /// Gives the JSON form. A command does this once, last.
    pub(crate) fn json(&mut self, value: &impl Serialize) -> Result<(), Failure> {
        if self.json { self.write(&(to_json(value)? + "\n")) } else { Ok(()) }
    }

    /// Gives the JSON form of one item of a stream that has no end, on a line of its own.
    pub(crate) fn json_line(&mut self, value: &impl Serialize) -> Result<(), Failure> {
        if !self.json {
            return Ok(());
        }
        let json = serde_json::to_string(value).map_err(|error| Failure::of(Kind::Internal, &error))?;
        self.write(&(escape::json(&json) + "\n"))
    }

    /// Gives the JSON form of one item of an array that is too long to hold. [`end_array`](Self::end_array) closes it.
    pub(crate) fn json_item(&mut self, value: &impl Serialize) -> Result<(), Failure> {
        if self.json {
            let separator = if std::mem::replace(&mut self.in_array, true) { "," } else { "[" };
            self.write(separator)?;
        }
        self.json_line(value)
    }

    pub(crate) fn end_array(&mut self) -> Result<(), Failure> {
        let end = if std::mem::take(&mut self.in_array) { "]\n" } else { "[]\n" };
        if self.json { self.write(end) } else { Ok(()) }
    }

    /// Standard output with no escaping, for a program to read.
    pub(crate) fn for_a_protocol(&self) -> Result<File, Failure> {
        self.stdout.try_clone().map_err(|error| Failure::of(Kind::Internal, &error))
    }

    pub(crate) fn failure(&mut self, failure: &Failure) {
        // The array stays open, so that no reader takes it for the whole answer.
        if self.in_array {
            return note(failure);
        }
        let printed = self.end_line().and_then(|()| self.json(failure));
        if !self.json || printed.is_err() || self.closed {
            note(failure);
        }
    }

    /// Whether the reader has gone. That is no error, and what is printed afterwards is dropped.
    pub(crate) fn is_closed(&self) -> bool {
        self.closed
    }

    fn write(&mut self, text: &str) -> Result<(), Failure> {
        match self.stdout.write_all(text.as_bytes()) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.closed = true,
            Err(error) => {
                return Err(Failure::new(Kind::Internal, "cannot write to standard output").because(&error));
            }
        }
        Ok(())
    }
}

/// Tells the person something on standard error.
pub(crate) fn note(line: impl Display) {
    // There is nowhere left to report a failure to.
    let _ = EscapedStderr.write_all(format!("{line}\n").as_bytes());
}

/// Shows the libraries' warnings on standard error.
pub(crate) fn show_warnings() {
    tracing_subscriber::fmt()
        .with_max_level(LevelFilter::WARN)
        .with_writer(|| EscapedStderr)
        .with_ansi(false)
        .with_target(false)
        .without_time()
        .log_internal_errors(false)
        .init();
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<String, Failure> {
    let json = serde_json::to_string_pretty(value).map_err(|error| Failure::of(Kind::Internal, &error))?;
    Ok(escape::json(&json))
}

struct EscapedStderr;

impl Write for EscapedStderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut text = escape::text(&String::from_utf8_lossy(line));
        let mut stderr = progress::cleared_stderr();
        if style::is_welcome(&stderr) {
            text = style::labelled(&text);
        }
        stderr.write_all(text.as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
