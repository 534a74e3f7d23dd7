//! Reading a listing to its end.

use std::collections::HashSet;

use serde::Serialize;

use crate::{
    call::Allowance,
    failure::{Failure, Kind},
    output::note,
};

/// Up to `limit` items. `page` is given a token, empty at first, and gives its items and the next token.
pub(crate) async fn all<T: Serialize>(
    limit: usize,
    page: impl AsyncFn(String) -> Result<(Vec<T>, String), Failure>,
) -> Result<Vec<T>, Failure> {
    let (mut items, mut tokens, mut allowance) = (Vec::new(), HashSet::new(), Allowance::default());
    let mut token = String::new();
    loop {
        let found = page(token).await?;
        allowance.spend(&found)?;
        items.extend(found.0);
        token = found.1;
        if items.len() > limit || items.len() == limit && !token.is_empty() {
            note(format_args!("showing the first {limit}; raise --limit for more"));
            items.truncate(limit);
            return Ok(items);
        }
        if token.is_empty() {
            return Ok(items);
        }
        if !tokens.insert(token.clone()) {
            return Err(Failure::new(Kind::Protocol, "the agent's pages go round in a circle"));
        }
    }
}
