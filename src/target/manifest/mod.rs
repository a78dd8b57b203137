//! A spec once it is checked and its formulas are parsed: how to launch or call a target, and what
//! inputs it promises to handle.

mod admit;
mod callable;
mod domain;
mod launch;
mod profile;
mod promise;
mod rule;
mod tiling;

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use indexmap::IndexMap;

use super::launcher::Launcher;
use super::{Observed, TargetSpec, kernels, signature};
use crate::model::error::{Result, Source};
use crate::model::formula::{Form, Formula};
use crate::model::op::{Name, Op, Precision, PythonFunction, ReferenceKind, Role, TensorDecl};
use crate::model::tensor::DType;

pub use admit::Refusal;
pub use callable::{Callable, CpuSpec, Cut, PythonCode, SlidingSpec};
pub use domain::{Domain, held_within};
pub use launch::{Arg, Launch, LaunchSpec};
pub use profile::{Profile, Runtime};
pub use promise::{Layouts, Promise, ValueClass};
pub use rule::{Rule, RuleSpec};
pub use tiling::Tiling;

/// What nvcc needs to compile a `.cu`.
#[derive(Debug, Default)]
pub struct Build {
    pub includes: Vec<String>,
    pub defines: Vec<String>,
    pub flags: Vec<String>,
}

/// What a writable buffer holds before the first launch.
#[derive(Clone, Debug, Default)]
pub enum Init {
    #[default]
    Poison,
    Value(Formula),
    /// A copy of this input.
    InPlace(usize),
}

#[derive(Debug)]
pub struct Manifest {
    pub source: Arc<Source>,
    /// The op, its schema extended and narrowed by the manifest.
    pub op: Op,
    /// The op's own constraints are the first this many. The rest are the kernel's.
    pub op_requires: usize,
    /// What arguments such as `i32(rows)`, or the lack of one, say about the variables, in words.
    pub cast_limits: Vec<String>,
    /// For each tensor, whether some launch is given it.
    passed: Vec<bool>,
    /// The scratch buffers that the target was seen to allocate for itself, as positions among the tensors.
    pub workspaces: Range<usize>,
    /// What it was seen to allocate and launch.
    pub observed: Observed,
    /// The `.cu` or `.ptx`, relative to the manifest.
    pub code: Option<Name>,
    /// A Python target has this, and no code or launches.
    pub callable: Option<Callable>,
    /// A C++ launcher has this, and code but no launches.
    pub launcher: Option<Launcher>,
    /// The user's own C++ names for some types.
    c_types: IndexMap<DType, Name>,
    /// What makes valid inputs out of generated ones.
    pub prepare: Option<PythonCode>,
    /// The inputs that the target may overwrite.
    pub mutated: Vec<usize>,
    pub build: Build,
    pub promise: Promise,
    pub profile: Profile,
    accumulators: IndexMap<DType, DType>,
    /// What `precision` declares, for every dtype.
    shortcuts: IndexMap<DType, Precision>,
    /// The scratch buffer that a kernel makes non-zero to reject its input.
    pub error_flag: Option<usize>,
    /// One for each tensor.
    pub init: Vec<Init>,
    /// One for each tensor.
    pub rules: Vec<Rule>,
    pub launches: Vec<Launch>,
}

fn accumulators(spec: &TargetSpec, source: &Source) -> Result<IndexMap<DType, DType>> {
    let Some(written) = &spec.accumulator else { return Ok(IndexMap::new()) };
    let chosen = match written.get_ref() {
        Form::Short(all) => DType::ALL.map(|dtype| (dtype, *all)).into(),
        Form::Table(each) => each.clone(),
        Form::List(never) => match *never {},
    };
    if !chosen.values().all(|accumulator| accumulator.is_float()) {
        return Err(source.error(written.span(), "an accumulator is f16, bf16, f32 or f64"));
    }
    Ok(chosen)
}

