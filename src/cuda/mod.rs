//! A real GPU, through the driver alone: guarded memory, fills on the device, streamed outputs.

mod arena;
mod driver;
mod region;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::case::Side;
use crate::compare::{Chunk, MAX_WINDOW, Readback};
use crate::device::{Device, DeviceInfo, Effort, Guards, Opened, PerTarget, Run};
use crate::error::{Error, Result};
use crate::op::Role;
use crate::target::{Buffer, Call, Plan, Target};
use crate::tensor::{DType, Layout, Poison, Tensor};
use crate::verdict::{Failure, Kind};
use arena::Arena;
use driver::{Context, Cuda, Kernel, Pinned, Status};
use region::Region;

const SWEEP_PTX: &str = include_str!("sweep.ptx");
pub const SWEEP_SOURCE: &str = include_str!("sweep.cu");

pub struct Gpu {
    context: Context,
    arena: Arena,
    sweep: Kernel,
    gather: Kernel,
    kernels: PerTarget<HashMap<usize, Kernel>>,
    /// Device memory for the regions' description: its address and its size in words.
    words: (u64, usize),
    /// Device memory for one window of a strided output.
    dense: u64,
    pinned: [Pinned; 2],
    /// The last run's buffers, then its sinks.
    regions: Vec<Region>,
    spent: bool,
}

fn failed(doing: &str) -> impl Fn(Status) -> Error {
    move |status| Error::harness(format!("CUDA failed to {doing}: {status:?}"))
}

fn word(value: u64) -> Vec<u8> {
    value.to_le_bytes().into()
}

/// Generous for any kernel that uses the GPU in parallel at all.
pub fn timeout(plan: &Plan) -> Duration {
    Duration::from_secs(2) + Duration::from_secs_f64((plan.work + plan.bytes() / 4) as f64 / 8e9)
}

impl Gpu {
    pub fn open(ordinal: i32) -> Opened<(Self, DeviceInfo)> {
        if !driver::is_installed() {
            return Ok(Err("no NVIDIA driver is installed".into()));
        }
        let context = match Context::new(ordinal) {
            Ok(context) => context,
            Err(Status::CUDA_ERROR_NO_DEVICE | Status::CUDA_ERROR_STUB_LIBRARY) => {
                return Ok(Err("the NVIDIA driver finds no GPU".into()));
            }
            Err(Status::CUDA_ERROR_INVALID_DEVICE) => return Ok(Err(format!("there is no GPU number {ordinal}"))),
            Err(status) => return Err(failed("start")(status)),
        };
        let module = context
            .load(SWEEP_PTX)
            .map_err(|(status, _)| failed("load PTX, which needs a CUDA 12 driver or later")(status))?;
        let set_up = || -> Cuda<_> {
            let (sweep, gather) = (module.kernel("sweep")?, module.kernel("gather")?);
            let (arena, dense) = (Arena::new(&context)?, context.allocate(8 * MAX_WINDOW)?);
            let info = DeviceInfo {
                name: context.name()?,
                driver: Some(context.driver_version()?),
                capability: Some(context.capability()?),
                free_memory: context.memory()?.0,
            };
            let (pinned, words) =
                ([Pinned::new(&context), Pinned::new(&context)], (context.allocate(8 << 12)?, 1 << 12));
            Ok((
                Self {
                    context,
                    arena,
                    sweep,
                    gather,
                    kernels: PerTarget::default(),
                    words,
                    dense,
                    pinned,
                    regions: Vec::new(),
                    spent: false,
                },
                info,
            ))
        };
        set_up().map(Ok).map_err(failed("set up"))
    }

    fn load(context: &Context, target: &Target) -> Result<HashMap<usize, Kernel>> {
        let module = context.load(&target.bundle.ptx.text).map_err(|(status, log)| match status {
            Status::CUDA_ERROR_INVALID_PTX => {
                Error::input(format!("the driver cannot compile {}: {log}", target.module.name))
            }
            Status::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => Error::harness(format!(
                "{} is PTX of a newer CUDA than the driver's; build it with an older nvcc",
                target.module.name
            )),
            other => failed("load the target")(other),
        })?;
        let kernel = |entry: usize| Ok((entry, module.kernel(&target.module.functions[entry].name)?));
        target.entries().map(kernel).collect::<Cuda<_>>().map_err(failed("find a kernel"))
    }

