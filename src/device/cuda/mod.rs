//! A real GPU, through the driver alone: guarded memory, fills on the device, streamed outputs.

mod allocator;
mod driver;
mod group;
mod limits;
mod region;
mod sweeper;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::device::{self, Device, DeviceInfo, Group, Guards, Opened, PerTarget, Run};
use crate::model::error::{Error, Result};
use crate::model::op::Role;
use crate::model::tensor::{DType, Layout, Poison, Tensor};
use crate::model::verdict::{Effort, Failure};
use crate::reference::{Chunk, Extremes, Fold, Readback};
use crate::target::{Buffer, Call, CudaCode, Plan, Target, Tools, nvcc, ptxas};
use allocator::{Allocator, Mapping, SinkReach, Slot, Surround};
use driver::{Context, Cuda, Kernel, Pinned, Status};
use region::{DAMAGE_BYTES, Region};
use sweeper::Sweeper;

pub use allocator::{FULL_GUARD, SLACK};

pub const OUT_OF_MEMORY: &str = "the GPU ran out of memory";
const SWEEP_PTX: &str = include_str!("sweep.ptx");
/// The header, and then the file that includes it.
pub const SWEEP_SOURCES: [&str; 2] = [include_str!("fill.cuh"), include_str!("sweep.cu")];

/// The GPU may have other users, so memory goes back to it after this long without use.
const KEEP_UNUSED: Duration = Duration::from_secs(2);

/// By their position in the target's module.
type Kernels = HashMap<usize, Kernel>;

pub struct Gpu {
    context: Context,
    allocator: Allocator,
    /// The last run's.
    slots: Vec<Slot>,
    /// For the buffers of a group.
    granules: Vec<Mapping>,
    sweeper: Sweeper,
    kernels: PerTarget<Kernels>,
    pinned: [Pinned; 2],
    /// The last run's buffers, then its sinks.
    regions: Vec<Region<'static>>,
    spent: bool,
    /// Where to look for ptxas, and what to have it build for.
    tools: Tools,
}

fn failed(doing: &str) -> impl Fn(Status) -> Error {
    move |status| Error::harness(format!("CUDA failed to {doing}: {status:?}"))
}

/// Generous for any kernel that uses the GPU in parallel at all.
pub fn timeout(plan: &Plan) -> Duration {
    timeout_of_all([plan])
}

fn timeout_of_all<'a>(plans: impl IntoIterator<Item = &'a Plan>) -> Duration {
    let operations: u64 = plans.into_iter().map(|plan| plan.work + plan.bytes() / 4).sum();
    Duration::from_secs(2) + Duration::from_secs_f64(operations as f64 / 8e9)
}

impl Gpu {
    pub fn open(ordinal: i32, most_space: Option<u64>, tools: &Tools) -> Opened<(Self, DeviceInfo)> {
        if !driver::is_installed() {
            return Ok(Err("no NVIDIA driver is installed".into()));
        }
        let context = Context::new(ordinal);
        if let Some(why) = context.is_err().then(|| limits::why_unavailable(ordinal)).flatten() {
            return Err(Error::harness(why));
        }
        let context = match context {
            Ok(context) => context,
            Err(Status::CUDA_ERROR_NO_DEVICE) => return Ok(Err("the NVIDIA driver finds no GPU".into())),
            Err(Status::CUDA_ERROR_STUB_LIBRARY) => {
                return Ok(Err("the libcuda.so on the library path is a toolkit's stub, and not the driver".into()));
            }
            Err(Status::CUDA_ERROR_INVALID_DEVICE) => return Ok(Err(format!("there is no GPU number {ordinal}"))),
            Err(status) => return Err(failed("start")(status)),
        };
        let module = context
            .load(SWEEP_PTX.as_bytes())
            .map_err(|(status, _)| failed("load PTX, which needs a CUDA 12 driver or later")(status))?;
        let set_up = || -> Cuda<_> {
            let (sweeper, info) = (Sweeper::new(&context, module)?, limits::describe(&context, ordinal, most_space)?);
            let allocator = Allocator::new(context, SinkReach::Whole, info.guard_width)?;
            let tools = Tools { capability: info.capability, ..tools.clone() };
            let (pinned, kernels) = ([Pinned::new(&context), Pinned::new(&context)], PerTarget::default());
            let (slots, granules, regions, spent) = Default::default();
            Ok((Self { context, allocator, slots, granules, sweeper, kernels, pinned, regions, spent, tools }, info))
        };
        set_up().map(Ok).map_err(failed("set up"))
    }