fn shortcuts(spec: &TargetSpec, source: &Source) -> Result<IndexMap<DType, Precision>> {
    let by_flag = spec.flags.iter().any(|flag| flag.trim_start_matches('-') == "use_fast_math");
    let of = |dtype: DType| {
        let names = spec.precision.as_ref().and_then(|written| match written {
            Form::Short(never) => match *never {},
            Form::List(all) => Some(&all[..]),
            Form::Table(each) => each.get(&dtype).map(Vec::as_slice),
        });
        let [tf32, fast_math, inexact] =
            promise::chosen(names.unwrap_or_default(), "kind of precision", ["tf32", "fast-math", "inexact"], source)?;
        Ok((dtype, Precision { tf32, fast_math: fast_math || by_flag, inexact, ..DType::F32.into() }))
    };
    DType::ALL.into_iter().map(of).collect()
}

impl Manifest {
    pub fn new(spec: &TargetSpec) -> Result<Self> {
        let source = spec.origin.source.clone();
        let mut op = match spec.op.get_ref() {
            Form::Short(name) => kernels::op(&Name::new(spec.op.span(), name.clone()), &spec.params, &source)?,
            Form::Table(declaration) => declaration.compile(&source, (&spec.params, &source))?,
            Form::List(never) => match *never {},
        };
        let schema = &mut op.schema;
        let (op_requires, op_lets) = (schema.requires.len(), schema.lets().count());
        schema.declare_lets(&spec.lets, &source)?;
        let callable = Callable::read(spec, schema, &source)?;
        schema.declare_tensors(&spec.scratch, Role::Scratch, &source)?;
        let first_workspace = schema.tensors.len();
        schema.declare_tensors(&spec.observed.scratch(), Role::Scratch, &source)?;
        schema.declare_requires(&spec.require, &source)?;
        schema.declare_work(spec.work.as_ref(), &source)?;
        for (name, &dtype) in &spec.types {
            let index = schema.find_tensor(name, &source)?;
            let tensor = &mut schema.tensors[index];
            if tensor.dtype.is_some_and(|own| own.is_float() != dtype.is_float()) {
                return Err(source.error(name.span(), format!("`{name}` cannot change between integer and float")));
            }
            tensor.dtype = Some(dtype);
        }
        let (launches, span) = spec.launch.as_ref().map_or((&[][..], 0..0), |all| (all.get_ref(), all.span()));
        let launcher = Launcher::read(spec, schema, &source)?;
        let span = launcher.as_ref().map_or(span, |launcher| launcher.call.span());
        if let Some(name) = spec.ctype.values().find(|name| !signature::is_instance(&format!("{name}>"))) {
            return Err(source.error(name.span(), "expected the name of a C++ type"));
        } else if let Some(decl) = schema.tensors.iter().find(|decl| decl.any_shape && callable.is_none()) {
            let why =
                format!("`{}`: a kernel's output needs a shape; `rows_used` says how much of it is meant", decl.name);
            return Err(source.error(spec.op.span(), why));
        } else if callable.is_none() && spec.source.is_none() {
            return Err(source.error(0..0, "missing field `source`, or `python` for a Python target"));
        } else if callable.is_none() && launcher.is_none() && launches.is_empty() {
            return Err(source.error(span, "a manifest needs at least one `[[launch]]`, or a `call`"));
        }
        let launches = launches.iter().map(|launch| launch.compile(schema, &source));
        let mut manifest = Self {
            launches: launches.collect::<Result<_>>()?,
            error_flag: None,
            cast_limits: Vec::new(),
            passed: Vec::new(),
            workspaces: first_workspace..schema.tensors.len(),
            observed: spec.observed.clone(),
            init: vec![Init::Poison; schema.tensors.len()],
            promise: Promise::default(),
            accumulators: accumulators(spec, &source)?,
            shortcuts: shortcuts(spec, &source)?,
            rules: vec![Rule::default(); schema.tensors.len()],
            code: spec.source.clone(),
            build: Build { includes: spec.includes.clone(), defines: spec.defines.clone(), flags: spec.flags.clone() },
            profile: Profile::of(spec),
            callable,
            launcher,
            c_types: spec.ctype.clone(),
            prepare: None,
            mutated: Vec::new(),
            op,
            op_requires,
            source,
        };
        let is_passed = |tensor: usize| match manifest.callable {
            Some(_) => !manifest.op.schema.tensors[tensor].left_out,
            None if manifest.launcher.iter().any(|launcher| launcher.tensors.contains(&tensor)) => true,
            None => manifest.leaves().any(|arg| matches!(arg, Arg::Pointer(index) if *index == tensor)),
        };
        manifest.passed = (0..manifest.init.len()).map(is_passed).collect();
        for (tensor, passed) in manifest.op.schema.tensors.iter_mut().zip(&manifest.passed) {
            tensor.left_out = !passed;
        }
        if manifest.launcher.as_ref().is_some_and(|launcher| launcher.cpu.is_some()) {
            (manifest.op.reference, manifest.op.numpy_reference) = (Some(ReferenceKind::Cpp), None);
            // The reference rounds as often as the target does.
            manifest.profile.roundings *= 2.0;
        }
        manifest.read_tensor_tables(spec)?;
        manifest.finish_callable(spec)?;
        manifest.read_prepare(spec)?;
        manifest.promise = Promise::read(spec, &manifest)?;
        manifest.narrow_vars(spec.empty);
        if matches!(spec.op.get_ref(), Form::Short(_)) {
            manifest.pin_unused_params(op_lets);
            // With gradients its cases are no longer the built-in op's.
            manifest.op.name += if spec.backward.is_empty() { "" } else { "_grads" };
        }
        manifest.check_outputs_passed(span)?;
        Ok(manifest)
    }

