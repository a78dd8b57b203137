//! The order of floats in ops that select.

use std::cmp::Ordering;

/// NaN is the greatest value, and the two zeros are equal.
pub fn order(a: &f64, b: &f64) -> Ordering {
    a.partial_cmp(b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

pub fn greatest(values: impl Iterator<Item = f64>) -> f64 {
    values.max_by(order).unwrap_or(f64::NEG_INFINITY)
}

/// The kernel's choice if it is a position of the greatest value, and else the first that is.
pub fn position_of_greatest(candidates: impl Iterator<Item = (i64, f64)>, chosen: i64) -> i64 {
    let best = candidates.reduce(|best, next| match order(&next.1, &best.1) {
        Ordering::Greater => next,
        Ordering::Equal if next.0 == chosen => next,
        _ => best,
    });
    best.map_or(-1, |(position, _)| position)
}
