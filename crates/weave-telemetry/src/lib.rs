//! Logs, metrics and traces for a process. Nothing here waits on whoever reads them.
