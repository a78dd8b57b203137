//! The classes of case in which kernels tend to break, counted so that a report can show the gaps.

use serde::{Deserialize, Serialize};

use crate::case::Case;
use crate::target::Target;

pub const EDGE_CLASSES: [&str; 9] =
    ["batch 1", "batch 2", "batch 3", "strided", "offset", "empty", "invalid index", "above 65535", "above 2^31"];

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Edge {
    pub tried: u64,
    pub failed: u64,
}

/// For each class, whether the target promises to handle it.
pub(super) fn promised(target: &Target) -> [bool; EDGE_CLASSES.len()] {
    let (promise, mut dims) = (&target.manifest().promise, target.space.schema().vars.iter().filter(|var| var.is_dim));
    let layouts: Vec<&str> = promise.layouts.iter().flat_map(|layouts| layouts.names()).collect();
    let (strided, offset) = (layouts.iter().any(|name| *name != "offset"), layouts.contains(&"offset"));
    [true, true, true, strided, offset, dims.any(|dim| dim.min == 0), promise.invalid_indices, true, true]
}

/// For each class, whether the case is in it. `largest` is its largest buffer, in elements.
pub(super) fn classes(target: &Target, case: &Case, largest: u64) -> [bool; EDGE_CLASSES.len()] {
    let batch = case.dims.get("batch").or(case.dims.values().next()).copied();
    let layouts = || case.tensors.values().map(|tensor| &tensor.layout).filter(|layout| layout.numel() > 0);
    let is_invalid = || target.space.admit(case).is_ok_and(|sizes| target.space.flaw(case, &sizes).is_some());
    [
        batch == Some(1),
        batch == Some(2),
        batch == Some(3),
        layouts().any(|layout| !layout.is_row_major()),
        layouts().any(|layout| layout.offset > 0),
        case.dims.values().any(|&n| n == 0),
        target.manifest().promise.invalid_indices && is_invalid(),
        case.dims.values().any(|&n| n > 65535),
        largest > 1 << 31,
    ]
}