    /// What `{ctype}` stands for.
    pub fn c_type(&self, dtype: DType) -> &str {
        self.c_types.get(&dtype).map_or(signature::c_name(dtype), |name| name.get_ref())
    }

    /// Keeps a variable within what the type of its parameter holds.
    pub(super) fn limit_var(&mut self, slot: usize, fits: RangeInclusive<i64>) {
        if let Some(var) = self.op.schema.vars.get_mut(slot) {
            self.cast_limits.extend((*fits.end() < var.max).then(|| format!("{} <= {}", var.name, fits.end())));
            (var.min, var.max) = (var.min.max(*fits.start()), var.max.min(*fits.end()));
        }
    }

    /// The type that the kernel sums in.
    pub fn accumulator(&self, dtype: DType) -> DType {
        self.accumulators.get(&dtype).copied().unwrap_or(if dtype == DType::F64 { dtype } else { DType::F32 })
    }

    pub fn precision(&self, dtype: DType) -> Precision {
        let signed_zero = self.promise.values.contains(&ValueClass::NegativeZero);
        Precision { accumulator: self.accumulator(dtype), signed_zero, ..self.shortcuts[&dtype] }
    }

    /// The user's functions that it calls: as the target, as a reference, and to prepare inputs.
    pub fn python_functions(&self) -> impl Iterator<Item = &PythonFunction> {
        let all = self.callable.iter().flat_map(|callable| [&callable.code].into_iter().chain(&callable.cpu));
        let functions = all
            .chain(&self.prepare)
            .filter_map(|code| if let PythonCode::Function(function) = code { Some(function) } else { None });
        functions.chain(&self.op.numpy_reference)
    }

    /// Every pointer and scalar that any launch passes.
    pub fn leaves(&self) -> impl Iterator<Item = &Arg> {
        self.launches.iter().flat_map(|launch| &launch.args).flat_map(Arg::leaves)
    }

    pub fn passes(&self, tensor: usize) -> bool {
        self.passed[tensor]
    }

    fn read_tensor_tables(&mut self, spec: &TargetSpec) -> Result<()> {
        let (schema, source) = (&self.op.schema, &self.source);
        let find = |name: &Name, roles: &[Role], wanted: &str| {
            let index = schema.find_tensor(name, source)?;
            let fits = roles.contains(&schema.tensors[index].role);
            fits.then_some(index).ok_or_else(|| source.error(name.span(), format!("`{name}` is not {wanted}")))
        };
        if let Some(name) = &spec.error_flag {
            let flag = find(name, &[Role::Scratch], "a scratch buffer")?;
            self.init[flag] = Init::Value(Formula::standalone("0", &schema.scope)?);
            self.error_flag = Some(flag);
        }
        self.mutated = spec.mutates.iter().map(|name| find(name, &[Role::Input], "an input")).collect::<Result<_>>()?;
        for (name, value) in &spec.init {
            let index = find(name, &[Role::Output, Role::Scratch], "an output or a scratch buffer")?;
            self.init[index] = Init::Value(Formula::written(value, source, &schema.scope)?);
        }
        for (name, rule) in &spec.compare {
            if matches!(self.op.reference, Some(ReferenceKind::Validator(_))) {
                return Err(source.error(name.span(), "this op's outputs are validated together, by no other rule"));
            }
            self.rules[find(name, &[Role::Output], "an output")?] = Rule::read(rule, source)?;
        }
        for (name, from) in &spec.in_place {
            let (output, input) = (find(name, &[Role::Output], "an output")?, find(from, &[Role::Input], "an input")?);
            let look = |index: usize| {
                let tensor = &schema.tensors[index];
                (tensor.dtype, tensor.shape.iter().map(Formula::to_string).collect::<Vec<_>>())
            };
            if look(output) != look(input) {
                return Err(source.error(from.span(), format!("`{name}` and `{from}` differ in shape or type")));
            }
            self.init[output] = Init::InPlace(input);
        }
        Ok(())
    }

