//! The keys of a Python target: what to call, its backward pass, and its reference on the CPU.

use std::fmt;

use serde::Deserialize;

use super::{Manifest, Rule};
use crate::model::error::{Result, Source, unknown};
use crate::model::formula::{Formula, Written};
use crate::model::op::{Name, PythonFunction, ReferenceKind, Role, Schema, TensorDecl};
use crate::model::tensor::DType;
use crate::target::TargetSpec;

/// `true` for the target's own code, or `"file.py:function"`.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected `true`, or a function such as \"refs.py:softmax\"")]
pub enum CpuSpec {
    Own(bool),
    Function(String),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SlidingSpec {
    step: Option<Written>,
    reach: Written,
}

#[derive(Clone, Debug)]
pub enum PythonCode {
    Function(PythonFunction),
    /// Python, over the names of the inputs and sizes, `torch` and `F`.
    Expression(Name),
}

impl PythonCode {
    /// Where the manifest gives it.
    pub fn span(&self) -> std::ops::Range<usize> {
        match self {
            Self::Function(function) => function.span.clone(),
            Self::Expression(text) => text.span(),
        }
    }
}

impl fmt::Display for PythonCode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Function(PythonFunction { file, name, .. }) => write!(f, "{file}:{name}"),
            Self::Expression(text) => f.write_str(&text.get_ref().lines().map(str::trim).collect::<Vec<_>>().join(" ")),
        }
    }
}

/// A dim along which part of a case is a case of its own.
#[derive(Debug)]
pub struct Cut {
    pub var: usize,
    /// A part starts at a multiple of this.
    pub step: Option<Formula>,
    /// How far from a cut the results can differ from the whole case's.
    pub reach: Option<Formula>,
}

#[derive(Debug)]
pub struct Callable {
    pub code: PythonCode,
    /// Python statements that run once. Expressions see the names that they define.
    pub setup: Option<String>,
    /// A Python expression for a context manager, within which both passes run.
    pub context: Option<Name>,
    /// What gives the right answer on CPU tensors.
    pub cpu: Option<PythonCode>,
    /// The outputs that it judges, each with its rule. The manifest's own rules ignore them.
    pub on_cpu: Vec<(usize, Rule)>,
    /// The only types in which gradients are compared, if there is such a list.
    gradient_dtypes: Option<Vec<DType>>,
    /// The inputs whose gradients are outputs too.
    pub backward: Vec<String>,
    /// The op's own tensors are the first this many. Gradients and workspaces follow.
    pub own: usize,
    pub cuts: Vec<Cut>,
    /// Parts of the messages that are stated limits. `None` leaves that to how an error was raised.
    pub refuses: Option<Vec<String>>,
    /// A case is valid only if `cpu` takes it.
    pub valid_if_cpu: bool,
    /// The optional parameters and tensors that it uses.
    uses: Vec<String>,
}

fn identifiers(python: &Name) -> impl Iterator<Item = String> {
    python.get_ref().split(|c: char| !c.is_alphanumeric() && c != '_').map(String::from)
}