    /// Maps the buffers, then queues the kernel that fills and poisons them.
    fn prepare(&mut self, plan: &Plan, guards: Guards) -> Cuda {
        let room = |buffer: &Buffer| (buffer.is_writable(), buffer.tensor.bytes() + 2 * plan.misalignment(buffer).1);
        let wanted: Vec<(bool, u64)> = plan.buffers.iter().map(room).collect();
        if wanted.iter().map(|(_, bytes)| bytes).sum::<u64>() > self.arena.capacity {
            return Err(Status::CUDA_ERROR_OUT_OF_MEMORY);
        }
        self.regions.clear();
        for (buffer, (address, bytes)) in plan.buffers.iter().zip(self.arena.place(&self.context, &wanted, guards)?) {
            let (past, align) = plan.misalignment(buffer);
            let aligned = if plan.placement.flush == Side::Start {
                0
            } else {
                (bytes - buffer.tensor.bytes() - past) / align * align
            };
            self.regions.push(Region { buffer: buffer.clone(), address, bytes, start: address + aligned + past });
        }
        for (writable, role) in
            [(false, Role::Input), (true, Role::Scratch)].into_iter().filter(|_| guards == Guards::Sink)
        {
            let tensor = Tensor::new(DType::U64, Layout { shape: vec![0], strides: vec![1], offset: 0 }, None);
            let poison = Poison::word(plan.placement.poison.pattern(writable, 0), DType::U64);
            let (_, address) = self.arena.sink(&self.context, writable)?;
            self.regions.push(Region {
                buffer: Buffer { name: String::new(), role, tensor, poison },
                address,
                bytes: self.arena.tile,
                start: address,
            });
        }
        let words = region::encode(&self.regions);
        if words.len() > self.words.1 {
            let larger = (self.context.allocate(16 * words.len() as u64)?, 2 * words.len());
            self.context.free(std::mem::replace(&mut self.words, larger).0)?;
        }
        self.context.upload(self.words.0, &words)?;
        self.launch_sweep(0)
    }

    fn launch_sweep(&self, damage: u64) -> Cuda {
        let chunks = self.regions.iter().map(|region| region.bytes / 16).max().unwrap_or(0);
        let blocks = (chunks / 1024).clamp(1, 8192) as u32;
        self.sweep.launch([blocks, self.regions.len() as u32, 1], [256, 1, 1], 0, &[word(self.words.0), word(damage)])
    }

    fn execute(&mut self, target: &Target, kernels: &HashMap<usize, Kernel>, plan: &Plan) -> Cuda<Run> {
        for call in &plan.calls {
            let (kernel, function) = (kernels[&call.entry], &target.module.functions[call.entry]);
            let args: Vec<Vec<u8>> =
                call.args.iter().map(|arg| arg.resolve(|buffer| self.regions[buffer].start)).collect();
            let allowed = if call.shared_opt_in { kernel.allow_shared(call.shared) } else { Ok(()) };
            match allowed.and_then(|()| kernel.launch(call.grid, call.block, call.shared, &args)) {
                Err(status @ (Status::CUDA_ERROR_INVALID_VALUE | Status::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES)) => {
                    if !self.context.wait(timeout(plan))? {
                        return Ok(Run::TimedOut(timeout(plan)));
                    }
                    let why = call.violation(function, kernel.static_shared()?).unwrap_or(format!("{status:?}"));
                    return Ok(Run::Failed(Call::rejected(function, &why)));
                }
                other => other?,
            }
        }
        let damage = self.words.0 + 8 * region::damage_offset(&self.regions) as u64;
        self.launch_sweep(damage)?;
        if !self.context.wait(timeout(plan))? {
            return Ok(Run::TimedOut(timeout(plan)));
        }
        self.pinned[0].fetch(damage, 16 * self.regions.len())?;
        let report = self.pinned[0].finish()?;
        let found = |index: usize| Some(DType::U64.load(report, index)).filter(|&position| position != u64::MAX);
        let failure = self
            .regions
            .iter()
            .enumerate()
            .find_map(|(index, region)| describe_damage(region, found(2 * index), found(2 * index + 1)));
        Ok(failure.map_or(Run::Complete, Run::Failed))
    }
}

