//! What the end of a run says of a Python target: a finding, a stated limit, a skip or an error.

use super::blame;
use super::emulation::NO_KERNEL;
use super::messages::{self, Damage, Ended, Launched, Origin, Raised};
use crate::device::{Run, Shortfall, fault};
use crate::model::case::Side;
use crate::model::error::{Error, Result, grouped};
use crate::model::op::Role;
use crate::model::process::Death;
use crate::model::verdict::{Failure, Kind};
use crate::reference::python::without_numbers;
use crate::target::{Plan, Target, distance_from};

pub const NO_MEMORY: &str = "the device ran out of memory";
const OUT_OF_MEMORY: [&str; 5] =
    ["out of memory", "std::bad_alloc", "can't allocate memory", "_ALLOC_FAILED", "_ALLOCATION_FAILED"];
/// How PyTorch and Triton say that CUDA would not start a kernel, in their code or in a library's.
const REJECTED: [&str; 7] = [
    "CUDA driver error: invalid argument",
    "CUDA error: invalid configuration argument",
    "CUDA error: invalid argument",
    "CUDA error: too many resources",
    "Triton Error [CUDA]",
    "CUBLAS_STATUS_EXECUTION_FAILED",
    "CUDNN_STATUS_EXECUTION_FAILED",
];

/// What no code says on purpose about its input.
const INTERNAL: [&str; 8] = [
    "INTERNAL ASSERT",
    "report a bug",
    "report an enhancement request",
    "CUDA error",
    "CUDA driver error",
    "CUDA_ERROR_",
    "_STATUS_",
    "cuDNN error",
];

/// cuBLAS and cuDNN load their kernels on first use, and say only this if the GPU has no room for them.
const VAGUE: [&str; 5] = [
    "_STATUS_EXECUTION_FAILED",
    "_STATUS_INTERNAL_ERROR",
    "_STATUS_NOT_INITIALIZED",
    "CUDA error: unknown error",
    "unable to find an engine",
];
/// With fewer bytes free on the GPU, such an error counts as a lack of memory.
const LIBRARY_ROOM: u64 = 1 << 30;

/// The kernels with which PyTorch copies, fills and converts around any op.
const PLUMBING: [&str; 3] = [
    "at::native::elementwise_kernel",
    "at::native::unrolled_elementwise_kernel",
    "at::native::vectorized_elementwise_kernel",
];

/// PyTorch's allocator rounds each buffer up to a multiple of this.
const ALLOCATOR_UNIT: u64 = 512;

pub fn is_vague(raised: &Raised) -> bool {
    VAGUE.iter().any(|words| raised.text.contains(words))
}

pub fn is_out_of_memory(text: &str) -> bool {
    OUT_OF_MEMORY.iter().any(|words| text.contains(words))
}

/// Whether an error comes from CUDA or from inside PyTorch, and is no lack of memory.
pub fn is_internal(text: &str) -> bool {
    INTERNAL.iter().chain(&REJECTED).any(|words| text.contains(words)) && !is_out_of_memory(text)
}

pub fn no_memory() -> Run {
    Run::Skipped(NO_MEMORY.into())
}

/// The first launch of each kernel that is a pass's own.
pub fn own_kernels(launches: &[Launched], backward: bool) -> Vec<&Launched> {
    let mut seen = Vec::from(PLUMBING.map(String::from));
    let is_new = |it: &&Launched| {
        let name = it.kernel();
        let is_new = !seen.contains(&name);
        seen.extend(is_new.then_some(name));
        is_new
    };
    launches.iter().filter(|it| it.backward == backward).filter(is_new).collect()
}

/// The failure is in one of these.
pub fn blame_kernels(failure: &mut Failure, suspects: &[&Launched]) {
    match suspects {
        [only] => (failure.kernel, failure.kernel_file) = (Some(only.kernel()), only.file()),
        _ => failure.among = suspects.iter().map(|launch| launch.kernel()).collect(),
    }
}

