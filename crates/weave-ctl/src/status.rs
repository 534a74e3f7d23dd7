//! Exit statuses. Scripts rely on the numbers.

use std::process::ExitCode;

pub(crate) const HELP: &str = "\
Exit status:
  0  done, or allowed
  1  the task failed, was canceled or was rejected, or a check failed
  2  bad usage or config
  3  denied
  4  unreachable, or not the expected identity
  5  the task waits for input or approval";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Denied = 3,
    Unreachable = 4,
    Waiting = 5,
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}