/// The positions count elements from the start of the mapping.
fn describe_damage(region: &Region, outside: Option<u64>, inside: Option<u64>) -> Option<Failure> {
    let (buffer, size) = (&region.buffer, region.buffer.tensor.dtype.size());
    let offset = |position: u64| (region.address + position * size).wrapping_sub(region.start);
    match outside {
        Some(_) if buffer.name.is_empty() => {
            let whose = if buffer.is_writable() { "an output or a scratch buffer" } else { "an input" };
            Some(Failure::new(Kind::OutOfBounds, format!("out-of-bounds write into the guard around {whose}")))
        }
        Some(position) => Some(buffer.stray_write(offset(position) as i64)),
        None => inside.map(|position| buffer.modified(offset(position) / size)),
    }
}

/// The finding that a status stands for, if it is one that a kernel causes.
fn fault(status: Status) -> Option<Failure> {
    let (kind, message) = match status {
        Status::CUDA_ERROR_ILLEGAL_ADDRESS | Status::CUDA_ERROR_INVALID_ADDRESS_SPACE => {
            (Kind::OutOfBounds, "an illegal memory access")
        }
        Status::CUDA_ERROR_MISALIGNED_ADDRESS => (Kind::Misaligned, "a misaligned memory access"),
        Status::CUDA_ERROR_ASSERT => (Kind::Assert, "a device-side assertion failed"),
        Status::CUDA_ERROR_LAUNCH_FAILED
        | Status::CUDA_ERROR_ILLEGAL_INSTRUCTION
        | Status::CUDA_ERROR_HARDWARE_STACK_ERROR
        | Status::CUDA_ERROR_INVALID_PC => (Kind::Crash, "the kernel crashed"),
        _ => return None,
    };
    Some(Failure::new(kind, format!("{message} ({status:?})")))
}

impl Device for Gpu {
    fn run(&mut self, target: &Arc<Target>, plan: &Plan, guards: Guards, _: Effort) -> Result<Run> {
        let kernels = self.kernels.get_or_make(target, || Self::load(&self.context, target))?.clone();
        // Unless it is shown to be sound below, the context is not used again.
        self.spent = true;
        let out_of_memory = Run::Skipped("the GPU ran out of memory".into());
        match self.prepare(plan, guards) {
            Err(Status::CUDA_ERROR_OUT_OF_MEMORY) => {
                self.spent = self.arena.vacate(&self.context).is_err();
                return Ok(out_of_memory);
            }
            other => other.map_err(failed("prepare the buffers"))?,
        }
        match self.execute(target, &kernels, plan) {
            Ok(run) => {
                self.spent = matches!(run, Run::TimedOut(_));
                Ok(run)
            }
            Err(Status::CUDA_ERROR_OUT_OF_MEMORY) => Ok(out_of_memory),
            Err(Status::CUDA_ERROR_LAUNCH_TIMEOUT) => {
                Ok(Run::Skipped("the display's watchdog stopped the kernel".into()))
            }
            Err(status) => fault(status).map(Run::Failed).ok_or_else(|| failed("run the kernel")(status)),
        }
    }

    fn is_spent(&self) -> bool {
        self.spent
    }
}

impl Readback for Gpu {
    /// Each window downloads while the one before it is compared.
    fn stream(&mut self, buffer: usize, windows: &[Range<u64>], visit: &mut dyn FnMut(Chunk) -> bool) -> Result<()> {
        let (Region { buffer, start, .. }, gather, dense) = (&self.regions[buffer], self.gather, self.dense);
        let (layout, size) = (&buffer.tensor.layout, buffer.tensor.dtype.size());
        let fetch = |into: &mut Pinned, window: &Range<u64>| {
            let count = window.end - window.start;
            if layout.is_row_major() {
                return into.fetch(start + window.start * size, (count * size) as usize);
            }
            let axes = region::axes(layout.shape.iter().copied().zip(layout.strides.iter().copied()));
            let mut args = [dense, *start, size, window.start, count].map(word).to_vec();
            args.push(axes.into_iter().flat_map(u64::to_le_bytes).collect());
            gather.launch([count.div_ceil(256) as u32, 1, 1], [256, 1, 1], 0, &args)?;
            into.fetch(dense, (count * size) as usize)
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
}
