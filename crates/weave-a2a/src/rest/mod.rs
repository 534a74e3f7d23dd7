//! A2A 1.0 over HTTP+JSON: where each operation lives, and how errors look.

pub(crate) mod error;
mod route;
mod target;

pub(crate) use route::Route;
pub(crate) use target::Target;

const TASKS: &str = "tasks";
const CONFIGS: &str = "pushNotificationConfigs";