    /// The op's own inputs that the target is given. Gradients are not among them.
    pub fn own_inputs(&self) -> impl Iterator<Item = &TensorDecl> {
        let own =
            self.op.schema.tensors.iter().take(self.callable.as_ref().map_or(usize::MAX, |callable| callable.own));
        own.filter(|decl| decl.role == Role::Input && !decl.left_out)
    }

    /// A case lists all that `prepare` has made, which limits its size.
    fn read_prepare(&mut self, spec: &TargetSpec) -> Result<()> {
        let Some(text) = &spec.prepare else { return Ok(()) };
        self.prepare = Some(match spec.learnt {
            Some(_) => PythonCode::Expression(text.clone()),
            None => PythonCode::Function(PythonFunction::read(text, &self.source)?),
        });
        let spans: Vec<String> = self.own_inputs().map(|decl| format!("{}.span", decl.name)).collect();
        if spans.is_empty() {
            return Err(self.source.error(text.span(), "there is no input to prepare"));
        }
        let limit = Formula::standalone(&format!("{} <= 2**20", spans.join(" + ")), &self.op.schema.scope)?;
        self.op.schema.requires.push(limit);
        Ok(())
    }

    /// Dims are non-empty unless promised otherwise, and `i32(rows)` says that `rows` fits.
    fn narrow_vars(&mut self, empty: bool) {
        let casts = self.leaves().filter_map(|arg| match arg {
            Arg::Scalar(dtype, formula) if !dtype.is_float() => Some((formula.bare_slot()?, dtype.integers())),
            _ => None,
        });
        casts.collect::<Vec<_>>().into_iter().for_each(|(slot, fits)| self.limit_var(slot, fits));
        for dim in self.op.schema.vars.iter_mut().filter(|var| var.is_dim && !empty) {
            dim.min = 1;
        }
    }

    /// A kernel cannot follow a parameter that its manifest never mentions, so that keeps its default.
    fn pin_unused_params(&mut self, op_lets: usize) {
        let schema = &self.op.schema;
        let arguments = self.leaves().filter_map(Arg::formula);
        let formulas = (arguments.chain(self.launches.iter().flat_map(Launch::controls)))
            .chain(&schema.requires[self.op_requires..])
            .chain(schema.lets().skip(op_lets).map(|(_, formula)| formula));
        let called = self.launcher.iter().flat_map(|launcher| launcher.slots.clone());
        let mentioned: Vec<usize> = formulas.flat_map(Formula::slots).chain(called).collect();
        for (slot, var) in self.op.schema.vars.iter_mut().enumerate() {
            let is_used = self.callable.as_ref().is_some_and(|callable| callable.uses(&var.name));
            if var.optional && !mentioned.contains(&slot) && !is_used {
                (var.min, var.max) = (var.default, var.default);
                self.cast_limits.push(format!("{} == {}", var.name, var.default));
            }
        }
    }

    fn check_outputs_passed(&self, span: Range<usize>) -> Result<()> {
        let tensors = self.op.schema.tensors.iter().enumerate();
        let mut outputs = tensors.filter(|(_, tensor)| tensor.role == Role::Output && !tensor.optional);
        match outputs.find(|(index, _)| !self.passes(*index)) {
            Some((_, output)) => {
                Err(self.source.error(span, format!("no launch is given the output `{}`", output.name)))
            }
            None if self.op.schema.operands().all(|tensor| tensor.role == Role::Input || tensor.left_out) => {
                Err(self.source.error(span, "no launch is given any of the outputs"))
            }
            None => Ok(()),
        }
    }
}
