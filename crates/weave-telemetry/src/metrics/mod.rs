//! Prometheus metrics whose labels stay bounded, and a plain HTTP listener for them and for probes.
//!
//! ```
//! use weave_telemetry::metrics::{Counters, Exposition, Label};
//!
//! let greetings = Counters::new("greetings", "Greetings sent", [Label::Open("language")]);
//! greetings.increment(["en"]);
//!
//! let mut exposition = Exposition::default();
//! greetings.expose(&mut exposition.of("greeter"));
//! assert!(exposition.into_text().contains(r#"greetings_total{agent_name="greeter",language="en"} 1"#));
//! ```

mod exposition;
mod family;
mod listener;
mod pages;
mod vocabulary;

pub use self::{
    exposition::{Exposition, Readings},
    family::{Counters, Gauges, Histograms, Label},
    listener::{MetricsListener, Registration},
    pages::{Answer, Monitored},
    vocabulary::Vocabulary,
};

/// Stands for every value of a label that there is no room for, or that is not fit to be one.
pub const OTHER: &str = "(other)";

const MAX_LABEL_BYTES: usize = 256;

/// The format escapes only quotes and line feeds, and the page may be read on a terminal.
fn is_fit(value: &str) -> bool {
    value.len() <= MAX_LABEL_BYTES && !value.contains(char::is_control)
}