/// Names the kernel of a fault or a rejected launch, if that was seen, and of a stray access if only one can have made it.
fn with_kernel(mut failure: Failure, launches: &[Launched], backward: bool) -> Failure {
    if failure.kind == Kind::Exception && backward {
        // Two files may raise the same words, and a backward pass is written beside its forward kernel.
        failure.kernel_file = own_kernels(launches, false).into_iter().find_map(Launched::file);
    }
    let failed =
        |kind| launches.iter().find(|it| it.status != 0 && fault(it.status).is_none() == (kind == Kind::Launch));
    let suspects = match (failure.kind, launches, failed(failure.kind)) {
        (Kind::Exception | Kind::InputModified, ..) => Vec::new(),
        (Kind::OutOfBounds, [only], _) => vec![only],
        (Kind::OutOfBounds | Kind::Misaligned, _, None) => own_kernels(launches, backward),
        (.., failed) => Vec::from_iter(failed),
    };
    blame_kernels(&mut failure, &suspects);
    let [launch @ Launched { grid: [x, y, z], .. }] = suspects[..] else { return failure };
    let (kernel, [x, y, z]) = (launch.kernel(), [x, y, z].map(|extent| grouped(*extent)));
    failure.note(format!("the kernel is `{kernel}`, with a grid of {x} x {y} x {z}"))
}

pub struct Ending<'a> {
    pub target: &'a Target,
    pub plan: &'a Plan,
}

