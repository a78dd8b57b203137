//! The variables of an op and all that follows from them: derived sizes, shapes, constraints.
//!
//! A manifest extends its op's schema with more of the same.

use super::{Named, Reals, Var};
use crate::model::error::{Error, Result};
use crate::model::formula::{Formula, Scope};
use crate::model::tensor::{DType, Layout};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Input,
    Output,
    Scratch,
}

#[derive(Clone, Debug, Default)]
pub struct TensorDecl {
    pub name: String,
    pub role: Role,
    pub shape: Vec<Formula>,
    /// `None` follows the case's dtype.
    pub dtype: Option<DType>,
    /// Valid values, as `[low, high)`: one range for all, or one for each column of the last axis.
    pub ranges: Vec<[Formula; 2]>,
    /// A valid value outside the range, such as a label to ignore.
    pub also: Option<i64>,
    /// Its values rise from 0 to this.
    pub offsets: Option<Formula>,
    /// The floats that it may hold, if its range has fractions or a log scale.
    pub reals: Option<Reals>,
    /// It has no other layout, whatever the target promises.
    pub contiguous: bool,
    /// The reference gives this output's shape, case by case. `shape` is then `[0]`.
    pub any_shape: bool,
    /// Negative indices count from the end.
    pub wraps: bool,
    pub unique_rows: bool,
    /// A kernel need not produce this output, or take this input.
    pub optional: bool,
    /// No launch of the manifest is given it.
    pub left_out: bool,
    /// The reference's cost for one element.
    pub terms: Option<Formula>,
    /// The input whose zeros cost the reference nothing when it is sparse.
    pub sparse_in: Option<String>,
    /// The reference computes whole rows only.
    pub whole_rows: bool,
    /// The output that says how many of this one's rows are meant.
    pub rows_used: Option<String>,
    /// Its first slot. They are `sizeof`, `numel`, `span`, then `shape` and `stride` for each axis.
    pub(super) slot: usize,
}

impl TensorDecl {
    pub fn dtype(&self, of_case: DType) -> DType {
        self.dtype.unwrap_or(of_case)
    }

    /// The axis that is just this dim.
    pub fn axis_of(&self, dim: usize) -> Option<usize> {
        self.shape.iter().position(|axis| axis.bare_slot() == Some(dim))
    }

    /// Whether it is an input whose values stay valid when they repeat.
    pub fn may_repeat(&self) -> bool {
        self.role == Role::Input && self.offsets.is_none() && !self.unique_rows && self.ranges.len() <= 1
    }

    pub fn stride_slot(&self, axis: usize) -> usize {
        self.slot + 4 + 2 * axis
    }
}

#[derive(Clone, Debug)]
enum Step {
    Let(Formula),
    Tensor(usize),
}

#[derive(Clone, Debug, Default)]
pub struct Schema {
    pub scope: Scope,
    pub vars: Vec<Var>,
    pub tensors: Vec<TensorDecl>,
    pub requires: Vec<Formula>,
    /// Operations beyond one for each element: the op's, and the kernel's.
    pub work: Vec<Formula>,
    steps: Vec<Step>,
    /// For each slot, the variables that it depends on, as a bit set.
    depends: Vec<u64>,
}

/// Why some values of the variables make no case.
#[derive(Clone, Debug)]
pub enum Invalid {
    Range(usize),
    Unmet(usize),
    Shape(usize),
    /// A tensor's elements have no valid values, or too few distinct ones.
    Domain(usize),
    /// A formula failed although no constraint excludes the values: the author's error.
    Broken(Error),
}

/// The value of every slot.
#[derive(Clone, Debug, Default)]
pub struct Sizes(pub Vec<i128>);

impl Sizes {
    pub fn numel(&self, tensor: &TensorDecl) -> u64 {
        self.0[tensor.slot + 1] as u64
    }

    pub fn bytes(&self, tensor: &TensorDecl) -> u64 {
        (self.0[tensor.slot] * self.0[tensor.slot + 2]) as u64
    }

    pub fn shape(&self, tensor: &TensorDecl) -> Vec<u64> {
        (0..tensor.shape.len()).map(|axis| self.0[tensor.stride_slot(axis) - 1] as u64).collect()
    }
}

