//! `WEAVE_CHECK_REPLAY`: an agent's own program checks the open tasks in place of serving them.

use std::io::{self, Write};

use weave_agent::{Error, ReplayReport};

const VARIABLE: &str = "WEAVE_CHECK_REPLAY";

pub(crate) fn is_asked_for() -> bool {
    std::env::var_os(VARIABLE).is_some_and(|value| !["", "0", "false"].iter().any(|off| value == *off))
}

/// Whoever asks for a check has not asked for the new build to take up the tasks.
pub(crate) fn refuse_start() -> Result<(), crate::SetupError> {
    if is_asked_for() { Err(crate::SetupError::CheckAskedFor) } else { Ok(()) }
}

/// Prints each agent's report, and fails if any task would be held.
pub(crate) fn conclude(reports: &[(String, ReplayReport)]) -> weave_agent::Result<()> {
    let (mut out, mut held) = (io::stdout().lock(), 0);
    for (agent, ReplayReport { checked, misfits, .. }) in reports {
        for misfit in misfits {
            // A step's name may hold a caller's text.
            let reason = misfit.reason.replace(char::is_control, "\u{fffd}");
            writeln!(out, "{}  {}  {reason}", misfit.task, misfit.action)?;
        }
        writeln!(out, "{agent}: {} of {checked} open tasks fit this build", checked - misfits.len())?;
        held += misfits.len();
    }
    if held == 0 {
        Ok(())
    } else {
        Err(Error::failed(format!("this build would hold {held} of the open tasks")))
    }
}
