//! The classes of case in which kernels tend to break, counted so that a report can show the gaps.

use serde::{Deserialize, Serialize};

use crate::model::case::Case;
use crate::model::tensor::DType;
use crate::target::Target;

pub const EDGE_CLASSES: [&str; 9] =
    ["batch 1", "batch 2", "batch 3", "strided", "offset", "empty", "invalid index", "above 65535", HUGE];
const HUGE: &str = "above 2^31";

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Edge {
    pub tried: u64,
    pub failed: u64,
}

/// For each class, whether the target promises to handle it.
pub fn promised_edges(target: &Target) -> [bool; EDGE_CLASSES.len()] {
    let (promise, mut dims) = (&target.manifest.promise, target.schema().vars.iter().filter(|var| var.is_dim));
    let layouts: Vec<&str> = promise.layouts.iter().flat_map(|layouts| layouts.names()).collect();
    let (strided, offset) = (layouts.iter().any(|name| *name != "offset"), layouts.contains(&"offset"));
    [true, true, true, strided, offset, dims.any(|dim| dim.min == 0), promise.invalid_indices, true, true]
}

/// All that a summary counts of a case.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tags {
    pub digest: u64,
    pub dtype: DType,
    /// A bit for each class that it is in.
    classes: u16,
}

impl Tags {
    pub fn of(target: &Target, case: &Case) -> Self {
        let classes = classes(target, case).into_iter().rfold(0, |bits, is| bits << 1 | u16::from(is));
        Self { digest: case.digest(), dtype: case.dtype, classes }
    }

    pub fn classes(self) -> impl Iterator<Item = &'static str> {
        (0..EDGE_CLASSES.len()).filter(move |bit| self.classes >> bit & 1 == 1).map(|bit| EDGE_CLASSES[bit])
    }

    /// One of its buffers really holds more than 2^31 elements.
    pub fn is_huge(self) -> bool {
        self.classes().any(|class| class == HUGE)
    }
}

/// For each class, whether the case is in it.
fn classes(target: &Target, case: &Case) -> [bool; EDGE_CLASSES.len()] {
    let batch = case.dims.get("batch").or(case.dims.values().next()).copied();
    let layouts = || case.tensors.values().map(|tensor| &tensor.layout).filter(|layout| layout.numel() > 0);
    let is_invalid = || target.manifest.admit(case).is_ok_and(|sizes| target.manifest.flaw(case, &sizes).is_some());
    [
        batch == Some(1),
        batch == Some(2),
        batch == Some(3),
        layouts().any(|layout| !layout.is_row_major()),
        layouts().any(|layout| layout.offset > 0),
        case.has_empty_dim(),
        target.manifest.promise.invalid_indices && is_invalid(),
        case.dims.values().any(|&n| n > 65535),
        target.is_huge(case),
    ]
}
