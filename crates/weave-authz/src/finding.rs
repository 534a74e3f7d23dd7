use std::fmt;

use serde::Serialize;
use serde_json::Value;

/// One rule or condition of a policy, and its part in a decision. For the operator, never for a caller.
#[derive(Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    role: FindingRole,
    file: Option<String>,
    line: Option<u32>,
    text: String,
    inputs: Vec<Reading>,
    because: Vec<Finding>,
}

/// What a rule or condition did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FindingRole {
    /// This rule gave the outcome.
    Decided,
    /// This rule held, but is not known to have given the outcome.
    Held,
    /// This rule demands an approval.
    Demanded,
    /// This is the first condition of its rule that did not hold.
    Unmet,
    /// This condition reads something that is not known.
    Unknown,
    /// This condition could not be evaluated.
    Failed,
}

#[derive(Clone, PartialEq, Eq, Serialize)]
struct Reading {
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Value>,
}

impl Finding {
    /// A finding about the rule or condition that reads `text`.
    pub fn new(role: FindingRole, text: impl Into<String>) -> Self {
        Self { role, file: None, line: None, text: text.into(), inputs: Vec::new(), because: Vec::new() }
    }

    /// Says where it is written. Lines count from 1.
    #[must_use]
    pub fn at(self, file: impl Into<String>, line: u32) -> Self {
        Self { file: Some(file.into()), line: Some(line), ..self }
    }

    /// Adds a part of the input that it reads, such as `input.action`, with its value unless it is missing.
    #[must_use]
    pub fn reading(mut self, path: impl Into<String>, value: Option<Value>) -> Self {
        let reading = Reading { path: path.into(), value };
        if !self.inputs.contains(&reading) {
            self.inputs.push(reading);
        }
        self
    }

    /// Explains it by findings about the rule that it names.
    #[must_use]
    pub fn because(self, because: Vec<Finding>) -> Self {
        Self { because, ..self }
    }

    /// What the rule or condition did.
    pub fn role(&self) -> FindingRole {
        self.role
    }

    /// The file and the line, if known.
    pub fn place(&self) -> Option<(&str, u32)> {
        self.file.as_deref().zip(self.line)
    }

    /// The condition, or the first line of the rule.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The parts of the input that it reads. A missing one has no value.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, Option<&Value>)> {
        self.inputs.iter().map(|reading| (&*reading.path, reading.value.as_ref()))
    }

    /// Findings about the rule that it names.
    pub fn causes(&self) -> &[Finding] {
        &self.because
    }
}

/// The inputs are left out, since they may be payloads.
impl fmt::Debug for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Finding")
            .field("role", &self.role)
            .field("place", &self.place())
            .field("text", &self.text)
            .field("because", &self.because)
            .finish_non_exhaustive()
    }
}