    fn kernels(&mut self, target: &Arc<Target>) -> Result<Kernels> {
        self.kernels.get_or_make(target, || Self::load(&self.context, target.cuda_code()?, &self.tools)).cloned()
    }

    fn load(context: &Context, cuda: &CudaCode, tools: &Tools) -> Result<Kernels> {
        // A driver refuses newer PTX, but takes the machine code of any toolkit of its own major version.
        let or_machine_code = |error: (Status, String)| {
            let is_too_new = error.0 == Status::CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
            let code =
                tools.capability.filter(|_| is_too_new).and_then(|own| ptxas::machine_code(tools, &cuda.ptx.text, own));
            code.and_then(|code| context.load(&code).ok()).ok_or(error)
        };
        let module =
            context.load(cuda.ptx.text.as_bytes()).or_else(or_machine_code).map_err(|(status, log)| match status {
                Status::CUDA_ERROR_INVALID_PTX => {
                    Error::input(format!("the driver cannot compile {}: {log}", cuda.module.name))
                }
                Status::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => Error::harness(format!(
                    "cannot load {}: {}",
                    cuda.module.name,
                    nvcc::how_to_suit(&context.driver_version().unwrap_or_default())
                )),
                other => failed("load the target")(other),
            })?;
        let kernel = |entry: usize| Ok((entry, module.kernel(&cuda.module.functions[entry].name)?));
        cuda.entries().map(kernel).collect::<Cuda<_>>().map_err(failed("find a kernel"))
    }

    /// Ends the last run's use of its memory.
    fn vacate(&mut self) {
        self.regions.clear();
        self.slots.drain(..).for_each(|slot| self.allocator.give_back(slot));
    }

    /// Maps the buffers, then queues the kernel that fills and poisons them.
    fn prepare(&mut self, plan: &Plan, guards: Guards) -> Cuda {
        if plan.buffers.iter().map(|buffer| Region::room(plan, buffer)).sum::<u64>() > self.allocator.capacity {
            return Err(Status::CUDA_ERROR_OUT_OF_MEMORY);
        }
        self.vacate();
        for buffer in &plan.buffers {
            let surround = match guards {
                Guards::Unmapped => Surround::Unmapped,
                Guards::Sink => Surround::Sink(self.allocator.sink(buffer.is_writable())?.memory),
                Guards::Slack => Surround::Unknown,
            };
            let slot = self.allocator.take(Region::room(plan, buffer), surround)?;
            self.regions.push(Region::new(plan, Cow::Owned(buffer.clone()), slot.mapping()));
            self.slots.push(slot);
        }
        self.allocator.release(KEEP_UNUSED)?;
        for (writable, role) in
            [(false, Role::Input), (true, Role::Scratch)].into_iter().filter(|_| guards == Guards::Sink)
        {
            let tensor = Tensor::new(DType::U64, Layout { shape: vec![0], strides: vec![1], offset: 0 }, None);
            let poison = Poison::word(plan.placement.poison.pattern(writable, 0), DType::U64);
            let address = self.allocator.sink(writable)?.address;
            self.regions.push(Region {
                buffer: Cow::Owned(Buffer { name: String::new(), role, tensor, poison }),
                address,
                bytes: self.allocator.tile,
                start: address,
            });
        }
        self.sweeper.fill(&self.context, &self.regions)
    }

    fn execute(&mut self, cuda: &CudaCode, kernels: &Kernels, plan: &Plan) -> Cuda<Run> {
        if let Some(rejected) = launch(cuda, kernels, plan, &self.regions)? {
            let ended = self.context.wait(timeout(plan))?;
            return Ok(if ended { rejected } else { Run::TimedOut(timeout(plan)) });
        }
        let report = self.sweeper.check(&self.regions)?;
        if !self.context.wait(timeout(plan))? {
            return Ok(Run::TimedOut(timeout(plan)));
        }
        self.pinned[0].fetch(report, DAMAGE_BYTES * self.regions.len())?;
        Ok(region::outcome(&self.regions, self.pinned[0].finish()?))
    }
}

