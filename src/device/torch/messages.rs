//! The messages between warpfuzz and a Python process. `torch_runner.py` is the other side.
//!
//! A tensor goes by its position in the schema.

use std::ops::Range;
use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::emulation::Launch;
use crate::device::{Guards, Suspect};
use crate::model::case::Side;
use crate::model::error::{Error, Result};
use crate::model::op::{Named, Role};
use crate::model::tensor::{DType, FillFields, Tensor};
use crate::reference::python::PythonError;
use crate::target::learnt::{self, Learnt, Question};
use crate::target::manifest::PythonCode;
use crate::target::ptx::{demangle, family};
use crate::target::{Plan, Target};

#[derive(Serialize)]
#[serde(tag = "do", rename_all = "lowercase")]
pub enum Request<'a> {
    Learn(&'a Question),
    Load(&'a Load<'a>),
    /// One case.
    Run(Cases<'a>),
    /// Small cases, whose memory is checked once for all.
    Group(Cases<'a>),
    /// Frees the last case, and the memory that is kept for later ones.
    Release,
    /// The target whose reference is asked next.
    Select {
        target: usize,
    },
    /// Elements of an output, in row-major order.
    Read {
        output: usize,
        start: u64,
        end: u64,
    },
    /// The shape of an output that may have any.
    Shape {
        output: usize,
    },
    /// A block of an output.
    Block {
        output: usize,
        block: &'a [Range<u64>],
    },
    /// The extremes of an output over the repeats of a tile.
    Fold {
        output: usize,
        axis: usize,
        slices: u64,
        length: u64,
    },
    Scan,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reply {
    Ready,
    /// A pass has begun, so whatever happens now is the target's doing.
    Started {
        backward: bool,
    },
    /// The pass has entered a compiler or an autotuner, is still there, or has left it.
    Compiling(bool),
    /// It waits for the emulator to run this.
    Launch(Box<Launch>),
    Learnt(Box<learnt::Answer>),
    Shape(Vec<u64>),
    Ended(Box<Ended>),
    /// The context's `CUresult`, how each case ended, and the position of the last if it compiled.
    /// There are no endings if memory was damaged or short.
    Group(i32, Vec<Ended>, Option<usize>),
    Bytes(u64),
    Suspect(Option<Suspect>),
    Error(PythonError),
}

fn passed(target: &Target, role: Role) -> impl Iterator<Item = usize> {
    let tensors = target.schema().tensors.iter().enumerate();
    tensors.filter(move |(_, decl)| decl.role == role && !decl.left_out).map(|(index, _)| index)
}

pub fn outputs(target: &Target) -> impl Iterator<Item = usize> {
    passed(target, Role::Output)
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Source<'a> {
    Function(PathBuf, &'a str),
    Expression(&'a str),
}

#[derive(Serialize)]
pub struct Load<'a> {
    code: Source<'a>,
    cpu: Option<Source<'a>>,
    setup: Option<&'a str>,
    context: Option<&'a str>,
    prepare: Option<Source<'a>>,
    /// For a learnt target, this takes the place of all those.
    learnt: Option<serde_json::Value>,
    on_cpu: bool,
    valid_if_cpu: bool,
    any_shape: Vec<usize>,
    mutates: Vec<&'a str>,
    sizes: Vec<&'a str>,
    dims: usize,
    inputs: Vec<(usize, &'a str)>,
    outputs: Vec<(usize, &'a str)>,
    /// The op's own tensors are the first this many.
    own: usize,
    backward: &'a [String],
}

impl<'a> Load<'a> {
    pub fn new(target: &'a Target) -> Result<Self> {
        let callable = target.manifest.callable.as_ref().ok_or_else(|| Error::harness("there is nothing to call"))?;
        let schema = target.schema();
        let source = |code: &'a PythonCode| match code {
            PythonCode::Expression(text) => Ok(Source::Expression(text.get_ref())),
            PythonCode::Function(function) => {
                let path = std::path::absolute(target.beside(&function.file)).map_err(Error::harness)?;
                Ok(Source::Function(path, &function.name))
            }
        };
        let named = |role| passed(target, role).map(|index| (index, schema.tensors[index].name.as_str())).collect();
        let mutated =
            target.manifest.mutated.iter().filter(|&&index| index < callable.own && target.manifest.passes(index));
        Ok(Self {
            code: source(&callable.code)?,
            cpu: callable.cpu.as_ref().map(source).transpose()?,
            setup: callable.setup.as_deref(),
            context: callable.context.as_ref().map(|context| context.get_ref().as_str()),
            prepare: target.manifest.prepare.as_ref().map(source).transpose()?,
            learnt: target.learnt().map(Learnt::for_worker),
            on_cpu: !callable.on_cpu.is_empty(),
            valid_if_cpu: callable.valid_if_cpu,
            any_shape: outputs(target).filter(|&index| schema.tensors[index].any_shape).collect(),
            mutates: mutated.map(|&index| schema.tensors[index].name.as_str()).collect(),
            sizes: schema.named_slots().map(|(name, _)| name).collect(),
            dims: schema.vars.iter().filter(|var| var.is_dim).count(),
            inputs: named(Role::Input),
            outputs: named(Role::Output),
            own: callable.own,
            backward: &callable.backward,
        })
    }
}

#[derive(Serialize)]
struct Input<'a> {
    dtype: DType,
    shape: &'a [u64],
    strides: &'a [u64],
    offset: u64,
    span: u64,
    /// Whether to look for changes in it.
    checked: bool,
    #[serde(flatten)]
    values: Values,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Values {
    /// A GPU computes them. The fill's tables follow the request.
    Fill(DeviceFill),
    /// For the CPU: where its storage starts and ends in what follows the request.
    Stored(usize, usize),
    /// The tensor has none.
    Absent(()),
}

/// Where the values of a case's inputs are made.
#[derive(Clone, Copy, PartialEq)]
pub enum Filled {
    OnGpu,
    Here,
    Nowhere,
    /// No kernel runs that could read them.
    Dry,
}

#[derive(Serialize)]
struct DeviceFill {
    size: u64,
    dtype: u64,
    #[serde(flatten)]
    fields: FillFields,
}

/// How a case's buffers are placed. `Settings` in `guard/heap.rs` has the same fields.
#[derive(Serialize)]
struct Settings {
    limit: u64,
    has_sinks: bool,
    only_slack: bool,
    flush_end: bool,
    is_dry: bool,
    input_poison: u16,
    output_poison: u16,
    input_sink_poison: u16,
    output_sink_poison: u16,
}

#[derive(Serialize)]
pub struct CaseMessage<'a> {
    sizes: Vec<Named<'a>>,
    work: u64,
    variant: u8,
    dtype: Option<DType>,
    inputs: Vec<Input<'a>>,
    outputs: Vec<(DType, &'a [u64])>,
    settings: Settings,
}

impl CaseMessage<'_> {
    /// In a group, a change that the target declares could not be told from damage.
    pub fn leave_mutated_unchecked(&mut self, target: &Target) {
        for (index, input) in passed(target, Role::Input).zip(&mut self.inputs) {
            input.checked = !target.manifest.mutated.contains(&index);
        }
    }
}

#[derive(Serialize)]
pub struct Cases<'a> {
    pub target: usize,
    /// The outputs that follow the reply.
    pub send: Vec<usize>,
    /// Whether to list the allocations.
    pub record: bool,
    /// Whether to wait for each kernel, so that a fault names it.
    pub waits: bool,
    pub cases: Vec<CaseMessage<'a>>,
    /// How much follows the request: the fills' tables on a GPU, and the inputs on the CPU.
    pub bytes: usize,
}

/// Also returns what follows the request.
pub fn cases<'a>(
    target: &'a Target,
    plans: &[&'a Plan],
    guards: Guards,
    limit: u64,
    filled: Filled,
) -> (Vec<CaseMessage<'a>>, Vec<u8>) {
    let (mut words, mut data) = (Vec::new(), Vec::new());
    let mut input = |tensor: &'a Tensor| {
        let (Tensor { dtype, layout, .. }, start) = (tensor, data.len());
        let values = if matches!(filled, Filled::Nowhere | Filled::Dry) {
            Values::Absent(())
        } else if filled == Filled::OnGpu {
            Values::Fill(DeviceFill {
                size: dtype.size(),
                dtype: *dtype as u64,
                fields: tensor.fill_fields(&mut words),
            })
        } else {
            for at in 0..layout.span() {
                data.extend_from_slice(&tensor.bits(at).to_le_bytes()[..dtype.size() as usize]);
            }
            Values::Stored(start, data.len())
        };
        let (shape, strides) = (&layout.shape, &layout.strides);
        Input { dtype: *dtype, shape, strides, offset: layout.offset, span: layout.span(), checked: true, values }
    };
    let of_case = target.schema().tensors.iter().position(|decl| decl.dtype.is_none());
    let case = |&plan: &&'a Plan| {
        let (tensor, poison) = (|index: usize| &plan.buffers[index].tensor, plan.placement.poison);
        CaseMessage {
            sizes: target.schema().named_sizes(&plan.sizes),
            work: plan.work,
            variant: plan.placement.variant,
            dtype: of_case.map(|index| tensor(index).dtype),
            inputs: passed(target, Role::Input).map(tensor).map(&mut input).collect(),
            outputs: outputs(target).map(tensor).map(|output| (output.dtype, &output.layout.shape[..])).collect(),
            settings: Settings {
                limit,
                has_sinks: guards == Guards::Sink,
                only_slack: guards == Guards::Slack,
                flush_end: plan.placement.flush == Side::End,
                is_dry: filled == Filled::Dry,
                input_poison: poison.pattern(false, 1),
                output_poison: poison.pattern(true, 1),
                input_sink_poison: poison.pattern(false, 0),
                output_sink_poison: poison.pattern(true, 0),
            },
        }
    };
    let cases = plans.iter().map(case).collect();
    data.extend(words.iter().flat_map(|word| word.to_le_bytes()));
    (cases, data)
}

/// A group leaves out what is empty.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Ended {
    /// The context's `CUresult`.
    pub status: i32,
    /// The backward pass had begun.
    pub backward: bool,
    pub damage: Vec<Damage>,
    pub raised: Option<Raised>,
    /// Why the case was not run, if its reference decides what is valid.
    pub invalid: Option<String>,
    /// For each autotuned kernel that ran, its configuration.
    pub configurations: IndexMap<String, String>,
    /// An allocation failed.
    pub exhausted: bool,
    /// Some buffer got no guards.
    pub unguarded: bool,
    pub launches: Vec<Launched>,
    /// The user's code has launched a Triton kernel or, on the emulator, defined one.
    pub has_kernels: bool,
    /// The outputs that there is nothing to read of.
    pub missing: Vec<usize>,
    /// The outputs that have the wrong shape or type, each with what it has instead.
    pub wrong_shapes: Vec<(usize, String)>,
    pub sizes: Vec<u64>,
    /// The lengths of the outputs that follow.
    pub sent: Vec<u64>,
}

