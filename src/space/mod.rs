//! The space of cases that a target promises to handle. The generator and the shrinker move
//! through it, and know nothing else about the target.

mod crop;
mod domain;
mod quantity;
mod walk;

use crate::case::{Case, Placement};
use crate::error::{Error, Result};
use crate::manifest::{Init, Layouts, Manifest};
use crate::op::{Invalid, Role, Schema, Sizes};
use crate::tensor::{DType, Fill, Layout, Style, Tensor};

pub use crop::{Budget, Cropper, Part};
pub use domain::Domain;
pub use quantity::{BOUNDARIES, Quantity, Subject, boundary_name};
pub use walk::Walk;

#[derive(Debug)]
pub struct Space {
    pub manifest: Manifest,
    /// Small valid values of the variables, for each promised dtype.
    bases: Vec<Vec<i64>>,
    rules: walk::Rules,
    pub quantities: Vec<Quantity>,
    /// The launches' block sizes, where they vary. They steer the generator and explain nothing.
    pub blocks: Vec<Quantity>,
    /// Numbers that the manifest and the kernel compare with, in order.
    pub constants: Vec<u64>,
    /// The kernel's alone, with their signs and fractions: candidates for the data.
    pub values: Vec<f64>,
}

/// Why a case is not for this target.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// It is no case of the op at all.
    Malformed(String),
    /// It is a case of the op that this kernel never promised to handle.
    Unpromised(String),
    Broken(Error),
}

impl Refusal {
    pub fn into_error(self) -> Error {
        match self {
            Self::Malformed(why) => Error::input(why),
            Self::Unpromised(why) => Error::input(format!("the case is outside what the target promises: {why}")),
            Self::Broken(error) => error,
        }
    }
}

impl Space {
    /// `values` are the constants that the kernel compares with.
    pub fn new(manifest: Manifest, mut values: Vec<f64>) -> Result<Self> {
        values.sort_by(f64::total_cmp);
        values.dedup();
        let kernel_constants = values.iter().filter(|value| value.fract() == 0.0).map(|value| value.abs() as u64);
        let schema = &manifest.op.schema;
        let controls = manifest.launches.iter().flat_map(|launch| launch.controls());
        let formulas = controls.chain(&schema.requires).chain(schema.lets().map(|(_, formula)| formula));
        let own = formulas.flat_map(|formula| formula.constants()).filter_map(|c| c.try_into().ok());
        let mut constants: Vec<u64> = own.chain(kernel_constants).filter(|c| (2..1 << 40).contains(c)).collect();
        constants.sort_unstable();
        constants.dedup();
        let (quantities, blocks) = (quantity::all(&manifest)?, quantity::blocks(&manifest));
        let mut space =
            Self { quantities, blocks, rules: walk::Rules::of(schema), manifest, bases: Vec::new(), constants, values };
        let bases = space.manifest.promise.dtypes.iter().map(|&dtype| walk::find_base(&space, dtype));
        space.bases = bases.collect::<Result<_>>()?;
        Ok(space)
    }

    pub fn schema(&self) -> &Schema {
        &self.manifest.op.schema
    }

    pub fn base(&self, dtype: DType) -> &[i64] {
        let promised = self.manifest.promise.dtypes.iter().position(|&own| own == dtype);
        &self.bases[promised.unwrap_or(0)]
    }

    /// The sizes that follow from `vars`, if those are valid.
    pub fn sizes(&self, vars: &[i64], dtype: DType, layouts: &[&Layout]) -> std::result::Result<Sizes, Invalid> {
        let sizes = self.schema().sizes(vars, dtype, layouts)?;
        self.check_domains(&sizes, dtype).map(|()| sizes)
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
        self.sizes(vars, dtype, &layouts.iter().collect::<Vec<_>>()).is_ok().then_some(layouts)
    }

    /// The values of an admitted case's variables, in the schema's order.
    pub fn vars_of(&self, case: &Case) -> Vec<i64> {
        self.schema().vars.iter().filter_map(|var| case.var(&var.name)).collect()
    }

