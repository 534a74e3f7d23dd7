//! The `#[capabilities]` attribute. Use it through the `weave-sdk` crate, which re-exports it.
//!
//! ```
//! use weave::prelude::*;
//!
//! struct Clock;
//!
//! #[capabilities]
//! impl Clock {
//!     /// Tells the time.
//!     #[capability(tags = ["time"])]
//!     async fn now(&self, _: Context) -> Result<String> {
//!         Ok("noon".into())
//!     }
//! }
//!
//! assert_eq!(Clock.into_capabilities()[0].info().description(), "Tells the time.");
//! ```

mod expand;
mod method;
mod options;
#[cfg(test)]
mod tests;

use proc_macro::TokenStream;

/// Implements `Capabilities` for a type, from the methods of one impl block that are marked `#[capability]`.
///
/// Such a method is `async fn(&self, Context, Input) -> Result<Output>`; the input may be left out.
///
/// | Option of `#[capability]` | Meaning | Default |
/// |---|---|---|
/// | `name = "search"` | the name that callers and policy use | the method's name |
/// | `description = "..."` | shown on the agent's card | the doc comment |
/// | `peer = "spiffe://..."` | who may call, if policy agrees; repeat it or give a list | whom policy allows |
/// | `tags = ["..."]` | shown on the agent's card | none |
/// | `audit = "warning"` | `debug`, `info`, `warning` or `error` | `info` |
/// | `durable` | its tasks survive crashes and long waits | |
/// | `default` | runs when a message names no capability | |
///
/// The generated code refers to `::weave`. `#[capabilities(crate = path)]` names another path.
#[proc_macro_attribute]
pub fn capabilities(arguments: TokenStream, item: TokenStream) -> TokenStream {
    expand::capabilities(arguments.into(), item.into()).into()
}

/// Marks a method inside a [`#[capabilities]`](macro@capabilities) block. Anywhere else it is an error.
#[proc_macro_attribute]
pub fn capability(_: TokenStream, item: TokenStream) -> TokenStream {
    expand::stray_marker(item.into()).into()
}
