//! Colour, for a terminal whose user has not declined it.

use std::{env, io::IsTerminal};

use anstyle::{AnsiColor, Style};

pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(crate) const QUIET: Style = Style::new().dimmed();

/// Whether `stream` may get escape sequences of our own.
pub(crate) fn is_welcome(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|terminal| terminal != "dumb")
}

/// Colours the `error:` or `warning:` that a note begins with.
pub(crate) fn labelled(note: &str) -> String {
    [("error:", BAD), ("warning:", DOUBTFUL)]
        .into_iter()
        .find_map(|(label, style)| Some(format!("{style}{label}{style:#}{}", note.strip_prefix(label)?)))
        .unwrap_or_else(|| note.to_owned())
}
