//! Grid axes: a product of the op's sizes, divided into blocks and perhaps capped.

use std::collections::{BTreeMap, BTreeSet};

use super::{LEAST_PROBES, MAX_PRODUCTS, Probe, factors};
use crate::search::space::Space;

const MAX_FACTORS: usize = 4;
const MAX_GRIDS: usize = 12;

/// An axis's extent in each probe that launched its kernel, by the probe's position.
type Extents = BTreeMap<usize, u64>;

/// All that were found, and those of them that are a y or z axis.
pub(super) fn fit(space: &Space, probes: &[Probe]) -> (Vec<String>, Vec<String>) {
    let mut axes: BTreeMap<(&str, usize), Extents> = BTreeMap::new();
    for (probe, (_, survey)) in probes.iter().enumerate() {
        for (kernel, grid) in &survey.grids {
            for (axis, &extent) in grid.iter().enumerate() {
                let most = axes.entry((kernel, axis)).or_default().entry(probe).or_default();
                *most = u64::from(extent).max(*most);
            }
        }
    }
    axes.retain(|_, extents| BTreeSet::from_iter(extents.values()).len() >= LEAST_PROBES - 1);
    let products = if axes.is_empty() { Vec::new() } else { products(&factors(space, probes)) };
    let formula = |extents: &Extents| {
        let cap = extents.values().copied().max();
        [None, cap].into_iter().find_map(|cap| products.iter().find_map(|product| formula(product, extents, cap)))
    };
    let found = axes.iter().filter_map(|((_, axis), extents)| Some((*axis == 0, formula(extents)?)));
    // A bare size is aimed at already.
    let found = BTreeSet::from_iter(found.filter(|(_, text)| !space.schema().scope.names.contains(text)));
    let short = found.iter().filter(|(is_x, _)| !is_x).take(MAX_GRIDS).map(|(_, text)| text.clone()).collect();
    let mut seen = BTreeSet::new();
    (found.into_iter().map(|(_, text)| text).filter(|text| seen.insert(text.clone())).take(MAX_GRIDS).collect(), short)
}

/// Each with its value in every probe. Those with the fewest factors come first.
fn products(factors: &[(String, Vec<u64>)]) -> Vec<(String, Vec<u64>)> {
    let mut all: Vec<(Vec<usize>, Vec<u64>)> =
        factors.iter().enumerate().map(|(index, (_, values))| (vec![index], values.clone())).collect();
    let mut next = 0;
    while let Some((chosen, values)) = all.get(next).filter(|(chosen, _)| chosen.len() < MAX_FACTORS).cloned() {
        for (index, (_, factor)) in factors.iter().enumerate().skip(chosen[chosen.len() - 1]) {
            let values = values.iter().zip(factor).map(|(value, &factor)| value.saturating_mul(factor)).collect();
            all.push(([&chosen[..], &[index]].concat(), values));
        }
        next = if all.len() < MAX_PRODUCTS { next + 1 } else { all.len() };
    }
    let text =
        |chosen: Vec<usize>| Vec::from_iter(chosen.into_iter().map(|index| factors[index].0.as_str())).join(" * ");
    all.into_iter().map(|(chosen, values)| (text(chosen), values)).collect()
}

/// `min(ceil_div(product, size), cap)`, if some size of block makes that the extent in every probe.
fn formula((product, values): &(String, Vec<u64>), extents: &Extents, cap: Option<u64>) -> Option<String> {
    let (mut least, mut most) = (1, u64::MAX);
    for (&probe, &extent) in extents {
        if Some(extent) != cap {
            least = least.max(values[probe].div_ceil(extent.max(1)));
        }
        most = most.min((values[probe] - 1).checked_div(extent.saturating_sub(1)).unwrap_or(u64::MAX));
    }
    // Only an extent above 1 and below the cap says how large a block is.
    let is_pinned = extents.values().any(|&extent| extent > 1 && Some(extent) != cap);
    let size = [least.checked_next_power_of_two()?, least].into_iter().find(|&size| size <= most && is_pinned)?;
    let blocks = if size == 1 { product.clone() } else { format!("ceil_div({product}, {size})") };
    Some(cap.map_or(blocks.clone(), |cap| format!("min({blocks}, {cap})")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_y_or_z_axis_is_short_and_a_bare_size_is_left_out() {
        let space = &Space::of(&crate::target::built_in(|name| name == "torch/flip").unwrap()[0]).unwrap();
        let probe = |[outer, length, inner]: [u32; 3]| {
            let sizes = [("outer", outer), ("length", length), ("inner", inner)];
            let sizes = sizes.map(|(dim, n)| (dim.into(), n.to_string()));
            let case = crate::search::given::build_case(space, &sizes, &[], 0).unwrap();
            let grids = vec![("kernel".into(), [inner.div_ceil(32), outer * length, outer])];
            (space.manifest.admit(&case).ok().unwrap(), crate::runner::Survey { grids, ..Default::default() })
        };
        let (all, short) = fit(space, &[[2, 3, 64], [5, 7, 4099], [11, 2, 70_001], [3, 13, 33]].map(probe));
        assert_eq!(all, ["outer * length", "ceil_div(inner, 32)"]);
        assert_eq!(short, ["outer * length"]);
    }

    #[test]
    fn a_block_size_and_a_cap_are_read_off_the_extents() {
        let values = vec![35, 91, 28_693, 910_013, 27_000_033];
        let fit = |grid: &dyn Fn(u64) -> u64, cap| {
            formula(&("n".into(), values.clone()), &values.iter().map(|&n| grid(n)).enumerate().collect(), cap)
        };
        assert_eq!(fit(&|n| n.div_ceil(96), None).unwrap(), "ceil_div(n, 96)");
        assert_eq!(fit(&|n| n.div_ceil(256).min(432), None), None);
        assert_eq!(fit(&|n| n.div_ceil(256).min(432), Some(432)).unwrap(), "min(ceil_div(n, 256), 432)");
        assert_eq!(fit(&|n| n.isqrt(), None), None);
    }
}