    /// `tensors` are the inputs and outputs, in the schema's order.
    pub fn assemble(&self, vars: &[i64], dtype: DType, tensors: Vec<Tensor>, placement: Placement) -> Case {
        let schema = self.schema();
        let named = |dims: bool| {
            let chosen = schema.vars.iter().zip(vars).filter(|(var, _)| var.is_dim == dims);
            chosen.map(|(var, &value)| (var.name.clone(), value)).collect()
        };
        let tensors = schema.operands().map(|decl| decl.name.clone()).zip(tensors).collect();
        Case { op: self.manifest.op.name.clone(), dims: named(true), params: named(false), dtype, tensors, placement }
    }

    /// The same case in another type, with listed values rounded to it.
    pub fn retyped(&self, case: &Case, dtype: DType) -> Case {
        let mut case = Case { dtype, ..case.clone() };
        for decl in self.schema().operands().filter(|decl| decl.dtype.is_none()) {
            let tensor = &mut case.tensors[&decl.name];
            if let Some(Fill::Floats { bits }) = &tensor.fill {
                let converted = bits.iter().map(|&bits| dtype.encode(tensor.dtype.decode(bits)));
                tensor.fill = Some(Fill::literal(dtype, converted.collect()));
            }
            tensor.dtype = dtype;
        }
        case
    }

    /// Checks that `case` is in the space. Its index values may still be invalid: see [`Self::flaw`].
    pub fn admit(&self, case: &Case) -> std::result::Result<Sizes, Refusal> {
        self.check_names(case).map_err(Refusal::Malformed)?;
        let (schema, promise) = (self.schema(), &self.manifest.promise);
        if !promise.dtypes.contains(&case.dtype) {
            return Err(Refusal::Unpromised(format!("it does not take {}", case.dtype)));
        }
        let layout_of = |(index, init): (usize, &Init)| {
            let from = if let Init::InPlace(input) = init { *input } else { index };
            Some(&case.tensors.get(&schema.tensors[from].name)?.layout)
        };
        let layouts: Vec<&Layout> = self.manifest.init.iter().enumerate().map_while(layout_of).collect();
        let sizes = self.sizes(&self.vars_of(case), case.dtype, &layouts).map_err(|invalid| match invalid {
            Invalid::Broken(error) => Refusal::Broken(error),
            Invalid::Unmet(rule) if rule < self.manifest.op_requires => Refusal::Malformed(schema.describe(&invalid)),
            _ => Refusal::Unpromised(schema.describe(&invalid)),
        })?;
        for (decl, layouts) in schema.operands().zip(&promise.layouts) {
            let (name, tensor) = (&decl.name, &case.tensors[&decl.name]);
            let (shape, dtype) = (sizes.shape(decl), decl.dtype(case.dtype));
            if tensor.layout.shape != shape {
                return Err(Refusal::Malformed(format!(
                    "`{name}` has shape {:?}, but the dims give {shape:?}",
                    tensor.layout.shape
                )));
            } else if tensor.dtype != dtype {
                return Err(Refusal::Unpromised(format!("it takes `{name}` as {dtype}, not {}", tensor.dtype)));
            } else if tensor.layout.numel() > 0 && !layouts.allow(&tensor.layout.style(), &shape) {
                return Err(Refusal::Unpromised(format!(
                    "it does not take `{name}` with these strides or this offset"
                )));
            }
        }
        self.check_values(case, &sizes).map(|()| sizes)
    }

    fn check_names(&self, case: &Case) -> std::result::Result<(), String> {
        let (op, schema) = (&self.manifest.op.name, self.schema());
        if case.op != *op {
            return Err(format!("the case is for the op `{}`, and the target for `{op}`", case.op));
        }
        if let Some(var) = schema.vars.iter().find(|var| case.var(&var.name).is_none()) {
            return Err(format!("the case gives no `{}`", var.name));
        }
        for decl in schema.operands() {
            let name = &decl.name;
            let tensor = case.tensors.get(name).ok_or_else(|| format!("the case has no tensor `{name}`"))?;
            tensor.validate().map_err(|why| format!("tensor `{name}`: {why}"))?;
            if tensor.fill.is_some() != (decl.role == Role::Input)
                || (tensor.fill.is_none() && !tensor.patches.is_empty())
            {
                return Err(format!("tensor `{name}`: inputs have a fill, and outputs have none"));
            }
        }
        if case.dims.len() + case.params.len() > schema.vars.len() || case.tensors.len() > schema.operands().count() {
            return Err(format!("the case has dims, params or tensors that `{op}` does not declare"));
        }
        Ok(())
    }
}