impl Callable {
    /// `None` for a manifest that launches kernels. Adds the gradients to the schema.
    pub(super) fn read(spec: &TargetSpec, schema: &mut Schema, source: &Source) -> Result<Option<Self>> {
        let code = match (&spec.python, &spec.call) {
            _ if spec.is_launcher() => return Ok(None),
            (Some(_), Some(call)) => return Err(source.error(call.span(), "give `python` or `call`, not both")),
            (Some(function), None) => PythonCode::Function(PythonFunction::read(function, source)?),
            (None, Some(call)) => PythonCode::Expression(call.clone()),
            (None, None) => {
                let stray = spec.python_key().map(|span| source.error(span, "this key needs `python` or `call`"));
                return stray.map_or(Ok(None), Err);
            }
        };
        if let Some(span) = spec.kernel_key() {
            return Err(source.error(span, "this key is for kernels, and a Python target launches its own"));
        }
        let cpu = match spec.cpu.as_ref().map(|cpu| (cpu.get_ref(), cpu.span())) {
            Some((CpuSpec::Function(name), span)) => {
                Some(PythonCode::Function(PythonFunction::read(&Name::new(span, name.clone()), source)?))
            }
            Some((CpuSpec::Own(true), _)) => Some(code.clone()),
            _ => spec.learnt.as_ref().and_then(|learnt| learnt.reference()).map(PythonCode::Expression),
        };
        let valid_if_cpu = spec.valid_if_cpu.as_ref().filter(|valid| *valid.get_ref());
        if let Some(key) = valid_if_cpu.filter(|_| cpu.is_none()) {
            return Err(source.error(key.span(), "this needs a reference: set `cpu` too"));
        }
        if let Some(first) = spec.backward.first().filter(|_| cpu.is_none()) {
            return Err(source.error(first.span(), "gradients need a reference: set `cpu` too"));
        }
        if let Some(key) = spec.gradient_dtypes.as_ref().filter(|_| spec.backward.is_empty()) {
            return Err(source.error(key.span(), "there are no gradients: set `backward` too"));
        }
        let known = || schema.vars.iter().map(|var| &var.name).chain(schema.tensors.iter().map(|decl| &decl.name));
        if let Some(name) = spec.uses.iter().find(|name| !known().any(|own| own == name.get_ref())) {
            return Err(source.error(name.span(), unknown("parameter or tensor", name.get_ref(), known())));
        }
        let listed = spec.uses.iter().chain(&spec.backward).map(|name| name.get_ref().clone());
        let uses: Vec<String> = listed.chain(spec.call.iter().flat_map(identifiers)).collect();
        let is_left_out = |decl: &TensorDecl| decl.optional && !uses.contains(&decl.name);
        // Where every output is optional and none is named, all are meant.
        let has_output = schema.tensors.iter().any(|decl| decl.role == Role::Output && !is_left_out(decl));
        for decl in schema.tensors.iter_mut().filter(|decl| decl.role == Role::Input || has_output) {
            decl.left_out = is_left_out(decl);
        }
        let own = schema.tensors.len();
        schema.declare_gradients(&spec.backward, source)?;
        let backward = spec.backward.iter().map(|name| name.get_ref().clone()).collect();
        let (context, refuses) = (spec.context.clone(), spec.refuses(source)?);
        Ok(Some(Self {
            code,
            setup: spec.setup.as_ref().map(|setup| setup.get_ref().clone()),
            context,
            cpu,
            on_cpu: Vec::new(),
            gradient_dtypes: spec.gradient_dtypes.as_ref().map(|dtypes| dtypes.get_ref().clone()),
            backward,
            own,
            cuts: Vec::new(),
            refuses,
            valid_if_cpu: valid_if_cpu.is_some(),
            uses,
        }))
    }

    /// Whether the reference judges this output in a case of this type.
    pub fn judges(&self, output: usize, dtype: DType) -> bool {
        output < self.own || self.gradient_dtypes.as_ref().is_none_or(|dtypes| dtypes.contains(&dtype))
    }

    pub(super) fn uses(&self, name: &str) -> bool {
        self.uses.iter().any(|used| used == name)
    }
}

impl Manifest {
    /// Reads what needs the whole schema, and gives the CPU the outputs that have no other reference.
    pub(super) fn finish_callable(&mut self, spec: &TargetSpec) -> Result<()> {
        let Some(callable) = &mut self.callable else { return Ok(()) };
        let (schema, source) = (&self.op.schema, &self.source);
        let dims = || schema.vars.iter().filter(|var| var.is_dim).map(|var| &var.name);
        let formula = |written: &Written| Formula::written(written, source, &schema.scope);
        let sliding = spec.sliding.iter().map(|(name, sliding)| (name, Some(sliding)));
        for (name, sliding) in spec.separable.iter().map(|name| (name, None)).chain(sliding) {
            if schema.tensors.iter().any(|decl| decl.any_shape) {
                return Err(source.error(name.span(), "a case cannot be cut if an output has `any_shape`"));
            }
            let var = dims().position(|dim| dim == name.get_ref());
            callable.cuts.push(Cut {
                var: var.ok_or_else(|| source.error(name.span(), unknown("dim", name.get_ref(), dims())))?,
                step: sliding.and_then(|sliding| sliding.step.as_ref()).map(formula).transpose()?,
                reach: sliding.map(|sliding| formula(&sliding.reach)).transpose()?,
            });
        }
        if callable.cpu.is_none() {
            return Ok(());
        }
        let first = if self.op.reference.is_some() { callable.own } else { 0 };
        self.op.reference.get_or_insert(ReferenceKind::Torch);
        for (index, decl) in schema.tensors.iter().enumerate().skip(first) {
            if decl.role == Role::Output && !decl.left_out && self.rules[index] != Rule::Ignore {
                callable.on_cpu.push((index, std::mem::replace(&mut self.rules[index], Rule::Ignore)));
            }
        }
        Ok(())
    }
}