/// Queues the plan's launches, up to the first that the driver rejects.
fn launch(cuda: &CudaCode, kernels: &Kernels, plan: &Plan, regions: &[Region]) -> Cuda<Option<Run>> {
    for call in &plan.calls {
        let (kernel, function) = (kernels[&call.entry], &cuda.module.functions[call.entry]);
        let args: Vec<Vec<u8>> = call.args.iter().map(|arg| arg.resolve(|buffer| regions[buffer].start)).collect();
        let allowed = if call.shared_opt_in { kernel.allow_shared(call.shared) } else { Ok(()) };
        let start = |()| match call.cooperative {
            true => kernel.launch_cooperative(call.grid, call.block, call.shared, &args),
            false => kernel.launch(call.grid, call.block, call.shared, &args),
        };
        match allowed.and_then(start) {
            // How many blocks fit at once depends on the GPU, and the launch was sized for another.
            Err(Status::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE) => {
                return Ok(Some(Run::Skipped("this GPU cannot hold all the blocks of a cooperative launch".into())));
            }
            Err(status @ (Status::CUDA_ERROR_INVALID_VALUE | Status::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES)) => {
                let why = call.violation(function, kernel.static_shared()?).unwrap_or(format!("{status:?}"));
                return Ok(Some(Run::Failed(Call::rejected(function, &why))));
            }
            other => other?,
        }
    }
    Ok(None)
}

fn fault(status: Status) -> Option<Failure> {
    let failure = device::fault(status as i32)?;
    Some(Failure::new(failure.kind, format!("{} ({status:?})", failure.message)))
}

impl Device for Gpu {
    fn run(&mut self, target: &Arc<Target>, plan: &Plan, guards: Guards, _: Effort) -> Result<Run> {
        let kernels = self.kernels(target)?;
        // Unless it is shown to be sound below, the context is not used again.
        self.spent = true;
        let out_of_memory = Run::Skipped(OUT_OF_MEMORY.into());
        match self.prepare(plan, guards) {
            Err(Status::CUDA_ERROR_OUT_OF_MEMORY) => {
                self.vacate();
                self.spent = self.allocator.release(Duration::ZERO).is_err();
                return Ok(out_of_memory);
            }
            other => other.map_err(failed("prepare the buffers"))?,
        }
        let start = Instant::now();
        match self.execute(target.cuda_code()?, &kernels, plan) {
            Ok(run) => {
                self.spent = matches!(run, Run::TimedOut(_));
                Ok(run)
            }
            Err(Status::CUDA_ERROR_OUT_OF_MEMORY) => Ok(out_of_memory),
            // A display's watchdog, which may be less patient than we are.
            Err(Status::CUDA_ERROR_LAUNCH_TIMEOUT) => Ok(Run::TimedOut(start.elapsed())),
            Err(status) => fault(status).map(Run::Failed).ok_or_else(|| failed("run the kernel")(status)),
        }
    }

    fn group_buffers(&self) -> Option<usize> {
        Some(group::BUFFERS_AT_ONCE)
    }

    fn run_group(&mut self, target: &Arc<Target>, plans: &[&Plan], guards: Guards) -> Result<Group> {
        self.run_in_groups(target, plans, guards)
    }

    fn is_spent(&self) -> bool {
        self.spent
    }
}

impl Readback for Gpu {
    /// Each window downloads while the one before it is compared.
    fn stream(&mut self, buffer: usize, windows: &[Range<u64>], visit: &mut dyn FnMut(Chunk) -> bool) -> Result<()> {
        let (region, sweeper) = (&self.regions[buffer], &self.sweeper);
        let fetch = |into: &mut Pinned, window: &Range<u64>| {
            let bytes = (window.end - window.start) * region.buffer.tensor.dtype.size();
            into.fetch(sweeper.gather(region, window)?, bytes as usize)
        };
        let [mut current, mut next] = self.pinned.each_mut();
        let mut all = || -> Cuda {
            windows.first().map(|first| fetch(current, first)).transpose()?;
            for (index, window) in windows.iter().enumerate() {
                let bytes = current.finish()?;
                windows.get(index + 1).map(|later| fetch(next, later)).transpose()?;
                if !visit(Chunk { range: window.clone(), bytes, unknown: &[] }) {
                    return next.finish().map(drop);
                }
                std::mem::swap(&mut current, &mut next);
            }
            Ok(())
        };
        all().map_err(failed("read an output"))
    }

    fn extremes(&mut self, buffer: usize, fold: Fold) -> Result<Option<Extremes>> {
        let mut both = || {
            let (address, bytes) = self.sweeper.fold(&self.regions[buffer], fold)?;
            self.pinned[0].fetch(address, 2 * bytes)?;
            let (least, greatest) = self.pinned[0].finish()?.split_at(bytes);
            Ok(Some([least.into(), greatest.into()]))
        };
        both().map_err(failed("read an output"))
    }
}
