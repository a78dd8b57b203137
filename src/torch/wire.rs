//! The messages between warpfuzz and a fork. `warpfuzz_runner.py` is the other side.
//!
//! A tensor goes by its position in the schema.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::case::{Case, Side};
use crate::device::Guards;
use crate::error::{Error, Result};
use crate::manifest::{Callable, Code, Rule};
use crate::op::Role;
use crate::python;
use crate::space::Part;
use crate::target::{Plan, Target};
use crate::tensor::{DType, Tensor};

#[derive(Serialize)]
#[serde(tag = "do", rename_all = "lowercase")]
pub enum Request<'a> {
    Load(Load<'a>),
    /// One case.
    Run(Cases<'a>),
    /// Small cases, whose memory is checked once for all.
    Group(Cases<'a>),
    /// Elements of an output, in row-major order.
    Read {
        output: usize,
        start: u64,
        end: u64,
    },
    Compare(Compare),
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
    Ended(Ended),
    /// The context's `CUresult`, and how each case ended. There are none if memory was damaged or short.
    Group(i32, Vec<Ended>),
    Bytes(u64),
    Compared(Compared),
    Suspect(Option<Suspect>),
    Error(Complaint),
    /// From the process that forked it.
    Died(String),
}

fn passed(target: &Target, role: Role) -> impl Iterator<Item = usize> {
    let tensors = target.space.schema().tensors.iter().enumerate();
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
    context: Option<&'a str>,
    sizes: Vec<&'a str>,
    dims: usize,
    inputs: Vec<(usize, &'a str)>,
    outputs: Vec<(usize, &'a str)>,
    /// The op's own tensors are the first this many.
    own: usize,
    backward: &'a [String],
}

impl<'a> Load<'a> {
    pub fn new(target: &'a Target, callable: &'a Callable) -> Result<Self> {
        let schema = target.space.schema();
        let source = |code: &'a Code| match code {
            Code::Expression(text) => Ok(Source::Expression(text.get_ref())),
            Code::Function(function) => {
                let path = std::path::absolute(target.beside(&function.file)).map_err(Error::harness)?;
                Ok(Source::Function(path, &function.name))
            }
        };
        let named = |role| passed(target, role).map(|index| (index, schema.tensors[index].name.as_str())).collect();
        Ok(Self {
            code: source(&callable.code)?,
            cpu: callable.cpu.as_ref().map(source).transpose()?,
            context: callable.context.as_ref().map(|context| context.get_ref().as_str()),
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
    /// On a GPU, the fields of `Input` in `kernels.cu` from `size` on. On the CPU, the first and
    /// the end byte of its storage in what follows the request.
    fill: Vec<u64>,
}

#[derive(Serialize)]
struct CaseText<'a> {
    sizes: &'a [i128],
    dtype: Option<DType>,
    inputs: Vec<Input<'a>>,
    outputs: Vec<(DType, &'a [u64])>,
    /// `Settings` in `heap.rs`.
    settings: [u64; 7],
}

#[derive(Serialize)]
pub struct Cases<'a> {
    pub target: usize,
    /// The outputs that follow the reply.
    pub send: Vec<usize>,
    /// Whether to list the allocations.
    pub record: bool,
    cases: Vec<CaseText<'a>>,
    /// How much follows the request: the fills' words on a GPU, and the inputs on the CPU.
    bytes: usize,
}

impl<'a> Cases<'a> {
    /// Also returns what follows the request.
    pub fn new(target: &Target, plans: &[&'a Plan], guards: Guards, limit: u64, on_gpu: bool) -> (Self, Vec<u8>) {
        let (mut words, mut data) = (Vec::new(), Vec::new());
        let mut input = |tensor: &'a Tensor| {
            let (Tensor { dtype, layout, .. }, start) = (tensor, data.len() as u64);
            let fill = if on_gpu {
                [dtype.size(), *dtype as u64].into_iter().chain(tensor.fill_fields(&mut words)).collect()
            } else {
                for at in 0..layout.span() {
                    data.extend_from_slice(&tensor.bits(at).to_le_bytes()[..dtype.size() as usize]);
                }
                vec![start, data.len() as u64]
            };
            let (shape, strides) = (&layout.shape, &layout.strides);
            Input { dtype: *dtype, shape, strides, offset: layout.offset, span: layout.span(), fill }
        };
        let of_case = target.space.schema().tensors.iter().position(|decl| decl.dtype.is_none());
        let case = |&plan: &&'a Plan| {
            let tensor = |index: usize| &plan.buffers[index].tensor;
            let pattern = |writable, tag| plan.placement.poison.pattern(writable, tag).into();
            let (sinks, at_end) = ((guards == Guards::Sink).into(), (plan.placement.flush == Side::End).into());
            CaseText {
                sizes: &plan.named_sizes,
                dtype: of_case.map(|index| tensor(index).dtype),
                inputs: passed(target, Role::Input).map(tensor).map(&mut input).collect(),
                outputs: outputs(target).map(tensor).map(|output| (output.dtype, &output.layout.shape[..])).collect(),
                settings: [
                    limit,
                    sinks,
                    at_end,
                    pattern(false, 1),
                    pattern(true, 1),
                    pattern(false, 0),
                    pattern(true, 0),
                ],
            }
        };
        let cases = plans.iter().map(case).collect();
        data.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        (Self { target: 0, send: Vec::new(), record: false, cases, bytes: data.len() }, data)
    }
}

#[derive(Deserialize)]
pub struct Ended {
    /// The context's `CUresult`.
    pub status: i32,
    pub damage: Option<Damage>,
    pub raised: Option<Raised>,
    /// An allocation failed.
    pub exhausted: bool,
    /// An output that has the wrong shape or type, and what it has instead.
    pub misfit: Option<(usize, String)>,
    pub sizes: Vec<u64>,
    /// The lengths of the outputs that follow.
    pub sent: Vec<u64>,
}

#[derive(Deserialize)]
pub struct Damage {
    pub tensor: Option<usize>,
    /// In bytes, from the start of the tensor or buffer.
    pub at: i64,
    /// The buffer's size. A sink has none.
    pub bytes: u64,
}

#[derive(Deserialize)]
pub struct Raised {
    /// Whether its type is one that code raises to turn an input down.
    pub refuses: bool,
    pub text: String,
    pub complaint: Complaint,
    /// The GPU's free memory at that moment, in bytes.
    pub free: Option<u64>,
}

/// What went wrong in the user's code.
#[derive(Deserialize)]
pub struct Complaint {
    message: String,
    file: Option<PathBuf>,
    line: Option<usize>,
}

impl From<String> for Complaint {
    fn from(message: String) -> Self {
        Self { message, file: None, line: None }
    }
}

impl fmt::Display for Complaint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Complaint {
    /// Points at the line of Python if there is one, and else at the manifest.
    pub fn blame(&self, target: &Target, during: &str) -> Error {
        let (manifest, message) = (target.manifest(), format!("the Python target failed {during}: {self}"));
        let span = manifest.callable.as_ref().map_or(0..0, |callable| callable.code.span());
        let here = std::env::current_dir().unwrap_or_default();
        let place = self.file.as_deref().map(|file| file.strip_prefix(&here).unwrap_or(file)).zip(self.line);
        let located = place.and_then(|(file, line)| python::error_at(file, line, &message));
        located.unwrap_or_else(|| manifest.source.error(span, message))
    }
}

#[derive(Serialize)]
pub struct Compare {
    parts: Vec<PartText>,
    /// The accumulator's.
    roundoff: f64,
    /// For each output that the CPU judges: `rtol` and `atol`, or nothing if it must be exact.
    rules: Vec<(usize, Option<[f64; 2]>)>,
}

#[derive(Serialize)]
struct PartText {
    sizes: Vec<i128>,
    firsts: Vec<u64>,
    slices: Vec<Vec<[u64; 2]>>,
    kept: Vec<(usize, Vec<[u64; 2]>)>,
}

impl Compare {
    pub fn new(target: &Target, callable: &Callable, case: &Case, parts: &[Part]) -> Self {
        let pairs = |ranges: &Vec<Range<u64>>| ranges.iter().map(|range| [range.start, range.end]).collect();
        let part = |part: &Part| PartText {
            sizes: target.space.schema().named_sizes(&part.sizes),
            firsts: part.firsts.clone(),
            slices: part.slices.iter().map(pairs).collect(),
            kept: part.kept.iter().map(|(output, kept)| (*output, pairs(kept))).collect(),
        };
        let rule = |&(output, rule): &(usize, Rule)| match rule {
            Rule::Exact => (output, None),
            Rule::Looser(extra) => (output, Some([extra.rtol, extra.atol])),
            Rule::Bound | Rule::Ignore => (output, Some([0.0; 2])),
        };
        // The rule counts a 16-bit accumulator in by itself.
        let wide = if case.dtype == DType::F64 { case.dtype } else { DType::F32 };
        let precision = crate::op::Precision { accumulator: wide, ..target.manifest().precision(case.dtype) };
        let rules = callable.on_cpu.iter().map(rule).collect();
        Self { parts: parts.iter().map(part).collect(), roundoff: precision.overall(), rules }
    }
}

#[derive(Default, Deserialize)]
pub struct Compared {
    pub elements: u64,
    /// The first output with wrong elements.
    pub wrong: Option<Wrong>,
    /// Why the check says less than it might.
    pub partial: Option<String>,
    /// A 16-bit output is far off, but sums kept in its own type could explain that.
    pub doubtful: bool,
}

#[derive(Deserialize)]
pub struct Wrong {
    pub output: usize,
    pub count: u64,
    pub compared: u64,
    /// The first few: the index, the bits, the right value and its tolerance.
    pub examples: Vec<(Vec<u64>, u64, String, f64)>,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Suspect {
    pub output: usize,
    pub flat: u64,
    pub bits: u64,
}
