//! Sharing room and attention, so that a busy party pays for its own flood.

use std::{collections::HashMap, hash::Hash};

/// Removes the first item of the heaviest owner until the rest fit, and returns what it removed.
pub(super) fn evict<T, K: Eq + Hash>(
    items: &mut Vec<T>,
    (max_items, max_weight): (usize, usize),
    owner: impl Fn(&T) -> K,
    weight: impl Fn(&T) -> usize,
) -> Vec<T> {
    // An item counts for at least its share of the room, or many light ones could push out one heavy one.
    let load = |item: &T| weight(item).max(max_weight / max_items);
    let mut loads = HashMap::<K, usize>::new();
    for item in &*items {
        *loads.entry(owner(item)).or_default() += load(item);
    }
    let (mut total, mut evicted) = (items.iter().map(&weight).sum::<usize>(), Vec::new());
    while items.len() > max_items || total > max_weight {
        let heaviest = loads.values().max();
        let Some(index) = items.iter().position(|item| loads.get(&owner(item)) == heaviest) else { break };
        let item = items.remove(index);
        total -= weight(&item);
        loads.entry(owner(&item)).and_modify(|rest| *rest -= load(&item));
        evicted.push(item);
    }
    evicted
}

/// The first of each list, then the second of each, and so on. Each round is in the order of `key`.
pub(super) fn in_turns<T, K: Ord>(lists: Vec<Vec<T>>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut all: Vec<_> = lists.into_iter().flat_map(|list| list.into_iter().enumerate()).collect();
    all.sort_by_cached_key(|(round, item)| (*round, key(item)));
    all.into_iter().map(|(_, item)| item).collect()
}