impl Schema {
    pub const MAX_TENSORS: usize = 32;

    pub(super) fn with_vars(vars: Vec<Var>) -> Self {
        let mut schema = Self::default();
        for (i, var) in vars.iter().enumerate() {
            schema.add_slot(var.name.clone(), 1 << i);
            schema.scope.lists.extend(var.numbers().map(|numbers| (i, numbers)));
        }
        schema.add_slot("sizeof(dtype)".into(), 0);
        Self { vars, ..schema }
    }

    fn add_slot(&mut self, name: String, depends: u64) {
        self.scope.names.insert(name);
        self.depends.push(depends);
    }

    pub(super) fn add_let(&mut self, name: &str, formula: Formula) {
        self.add_slot(name.into(), self.depends_on(&formula));
        self.steps.push(Step::Let(formula));
    }

    pub(super) fn add_tensor(&mut self, mut tensor: TensorDecl) {
        tensor.slot = self.scope.names.len();
        let name = &tensor.name;
        let all = tensor.shape.iter().fold(0, |all, axis| all | self.depends_on(axis));
        self.add_slot(format!("sizeof({name})"), 0);
        self.add_slot(format!("{name}.numel"), all);
        self.add_slot(format!("{name}.span"), all);
        for (axis, extent) in tensor.shape.iter().enumerate() {
            self.add_slot(format!("{name}.shape[{axis}]"), self.depends_on(extent));
            self.add_slot(format!("{name}.stride[{axis}]"), all);
        }
        self.steps.push(Step::Tensor(self.tensors.len()));
        self.tensors.push(tensor);
    }

    pub fn depends_on(&self, formula: &Formula) -> u64 {
        formula.slots().into_iter().fold(0, |all, slot| all | self.depends[slot])
    }

    /// Whether a dim is only ever a whole axis, once in a tensor, and no range of values follows it.
    pub fn is_plain_axis(&self, dim: usize) -> bool {
        let follows = |formula: &_| self.depends_on(formula) >> dim & 1 == 1;
        self.operands().all(|decl| {
            let axes: Vec<_> = decl.shape.iter().filter(|axis| follows(axis)).collect();
            let has_order = decl.offsets.is_some() && !axes.is_empty();
            axes.len() <= 1
                && axes.iter().all(|axis| axis.bare_slot() == Some(dim))
                && !has_order
                && !decl.ranges.iter().flatten().any(follows)
        })
    }

    pub fn tensor_index(&self, name: &str) -> Option<usize> {
        self.tensors.iter().position(|tensor| tensor.name == name)
    }

    /// The inputs and outputs, which come before all scratch.
    pub fn operands(&self) -> impl Iterator<Item = &TensorDecl> {
        self.tensors.iter().filter(|tensor| tensor.role != Role::Scratch)
    }

    /// Names and formulas of the derived sizes.
    pub fn lets(&self) -> impl Iterator<Item = (&str, &Formula)> {
        let mut slot = self.vars.len() + 1;
        self.steps.iter().filter_map(move |step| match step {
            Step::Let(formula) => {
                slot += 1;
                Some((self.scope.names[slot - 1].as_str(), formula))
            }
            Step::Tensor(index) => {
                slot += 3 + 2 * self.tensors[*index].shape.len();
                None
            }
        })
    }

    /// The dims, the parameters and the derived sizes, each with its slot.
    pub fn named_slots(&self) -> impl Iterator<Item = (&str, usize)> {
        let all = self.scope.names.iter().enumerate().map(|(slot, name)| (name.as_str(), slot));
        all.filter(|(name, _)| !name.contains(['.', '(']))
    }