impl Ending<'_> {
    pub fn interpret(&self, ended: Ended) -> Result<Run> {
        if let Some(why) = ended.invalid.as_ref().filter(|_| ended.status == 0) {
            return Ok(Run::Skipped(without_numbers(why)));
        }
        // Only a buffer that ends at its guard shows, by no damage there, that a write went no further.
        let is_contained = ended.status == 0
            && self.plan.placement.flush == Side::End
            && ended.damage.iter().all(|damage| damage.bytes > 0);
        let placed = |failure, backward| self.in_pass(with_kernel(failure, &ended.launches, backward), backward);
        let damage = ended.damage.iter().map(|damage| match self.describe(damage) {
            // Inputs are checked only once, at the end.
            failure if failure.kind == Kind::InputModified => failure,
            failure => {
                let padding = damage.bytes as i64..damage.bytes.next_multiple_of(ALLOCATOR_UNIT) as i64;
                let in_padding = is_contained && padding.contains(&damage.at);
                placed(Failure { in_padding, ..failure }, damage.backward)
            }
        });
        let mutated = || self.target.manifest.mutated.iter().map(|&index| &self.plan.buffers[index].name);
        let is_declared = |failure: &Failure| {
            failure.kind == Kind::InputModified && mutated().any(|name| Some(name) == failure.buffer.as_ref())
        };
        let mut failures: Vec<Failure> = damage.filter(|failure| !is_declared(failure)).collect();
        failures.dedup_by(|next, last| next.resembles(last));
        if let Some(fault) = fault(ended.status) {
            let all = [placed(fault, ended.backward)].into_iter().chain(failures);
            return Ok(Failure::join(all).map_or(Run::Complete, Run::Failed));
        }
        let is_memory = |raised: &Raised| {
            is_out_of_memory(&raised.text) || (is_vague(raised) && raised.free.is_some_and(|free| free < LIBRARY_ROOM))
        };
        let mut otherwise = Ok(if ended.unguarded { Run::Incomplete(Shortfall::Unguarded) } else { Run::Complete });
        if ended.exhausted || ended.status == 2 || ended.raised.as_ref().is_some_and(is_memory) {
            otherwise = Ok(no_memory());
        } else if ended.status != 0 {
            otherwise = Err(Error::harness(format!("CUDA failed with status {}", ended.status)));
        } else if let Some(raised) = &ended.raised {
            match self.exception(raised, ended.backward) {
                Ok(Run::Failed(failure)) => failures.push(placed(failure, ended.backward)),
                other => otherwise = other,
            }
        }
        failures.extend(ended.wrong_shapes.iter().map(|(output, has)| {
            let buffer = &self.plan.buffers[*output];
            let (name, dtype, shape) = (&buffer.name, buffer.tensor.dtype, &buffer.tensor.layout.shape);
            let shape =
                if self.target.schema().tensors[*output].any_shape { String::new() } else { format!(" {shape:?}") };
            Failure::new(Kind::Mismatch, format!("`{name}` is {has}, and the op gives {dtype}{shape}")).of(name)
        }));
        let has_output = messages::outputs(self.target).count() > ended.missing.len();
        match Failure::join(failures) {
            Some(failure) if has_output && !ended.raised.as_ref().is_some_and(is_vague) => {
                Ok(Run::Flagged(failure, None))
            }
            Some(failure) => Ok(Run::Failed(failure)),
            None => otherwise,
        }
    }

    /// The same on the emulator. `cut_short` is how a launch ended the case, if one did.
    pub fn emulated(&self, ended: Ended, cut_short: Option<Run>, launches: u32, has_values: bool) -> Result<Run> {
        let accident = ended.raised.as_ref().filter(|raised| raised.origin != Origin::Check);
        let is_empty = self.plan.buffers.iter().any(|buffer| buffer.tensor.layout.numel() == 0);
        Ok(match cut_short {
            Some(Run::Failed(failure)) => Run::Failed(self.in_pass(failure, ended.backward)),
            Some(other) => other,
            None if ended.invalid.is_some() => self.interpret(ended)?,
            None if launches == 0 && !ended.has_kernels => {
                return Err(Error::harness(format!(
                    "{NO_KERNEL}: it needs a GPU, or `--device cpu` to run on CPU tensors"
                )));
            }
            None if ended.raised.is_some() && !has_values => {
                Run::Skipped("it raised an error on a case whose tensors are too large to have values here".into())
            }
            None if accident.is_some_and(|raised| raised.r#type == "NotImplementedError") => {
                Run::Skipped("it uses an op that PyTorch lacks on the CPU".into())
            }
            None => match self.interpret(ended)? {
                Run::Complete if launches == 0 && !is_empty => Run::Skipped(NO_KERNEL.into()),
                Run::Complete if !has_values => Run::Incomplete(Shortfall::Sampled),
                other => other,
            },
        })
    }

    /// A stated limit, a finding, or an error in the target's code.
    fn exception(&self, raised: &Raised, backward: bool) -> Result<Run> {
        let says = |phrases: &[&str]| phrases.iter().any(|words| raised.text.contains(words));
        let listed = self.target.manifest.callable.as_ref().and_then(|callable| callable.refuses.as_ref());
        let is_internal = says(&INTERNAL) && !says(&["NOT_SUPPORTED"]);
        let is_limit = match listed {
            Some(listed) => listed.iter().any(|words| raised.text.contains(words)),
            // A limit of the backward pass is the forward pass's to state, before any work is lost.
            None => raised.origin == Origin::Check && !backward && !is_internal && !says(&REJECTED),
        };
        if is_limit {
            return Ok(Run::Refused(without_numbers(&raised.text)));
        } else if says(&REJECTED) {
            let said = raised.text.split(" when calling").next().unwrap_or_default();
            return Ok(Run::Failed(Failure::new(Kind::Launch, format!("a launch was rejected ({said})"))));
        } else if raised.origin == Origin::Mistake {
            return Err(blame(self.target, "to run", &raised.error));
        }
        let message = format!("it raised {}: {:.300}", raised.r#type, raised.text);
        let notes = raised.error.place().map(|place| format!("at {place}")).into_iter().collect();
        Ok(Run::Failed(Failure {
            notes,
            signature: Some(without_numbers(&raised.text)),
            ..Failure::new(Kind::Exception, message)
        }))
    }

    pub fn crash(&self, death: &Death, backward: bool) -> Run {
        let notes = death.stderr.iter().map(|line| format!("stderr: {line}")).collect();
        let failure = Failure::new(Kind::Crash, format!("the Python process died ({})", death.cause()));
        Run::Failed(self.in_pass(Failure { notes, ..failure }, backward))
    }

    /// The two passes run different kernels, so a failure is filed under its pass's first output.
    fn in_pass(&self, mut failure: Failure, backward: bool) -> Failure {
        if let Some(callable) = self.target.manifest.callable.as_ref().filter(|callable| !callable.backward.is_empty())
        {
            let first = messages::outputs(self.target).find(|&output| (output >= callable.own) == backward);
            failure.buffer = first.map(|output| self.plan.buffers[output].name.clone());
            failure.message += if backward { ", in the backward pass" } else { ", in the forward pass" };
        }
        failure
    }

    fn describe(&self, &Damage { tensor, at, bytes, .. }: &Damage) -> Failure {
        let stray = |what: String| Failure::new(Kind::OutOfBounds, format!("out-of-bounds write {what}"));
        let place = if (0..bytes as i64).contains(&at) { "within it".into() } else { distance_from(at, 1, bytes) };
        let same_size =
            |buffer: &&crate::target::Buffer| buffer.role == Role::Scratch && buffer.tensor.bytes() == bytes;
        match tensor.map(|index| &self.plan.buffers[index]).or_else(|| self.plan.buffers.iter().find(same_size)) {
            _ if bytes == 0 => stray("into the guard around a buffer".into()),
            Some(input) if input.role == Role::Input => {
                let offset = u64::try_from(at).ok().map(|at| at / input.tensor.dtype.size());
                let element = offset.filter(|&offset| input.tensor.layout.contains(offset));
                element.map_or_else(|| input.stray_write(at), |offset| input.modified(offset))
            }
            Some(buffer) => stray(format!("of `{}`, {place}", buffer.name)).of(&buffer.name),
            None => stray(format!("of an internal buffer of {} bytes, {place}", grouped(bytes))),
        }
    }
}

