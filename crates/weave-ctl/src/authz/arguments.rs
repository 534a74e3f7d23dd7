//! What to say when policy needs arguments that a record lacks.

use weave::authz::RecordedDecision;

const WITHHELD: &str =
    "the log keeps arguments only with `authorization.audit.include_arguments: true`, and only up to 16 KiB";
const ERASED: &str = "the arguments were erased from the log";

/// Why the record lacks its arguments, if they are among the policy's `needs`.
pub(super) fn why_missing(recorded: &RecordedDecision, needs: &[String]) -> Option<&'static str> {
    let why = if recorded.are_arguments_erased() { ERASED } else { WITHHELD };
    needs.iter().any(|need| need == "input.arguments").then_some(why)
}