    /// Their values, in the same order.
    pub fn named_sizes(&self, sizes: &Sizes) -> Vec<Named<'_>> {
        let value =
            |slot: usize| self.vars.get(slot).map_or(Named::Whole(sizes.0[slot]), |var| var.named(sizes.0[slot]));
        self.named_slots().map(|(_, slot)| value(slot)).collect()
    }

    /// Evaluates every slot and checks no constraint. Tensors past `layouts` are contiguous.
    pub fn measure(&self, vars: &[i64], dtype: DType, layouts: &[&Layout]) -> std::result::Result<Sizes, Invalid> {
        let mut env = Vec::with_capacity(self.scope.names.len());
        env.extend(vars.iter().map(|&value| i128::from(value)));
        env.push(dtype.size().into());
        for step in &self.steps {
            let done = env.len();
            let outcome = match step {
                Step::Let(formula) => formula.int(&env).map(|value| env.push(value)).map_err(Invalid::Broken),
                Step::Tensor(index) => self.measure_tensor(*index, dtype, layouts.get(*index).copied(), &mut env),
            };
            if let Err(invalid) = outcome {
                let ready = |rule: &Formula| rule.slots().iter().all(|&slot| slot < done);
                let excuse = self.requires.iter().position(|rule| ready(rule) && rule.holds(&env) == Ok(false));
                return Err(excuse.map_or(invalid, Invalid::Unmet));
            }
        }
        Ok(Sizes(env))
    }

    fn measure_tensor(
        &self,
        index: usize,
        dtype: DType,
        layout: Option<&Layout>,
        env: &mut Vec<i128>,
    ) -> std::result::Result<(), Invalid> {
        let tensor = &self.tensors[index];
        env.extend([tensor.dtype(dtype).size().into(), 1, 1]);
        for extent in &tensor.shape {
            let extent = extent.int(env).map_err(Invalid::Broken)?;
            env.extend([extent, 0]);
        }
        let (mut numel, mut inner) = (1, 1i128);
        for axis in (0..tensor.shape.len()).rev() {
            let at = tensor.stride_slot(axis);
            let extent = env[at - 1];
            env[at] = layout.and_then(|layout| layout.strides.get(axis)).map_or(inner, |&s| s.into());
            inner = inner.saturating_mul(extent.max(1));
            if extent < 0 || inner > 1 << 48 {
                return Err(Invalid::Shape(index));
            }
            numel *= extent;
        }
        env[tensor.slot + 1] = numel;
        env[tensor.slot + 2] = layout.map_or(numel, |layout| layout.span().into());
        Ok(())
    }

    /// Evaluates every slot and checks the variables' ranges and the constraints.
    pub fn sizes(&self, vars: &[i64], dtype: DType, layouts: &[&Layout]) -> std::result::Result<Sizes, Invalid> {
        let outside = |(var, value): (&Var, &i64)| !(var.min..=var.max).contains(value);
        if let Some(var) = self.vars.iter().zip(vars).position(outside) {
            return Err(Invalid::Range(var));
        }
        let sizes = self.measure(vars, dtype, layouts)?;
        let mut broken = None;
        for (i, rule) in self.requires.iter().enumerate() {
            match rule.holds(&sizes.0) {
                Ok(true) => {}
                Ok(false) => return Err(Invalid::Unmet(i)),
                Err(error) => broken = Some(error),
            }
        }
        broken.map_or(Ok(sizes), |error| Err(Invalid::Broken(error)))
    }

    pub fn bytes(&self, sizes: &Sizes) -> u64 {
        self.tensors.iter().map(|tensor| sizes.bytes(tensor)).sum()
    }

    /// A rough count of the operations that a kernel needs.
    pub fn work(&self, sizes: &Sizes) -> Result<u64> {
        let extra = self.work.iter().try_fold(0i128, |all, work| Ok(all.saturating_add(work.int(&sizes.0)?)))?;
        let elements: u64 = self.tensors.iter().map(|tensor| sizes.numel(tensor)).sum();
        Ok(elements + extra.clamp(0, 1 << 62) as u64)
    }

    pub fn describe(&self, invalid: &Invalid) -> String {
        match invalid {
            Invalid::Range(var) => {
                let Var { name, min, max, .. } = &self.vars[*var];
                format!("`{name}` must be from {min} to {max}")
            }
            Invalid::Unmet(rule) => format!("`{}` does not hold", self.requires[*rule]),
            Invalid::Shape(tensor) => {
                format!("`{}` has a negative extent, or over 2^48 elements", self.tensors[*tensor].name)
            }
            Invalid::Domain(tensor) => {
                format!("`{}` has too few valid values, or more than its type holds", self.tensors[*tensor].name)
            }
            Invalid::Broken(error) => error.to_string(),
        }
    }
}
