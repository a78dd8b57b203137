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
use crate::op::{Role, Sizes};
use crate::python;
use crate::space::Part;
use crate::target::{Plan, Target};
use crate::tensor::{DType, Fill, Tensor};

#[derive(Serialize)]
#[serde(tag = "do", rename_all = "lowercase")]
pub enum Request<'a> {
    Load(Load<'a>),
    Run(Run<'a>),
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

pub fn named_sizes(target: &Target, sizes: &Sizes) -> Vec<i128> {
    target.space.schema().named_slots().map(|(_, slot)| sizes.0[slot]).collect()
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
pub struct Input<'a> {
    dtype: DType,
    shape: &'a [u64],
    strides: &'a [u64],
    offset: u64,
    span: u64,
    /// The fields of `Input` in `kernels.cu`, from `size` on.
    fill: [u64; 9],
    /// What follows for it: the fill's words on a GPU, and its storage on the CPU.
    bytes: usize,
}

#[derive(Serialize)]
pub struct Run<'a> {
    pub target: usize,
    pub sizes: &'a [i128],
    /// The outputs that follow the reply.
    pub send: Vec<usize>,
    /// Whether to list the allocations.
    pub record: bool,
    pub dtype: Option<DType>,
    pub inputs: Vec<Input<'a>>,
    pub outputs: Vec<(DType, &'a [u64])>,
    /// `Settings` in `heap.rs`.
    pub settings: [u64; 7],
}

impl<'a> Run<'a> {
    pub fn new(target: &Target, plan: &'a Plan, guards: Guards, limit: u64, on_gpu: bool, data: &mut Vec<u8>) -> Self {
        let input = |index: usize| {
            let (tensor @ Tensor { dtype, layout, .. }, start) = (&plan.buffers[index].tensor, data.len());
            let (fill, words) = if on_gpu { encode(tensor) } else { Default::default() };
            data.extend(words.iter().flat_map(|word| word.to_le_bytes()));
            for at in (0..layout.span()).take_while(|_| !on_gpu) {
                data.extend_from_slice(&tensor.bits(at).to_le_bytes()[..dtype.size() as usize]);
            }
            let (shape, strides, bytes) = (&layout.shape, &layout.strides, data.len() - start);
            Input { dtype: *dtype, shape, strides, offset: layout.offset, span: layout.span(), fill, bytes }
        };
        let output = |index: usize| (plan.buffers[index].tensor.dtype, &plan.buffers[index].tensor.layout.shape[..]);
        let pattern = |writable, tag| plan.placement.poison.pattern(writable, tag).into();
        let (sinks, flush_end) = ((guards == Guards::Sink).into(), (plan.placement.flush == Side::End).into());
        let mut of_case =
            target.space.schema().tensors.iter().zip(&plan.buffers).filter(|(decl, _)| decl.dtype.is_none());
        Self {
            target: 0,
            sizes: &[],
            send: Vec::new(),
            record: false,
            dtype: of_case.next().map(|(_, buffer)| buffer.tensor.dtype),
            inputs: passed(target, Role::Input).map(input).collect(),
            outputs: outputs(target).map(output).collect(),
            settings: [
                limit,
                sinks,
                flush_end,
                pattern(false, 1),
                pattern(true, 1),
                pattern(false, 0),
                pattern(true, 0),
            ],
        }
    }
}

fn encode(tensor: &Tensor) -> ([u64; 9], Vec<u64>) {
    let (dtype, mut words) = (tensor.dtype, Vec::new());
    let [kind, a, b, c] = match &tensor.fill {
        None => [0; 4],
        Some(Fill::Uniform { seed, low, high }) => [1, *seed, *low as u64, high.abs_diff(*low).wrapping_add(1)],
        Some(Fill::Real { seed, center, exponent }) => [2, *seed, *center as u64, *exponent as u64],
        Some(Fill::Ramp { low, high, run }) => [3, *run, *low as u64, high.abs_diff(*low)],
        Some(Fill::Rows { origin, extent, pitch, step }) => {
            let column = |c: usize| [origin[c] as u64, extent[c], pitch[c], extent[c + 1..].iter().product()];
            words.extend((0..extent.len()).flat_map(column));
            [4, extent.len() as u64, extent.iter().product(), *step]
        }
        Some(literal) => {
            let len = literal.literal_len().unwrap_or(1) as u64;
            words.extend((0..len).map(|offset| literal.bits(dtype, offset)));
            [5, len, 0, 0]
        }
    };
    let patches = words.len() as u64;
    words.extend(tensor.patches.iter().flat_map(|patch| [patch.at, dtype.encode_int(patch.value)]));
    ([dtype.size(), dtype as u64, kind, a, b, c, 0, patches, tensor.patches.len() as u64], words)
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
            sizes: named_sizes(target, &part.sizes),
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
