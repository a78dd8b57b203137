//! The case that one tile of a large case makes on its own.

use super::Manifest;
use crate::model::case::Case;
use crate::model::op::{Role, Sizes};
use crate::model::tensor::{Fill, Tile};

/// The most elements and operations in a tile, which every reference takes whole.
const MAX_ELEMENTS: u64 = 1 << 20;
const MAX_WORK: u64 = 1 << 26;

pub struct Tiling {
    pub dim: usize,
    pub slices: u64,
    /// The first tile. It keeps the strides of the whole case, and so its values.
    pub case: Case,
    /// With the strides of contiguous tensors.
    pub sizes: Sizes,
    pub work: u64,
}

impl Manifest {
    /// `None` unless all the inputs repeat alike along one dim, and an output has that dim.
    pub fn tiling(&self, case: &Case) -> Option<Tiling> {
        let schema = self.schema();
        let (first, tile) = schema.operands().find_map(|decl| Some((decl, case.tensors[&decl.name].tile?)))?;
        let (dim, slices) = (first.shape[tile.axis].bare_slot().filter(|&slot| slot < case.dims.len())?, tile.slices);
        let mut vars = self.vars_of(case);
        let outputs = || schema.operands().filter(|decl| decl.role == Role::Output);
        let has_fixed_shapes = outputs().all(|decl| !decl.any_shape && decl.rows_used.is_none());
        let shows = outputs().any(|decl| decl.axis_of(dim).is_some());
        if !(has_fixed_shapes && shows && schema.is_plain_axis(dim)) || slices >= vars[dim] as u64 {
            return None;
        }
        let mut small = case.clone();
        for (decl, axis) in schema.operands().filter_map(|decl| Some((decl, decl.axis_of(dim)?))) {
            let tensor = &mut small.tensors[&decl.name];
            let is_constant = tensor.fill.as_ref().and_then(Fill::literal_len) == Some(1);
            let repeats = tensor.tile == Some(Tile { axis, slices }) || is_constant || tensor.layout.strides[axis] == 0;
            if decl.role == Role::Input && !(repeats && tensor.patches.is_empty()) {
                return None;
            }
            tensor.layout.shape[axis] = slices;
        }
        (vars[dim], small.dims[&schema.vars[dim].name]) = (slices as i64, slices as i64);
        let sizes = schema.sizes(&vars, case.dtype, &[]).ok()?;
        let work = schema.work(&sizes).ok().filter(|&work| work <= MAX_WORK)?;
        let elements: u64 = schema.tensors.iter().map(|decl| sizes.numel(decl)).sum();
        (elements <= MAX_ELEMENTS).then_some(Tiling { dim, slices, case: small, sizes, work })
    }
}