#[test]
fn a_failure_names_a_kernel_only_if_the_launches_show_which() {
    const COPY: &str = "_ZN2at6native18elementwise_kernelILi128ELi2EEEvi";
    const IN_FILE: &str = "_ZN2at44_GLOBAL__N__511cba56_11_Max_Pool_cu_a80ae5671kIfEEvPT_";
    let named = |kind, launches: &[(&str, i32, bool)]| {
        let launch = |&(symbol, status, backward): &(&str, _, _)| Launched {
            symbol: symbol.into(),
            grid: [1, 70_000, 1],
            status,
            backward,
        };
        with_kernel(Failure::new(kind, ""), &Vec::from_iter(launches.iter().map(launch)), false)
    };
    let both = |kind, [a, b]: [i32; 2]| named(kind, &[("_Z5firstIfEvPT_", a, false), ("second", b, false)]);
    assert_eq!(both(Kind::Launch, [0, 1]).notes, ["the kernel is `second`, with a grid of 1 x 70,000 x 1"]);
    assert_eq!(named(Kind::OutOfBounds, &[("_Z5firstIfEvPT_", 0, false)]).kernel.unwrap(), "first");
    assert_eq!(both(Kind::OutOfBounds, [0, 700]).kernel.unwrap(), "second");
    for (kind, statuses) in [(Kind::OutOfBounds, [0, 0]), (Kind::OutOfBounds, [0, 1]), (Kind::Launch, [0, 700])] {
        assert_eq!(both(kind, statuses).kernel, None);
    }
    assert_eq!(both(Kind::OutOfBounds, [0, 0]).among, ["first", "second"]);
    let local = named(Kind::Launch, &[(IN_FILE, 1, false)]);
    assert_eq!(local.kernel_file.unwrap(), "Max_Pool.cu");
    let forward = Launched { symbol: IN_FILE.into(), grid: [1; 3], status: 0, backward: false };
    let raised =
        [false, true].map(|late| with_kernel(Failure::new(Kind::Exception, ""), std::slice::from_ref(&forward), late));
    assert_eq!(raised.map(|it| (it.kernel, it.kernel_file)), [(None, None), (None, Some("Max_Pool.cu".into()))]);
    let among_others = [(COPY, 0, false), ("_Z5firstIfEvPT_", 0, false), ("second", 0, true)];
    assert_eq!(named(Kind::OutOfBounds, &among_others).kernel.unwrap(), "first");
}
