//! Sorting and collecting in little machine code, since `ibwatch-lite` has a size limit.
//!
//! Each use of a standard sort with a new element type or closure adds 3 to 10 kB. So does each
//! `collect` into a `BTreeMap` or `BTreeSet`, which sorts first.

use std::cmp::Ordering;

/// Like [`slice::sort_by`], and stable too. All callers share one copy of the algorithm.
pub fn sort_by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    let swaps = swaps_to_sort(items.len(), &|a, b| compare(&items[a], &items[b]));
    for (at, from) in swaps.into_iter().enumerate() {
        items.swap(at, from);
    }
}

/// Like [`slice::sort_by_key`], through [`sort_by`].
pub fn sort_by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    sort_by(items, |a, b| key(a).cmp(&key(b)));
}

/// For each position in turn, the position to swap it with.
fn swaps_to_sort(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut order: Vec<_> = (0..len).collect();
    order.sort_by(|&a, &b| compare(a, b));
    // Where each item is after the swaps so far, and which item each position holds.
    let mut position_of: Vec<_> = (0..len).collect();
    let mut item_at = position_of.clone();
    let swap = |(at, item): (usize, usize)| {
        let (from, displaced) = (position_of[item], item_at[at]);
        (item_at[from], position_of[displaced]) = (displaced, from);
        from
    };
    order.into_iter().enumerate().map(swap).collect()
}

/// Collecting into a tree without a sort.
pub trait CollectTree: Iterator + Sized {
    /// Like [`Iterator::collect`], but inserts the items one by one.
    fn collect_tree<C: Default + Extend<Self::Item>>(self) -> C {
        let mut tree = C::default();
        tree.extend(self);
        tree
    }
}

impl<I: Iterator> CollectTree for I {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_short_list_is_sorted_as_the_standard_stable_sort_does() {
        for len in 0..=6 {
            for digits in 0..5_u32.pow(len) {
                let item = |at| (digits / 5_u32.pow(at) % 5, at);
                let mut items: Vec<_> = (0..len).map(item).collect();
                let mut expected = items.clone();
                expected.sort_by_key(|item| item.0);
                sort_by_key(&mut items, |item| item.0);
                assert_eq!(items, expected);
            }
        }
    }
}
