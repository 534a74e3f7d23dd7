//! The `WEAVE_LOG_*` variables.

use std::{num::IntErrorKind, time::Duration};

use super::{LogFormat, LogOutput, LogSettings};

const SWITCH: &str = "1, true, yes, on, 0, false, no or off";
const WHOLE: &str = "a whole number";

/// Gives `None` for a value that makes no sense.
type Apply = fn(&mut LogSettings, &str) -> Option<()>;

/// Each variable, what it takes, and what it sets.
const VARIABLES: [(&str, &str, Apply); 10] = [
    ("WEAVE_LOG_LEVEL", "debug, info, warning, error or critical", |to, text| {
        text.parse().ok().map(|level| to.level = level)
    }),
    ("WEAVE_LOG_FORMAT", "json or text", |to, text| format(text).map(|format| to.format = format)),
    ("WEAVE_LOG_STDOUT", SWITCH, |to, text| switch(text).map(|on| to.switch_stdout(on))),
    ("WEAVE_LOG_QUEUE", SWITCH, |to, text| switch(text).map(|on| to.queue = on)),
    ("WEAVE_LOG_QUEUE_SIZE", WHOLE, |to, text| whole(text).map(|size| to.queue_size = size)),
    ("WEAVE_LOG_QUEUE_FLUSH_SECONDS", "a number", |to, text| seconds(text).map(|wait| to.queue_flush = wait)),
    ("WEAVE_LOG_MAX_LINE_BYTES", WHOLE, |to, text| whole(text).map(|size| to.max_line_bytes = size)),
    ("WEAVE_LOGS_ENABLED", SWITCH, |to, text| switch(text).map(|on| to.serve = on)),
    ("WEAVE_LOG_BUFFER_BYTES", WHOLE, |to, text| whole(text).map(|size| to.buffer_bytes = size)),
    ("WEAVE_LOG_MAX_TAIL_LINES", WHOLE, |to, text| whole(text).map(|size| to.max_tail_lines = size)),
];

impl LogSettings {
    /// Applies the `WEAVE_LOG_*` variables that `variable` has a value for. An empty one counts as unset.
    ///
    /// A value that makes no sense changes nothing and earns a warning, so that it cannot keep an agent down.
    #[must_use = "the warnings should be shown"]
    pub fn apply_variables(&mut self, variable: impl Fn(&str) -> Option<String>) -> Vec<String> {
        let mut warnings = Vec::new();
        for (name, expected, apply) in VARIABLES {
            let text = variable(name).unwrap_or_default().trim().to_ascii_lowercase();
            if !text.is_empty() && apply(self, &text).is_none() {
                warnings.push(format!("{name} is ignored: it must be {expected}"));
            }
        }
        *self = self.clone().clamped();
        warnings
    }

    fn switch_stdout(&mut self, on: bool) {
        self.output = match (on, self.output) {
            (true, _) => LogOutput::Stdout,
            (false, LogOutput::Stdout) => LogOutput::Off,
            (false, elsewhere) => elsewhere,
        };
    }
}

fn format(text: &str) -> Option<LogFormat> {
    match text {
        "json" => Some(LogFormat::Json),
        "text" => Some(LogFormat::Text),
        _ => None,
    }
}

fn switch(text: &str) -> Option<bool> {
    match text {
        "1" | "true" | "yes" | "on" => Some(true),
        "0" | "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

fn whole(text: &str) -> Option<usize> {
    match text.parse::<isize>() {
        Ok(number) => Some(number.max(0).unsigned_abs()),
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => Some(usize::MAX),
        Err(error) if *error.kind() == IntErrorKind::NegOverflow => Some(0),
        Err(_) => None,
    }
}

fn seconds(text: &str) -> Option<Duration> {
    let seconds = text.parse::<f64>().ok().filter(|seconds| seconds.is_finite())?;
    Some(Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX))
}
