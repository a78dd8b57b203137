//! The space of cases that a target promises to handle. The generator and the shrinker move
//! through it, and know nothing else about the target.

mod quantity;
mod walk;

use std::sync::Arc;

use crate::model::case::Case;
use crate::model::error::Result;
use crate::model::op::{Role, Schema, Sizes};
use crate::model::tensor::{DType, Layout, Style};
use crate::target::manifest::{Layouts, Manifest};
use crate::target::{Constants, Target};

pub use quantity::{BOUNDARIES, Quantity, Subject, boundary_name};
pub use walk::Walk;

#[derive(Debug)]
pub struct Space {
    pub manifest: Arc<Manifest>,
    /// Small valid values of the variables, for each promised dtype.
    bases: Vec<Vec<i64>>,
    rules: walk::Rules,
    pub quantities: Vec<Quantity>,
    /// The launches' block sizes, where they vary. They steer the generator and explain nothing.
    pub blocks: Vec<Quantity>,
    /// The dims along which the op does its work: those that are not separable, if any others are.
    pub working_dims: Vec<usize>,
    /// Numbers that the manifest and the kernel compare with, in order.
    pub constants: Vec<u64>,
    /// The code's alone, by what it compares them with.
    pub compared: Constants,
}

impl Space {
    /// Fails if no small case meets the target's constraints.
    pub fn of(target: &Target) -> Result<Self> {
        Self::new(target.manifest.clone(), Constants::of(target))
    }

    pub fn new(manifest: Arc<Manifest>, compared: Constants) -> Result<Self> {
        let whole = compared.all.iter().filter(|value| value.fract() == 0.0);
        let kernel_constants = whole.map(|value| value.abs() as u64).chain(compared.of_sizes.iter().copied());
        let schema = &manifest.op.schema;
        let controls = manifest.launches.iter().flat_map(|launch| launch.controls());
        let formulas = controls.chain(&schema.requires).chain(schema.lets().map(|(_, formula)| formula));
        let own = formulas.flat_map(|formula| formula.constants()).filter_map(|c| c.try_into().ok());
        let mut constants: Vec<u64> = own.chain(kernel_constants).filter(|c| (2..1 << 40).contains(c)).collect();
        constants.sort_unstable();
        constants.dedup();
        let (quantities, blocks) = (quantity::all(&manifest)?, quantity::blocks(&manifest));
        let cuts = manifest.callable.iter().flat_map(|callable| &callable.cuts);
        let separable = Vec::from_iter(cuts.filter(|cut| cut.reach.is_none()).map(|cut| cut.var));
        let is_working = |var: &usize| schema.vars[*var].is_dim && !separable.is_empty() && !separable.contains(var);
        let mut space = Self {
            working_dims: (0..schema.vars.len()).filter(is_working).collect(),
            quantities,
            blocks,
            rules: walk::Rules::of(schema),
            manifest,
            bases: Vec::new(),
            constants,
            compared,
        };
        let bases = space.manifest.promise.dtypes.iter().map(|&dtype| walk::find_base(&space, dtype));
        space.bases = bases.collect::<Result<_>>()?;
        Ok(space)
    }

    /// What `narrow` leaves of this space, which must be `target`'s. Fails if no small case is left in it.
    pub fn narrowed(&self, target: &Target, narrow: impl FnOnce(&mut Manifest)) -> Result<Self> {
        let mut manifest = Manifest::new(&target.spec)?;
        manifest.op.schema.vars.clone_from(&self.schema().vars);
        narrow(&mut manifest);
        Self::new(Arc::new(manifest), Default::default())
    }

    pub fn schema(&self) -> &Schema {
        &self.manifest.op.schema
    }

    /// The first input of each pass, by its position among the operands. Host code often picks its kernel by that
    /// one, and takes the others on trust.
    pub fn leading_inputs(&self) -> Vec<usize> {
        let own = self.manifest.callable.as_ref().map_or(usize::MAX, |callable| callable.own);
        let gradient = self.schema().operands().enumerate().skip(own).find(|(_, decl)| decl.role == Role::Input);
        [0].into_iter().chain(gradient.map(|(index, _)| index)).collect()
    }

    /// Whether the case's type and variables are within this space's ranges.
    pub fn holds_sizes_of(&self, case: &Case) -> bool {
        let mut vars = self.schema().vars.iter().zip(self.manifest.vars_of(case));
        self.manifest.promise.dtypes.contains(&case.dtype)
            && vars.all(|(var, value)| (var.min..=var.max).contains(&value))
    }

    pub fn base(&self, dtype: DType) -> &[i64] {
        let promised = self.manifest.promise.dtypes.iter().position(|&own| own == dtype);
        &self.bases[promised.unwrap_or(0)]
    }

    /// The layouts that take least memory, if they are valid: each input is broadcast along its
    /// longest axis, where the target allows that.
    pub fn leanest(&self, vars: &[i64], dtype: DType, sizes: &Sizes) -> Option<Vec<Layout>> {
        let lean = |(decl, allowed): (_, &Layouts)| {
            let shape = sizes.shape(decl);
            let mut style = Style::contiguous(shape.len());
            if let Some(&axis) = allowed.broadcast.iter().max_by_key(|&&axis| shape[axis]) {
                style.gaps[axis] = None;
            }
            style.layout(&shape)
        };
        let layouts: Vec<Layout> =
            self.schema().operands().zip(&self.manifest.promise.layouts).map(lean).collect::<Option<_>>()?;
        self.manifest.sizes(vars, dtype, &layouts.iter().collect::<Vec<_>>()).is_ok().then_some(layouts)
    }
}
