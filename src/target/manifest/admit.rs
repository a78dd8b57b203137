//! Which cases a target promises to handle.

use super::{Init, Manifest};
use crate::model::case::{Case, Placement};
use crate::model::error::Error;
use crate::model::op::{Invalid, Role, Schema, Sizes, Var};
use crate::model::tensor::{DType, Fill, Layout, Tensor};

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

impl Manifest {
    pub fn schema(&self) -> &Schema {
        &self.op.schema
    }

    /// The sizes that follow from `vars`, if those are valid.
    pub fn sizes(&self, vars: &[i64], dtype: DType, layouts: &[&Layout]) -> std::result::Result<Sizes, Invalid> {
        let sizes = self.schema().sizes(vars, dtype, layouts)?;
        self.check_domains(&sizes, dtype).map(|()| sizes)
    }

    /// The values of an admitted case's variables, in the schema's order. An unknown choice counts as the first.
    pub fn vars_of(&self, case: &Case) -> Vec<i64> {
        let chosen = |var: &Var| var.choices.iter().position(|own| Some(own) == case.choices.get(&var.name));
        let value = |var: &Var| {
            if var.choices.is_empty() { case.var(&var.name) } else { Some(chosen(var).unwrap_or(0) as i64) }
        };
        self.schema().vars.iter().filter_map(value).collect()
    }

    /// `tensors` are the inputs and outputs, in the schema's order.
    pub fn assemble(&self, vars: &[i64], dtype: DType, tensors: Vec<Tensor>, placement: Placement) -> Case {
        let schema = self.schema();
        let named = |dims: bool| {
            let chosen = schema.vars.iter().zip(vars).filter(|(var, _)| var.is_dim == dims && var.choices.is_empty());
            chosen.map(|(var, &value)| (var.name.clone(), value)).collect()
        };
        let tensors = schema.operands().map(|decl| decl.name.clone()).zip(tensors).collect();
        let choice = |(var, &at): (&Var, &i64)| Some((var.name.clone(), var.choices.get(at as usize)?.clone()));
        let (choices, generated) = (schema.vars.iter().zip(vars).filter_map(choice).collect(), Default::default());
        Case {
            op: self.op.name.clone(),
            dims: named(true),
            params: named(false),
            choices,
            dtype,
            tensors,
            generated,
            placement,
        }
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
        let (schema, promise) = (self.schema(), &self.promise);
        if !promise.dtypes.contains(&case.dtype) {
            return Err(Refusal::Unpromised(format!("it does not take {}", case.dtype)));
        }
        if let Some(var) =
            schema.vars.iter().find(|var| case.choices.get(&var.name).is_some_and(|own| !var.choices.contains(own)))
        {
            return Err(Refusal::Unpromised(format!(
                "{} is not among the values of `{}`",
                case.choices[&var.name], var.name
            )));
        }
        let layout_of = |(index, init): (usize, &Init)| {
            let from = if let Init::InPlace(input) = init { *input } else { index };
            Some(&case.tensors.get(&schema.tensors[from].name)?.layout)
        };
        let layouts: Vec<&Layout> = self.init.iter().enumerate().map_while(layout_of).collect();
        let sizes = self.sizes(&self.vars_of(case), case.dtype, &layouts).map_err(|invalid| match invalid {
            Invalid::Broken(error) => Refusal::Broken(error),
            Invalid::Unmet(rule) if rule < self.op_requires => Refusal::Malformed(schema.describe(&invalid)),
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
        let (op, schema) = (&self.op.name, self.schema());
        if case.op != *op {
            return Err(format!("the case is for the op `{}`, and the target for `{op}`", case.op));
        }
        let is_given = |var: &Var| {
            if var.choices.is_empty() { case.var(&var.name).is_some() } else { case.choices.contains_key(&var.name) }
        };
        if let Some(var) = schema.vars.iter().find(|var| !is_given(var)) {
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
            } else if tensor.tile.is_some() && !decl.may_repeat() {
                return Err(format!("tensor `{name}` has a tile, but its values may not repeat"));
            }
        }
        for (name, before) in &case.generated {
            let is_alike =
                |after: &Tensor| after.fill.is_some() && (after.dtype, &after.layout) == (before.dtype, &before.layout);
            if before.fill.is_none() || before.validate().is_err() || !case.tensors.get(name).is_some_and(is_alike) {
                return Err(format!("the generated `{name}` is not like the input of that name"));
            }
        }
        if case.dims.len() + case.params.len() + case.choices.len() > schema.vars.len()
            || case.tensors.len() > schema.operands().count()
        {
            return Err(format!("the case has dims, params or tensors that `{op}` does not declare"));
        }
        Ok(())
    }
}