/// A kernel that ran on a GPU, or was to.
#[derive(Clone, Deserialize)]
pub struct Launched {
    pub symbol: String,
    /// The largest along each axis, or that of the launch which failed.
    pub grid: [u32; 3],
    /// The `CUresult` of its rejection or its fault.
    pub status: i32,
    pub backward: bool,
}

impl Launched {
    /// Its name, without template arguments.
    pub fn kernel(&self) -> String {
        family(&demangle(&self.symbol))
    }

    /// nvcc calls the anonymous namespace of `Pool.cu` `_GLOBAL__N__<hash>_7_Pool_cu_<hash>`.
    pub fn file(&self) -> Option<String> {
        let (_, named) = self.symbol.split_once("_GLOBAL__N__")?.1.split_once('_')?;
        let (length, rest) = named.split_once('_')?;
        let (stem, extension) = rest.get(..length.parse().ok()?)?.rsplit_once('_')?;
        Some(format!("{stem}.{extension}"))
    }
}

#[derive(Deserialize)]
pub struct Damage {
    pub tensor: Option<usize>,
    /// In bytes, from the start of the tensor or buffer.
    pub at: i64,
    /// The buffer's size. A sink has none.
    pub bytes: u64,
    /// It was first seen after the backward pass.
    pub backward: bool,
}

/// How an exception came about.
#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// The target turned its input down on purpose.
    Check,
    /// Its code is not finished: a misspelt name, say.
    Mistake,
    /// Anything else, such as a wrong use of PyTorch.
    Accident,
}

#[derive(Deserialize)]
pub struct Raised {
    pub origin: Origin,
    pub r#type: String,
    pub text: String,
    pub error: PythonError,
    /// The GPU's free memory at that moment, in bytes.
    pub free: Option<u64>,
}
