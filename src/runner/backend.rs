//! The device that a command runs on, and what all of its jobs share.

use std::collections::HashSet;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::children::Children;
use super::pool::Pool;
use super::python::ForkServer;
use super::supervisor::Supervisor;
use super::turns::TakingTurns;
use super::worker::{DeviceId, Setup, Worker};
use crate::device::torch::Torch;
use crate::device::{DeviceInfo, Guards, PerTarget, emu};
use crate::model::error::{Error, Result};
use crate::reference::library::LibraryReference;
use crate::target::learnt::Learner;
use crate::target::manifest::Runtime;
use crate::target::{Target, Tools};

/// Left free for the spare worker's context, and for rounding buffers up to tiles.
const GPU_HEADROOM: u64 = 3 << 30;
/// For a Python target on the CPU, whose tensors are real and come through a socket.
const CPU_MEMORY: u64 = 256 << 20;

/// The user's limits, in bytes.
#[derive(Clone, Copy, Default)]
pub struct Budget {
    /// For one case, wherever it runs.
    pub max_memory: Option<u64>,
    /// The GPU is taken to have no more than this free.
    pub gpu_memory: Option<u64>,
    pub address_space: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeviceChoice {
    Auto,
    Only(DeviceId),
    /// Python targets on CPU tensors.
    Cpu,
}

impl FromStr for DeviceChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        Ok(Self::Only(match text.to_lowercase().as_str() {
            "auto" => return Ok(Self::Auto),
            "emu" => DeviceId::Emulator,
            "cuda" => DeviceId::Cuda(0),
            "cpu" => return Ok(Self::Cpu),
            other => {
                let ordinal = other.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse::<u16>().ok());
                DeviceId::Cuda(ordinal.ok_or("expected auto, cuda, cuda:N, emu or cpu")?.into())
            }
        }))
    }
}

impl DeviceChoice {
    /// The device that it tries first, for kernels.
    fn id(self) -> DeviceId {
        match self {
            Self::Auto => DeviceId::Cuda(0),
            Self::Only(id) => id,
            Self::Cpu => DeviceId::Emulator,
        }
    }
}

pub struct Backend {
    id: DeviceId,
    choice: DeviceChoice,
    pub info: DeviceInfo,
    /// Why `auto` did not take a GPU.
    pub no_gpu: Option<String>,
    /// The most for a case on the device.
    pub max_memory: u64,
    /// The most for one that the emulator takes in a GPU's place.
    pub emulated_memory: u64,
    /// The one guard mode that the user asked for, or that the GPU allows.
    pub(super) only_guards: Option<Guards>,
    /// On a GPU, the emulator only says where a failure is, and finds none of its own.
    pub gpu_only: bool,
    pub tools: Tools,
    /// It lives in this process, so workers send it their outputs.
    pub library_reference: Option<LibraryReference>,
    pub interrupt: Arc<AtomicBool>,
    fork_server: Arc<ForkServer>,
    /// The names of the Python targets that have launched a Triton kernel.
    with_triton: Arc<Mutex<HashSet<String>>>,
    /// What `--timeout` gives each pass of a Python target.
    pub timeout: Option<Duration>,
    /// Gives each job its runner.
    pub(super) runners: Arc<Pool>,
}

impl Backend {
    pub fn open(choice: DeviceChoice, budget: Budget, tools: &Tools, interrupt: Arc<AtomicBool>) -> Result<Self> {
        let setup = Setup { device: choice.id(), address_space: budget.address_space, tools: tools.clone() };
        let mut first = Worker::new(&setup, choice.id() != DeviceId::Emulator, interrupt.clone());
        match first.open()? {
            Ok(info) => {
                // This worker would start a spare, and would hold the GPU before any case needs it.
                let first = Some(first).filter(|_| !info.is_exclusive);
                Ok(Self::new(choice, info, budget, tools, interrupt, first))
            }
            Err(why) if choice == DeviceChoice::Auto => {
                let emulator = Self::open(DeviceChoice::Only(DeviceId::Emulator), budget, tools, interrupt)?;
                Ok(Self { no_gpu: Some(why), choice, ..emulator })
            }
            Err(why) => Err(Error::harness(format!("--device cuda: {why}; --device emu needs no GPU"))),
        }
    }

    /// `first` is the worker that found the device, which the first job goes on with.
    pub(super) fn new(
        choice: DeviceChoice,
        mut info: DeviceInfo,
        budget: Budget,
        tools: &Tools,
        interrupt: Arc<AtomicBool>,
        first: Option<Worker>,
    ) -> Self {
        let (id, tools) = (choice.id(), Tools { capability: info.capability, learner: None, ..tools.clone() });
        let (is_gpu, is_emulated) = (id != DeviceId::Emulator, choice == DeviceChoice::Only(DeviceId::Emulator));
        let device = match id {
            DeviceId::Cuda(ordinal) => format!("cuda:{ordinal}"),
            DeviceId::Emulator => if is_emulated { "emu" } else { "cpu" }.into(),
        };
        let fork_server = Arc::new(ForkServer::new(info.guard_width, tools.clone(), interrupt.clone()));
        let (setup, has_spares) = (
            Setup { device: id, address_space: budget.address_space, tools: tools.clone() },
            is_gpu && !info.is_exclusive,
        );
        let with_triton = Arc::<Mutex<_>>::default();
        let shared = (Mutex::new(first), interrupt.clone(), fork_server.clone(), with_triton.clone());
        let children = move || {
            let (first, interrupt, fork_server, with_triton) = &shared;
            let first = first.lock().ok().and_then(|mut first| first.take());
            let fork_server = fork_server.clone();
            let forks = move |device: String, has_spares| {
                let fork_server = fork_server.clone();
                Box::new(Supervisor::new(has_spares, move || fork_server.fork(&device)))
            };
            Children {
                device: first.unwrap_or_else(|| Worker::new(&setup, has_spares, interrupt.clone())),
                is_gpu,
                emulator: Worker::new(&Setup { device: DeviceId::Emulator, ..setup.clone() }, false, interrupt.clone()),
                torch: Torch::new(forks(device.clone(), has_spares), is_gpu, is_emulated),
                emulated_torch: Torch::new(forks("emu".into(), false), false, true),
                on_cpu: Vec::new(),
                new_on_cpu: Box::new(move || Torch::new(forks("cpu".into(), false), false, false)),
                with_triton: with_triton.clone(),
                executors: PerTarget::default(),
                preparers: PerTarget::default(),
                tools: setup.tools.clone(),
            }
        };
        let only = info.is_exclusive.then(|| Arc::new(Mutex::new(children())));
        let runners = Pool::new(move || match only.clone() {
            Some(shared) => Box::new(TakingTurns { shared, own: children() }),
            None => Box::new(children()),
        });
        let pool = runners.clone();
        let tools = Tools { learner: Some(Learner(Arc::new(move |question| pool.lease().learn(question)))), ..tools };

        let gpu_memory = budget.gpu_memory.filter(|_| is_gpu);
        info.free_memory = info.free_memory.min(gpu_memory.unwrap_or(u64::MAX));
        let mut usual = info.free_memory - if is_gpu { GPU_HEADROOM.min(info.free_memory / 2) } else { 0 };
        if choice == DeviceChoice::Cpu {
            (info.name, usual) = ("CPU, where no CUDA code runs".into(), CPU_MEMORY);
        }
        Self {
            id,
            choice,
            max_memory: budget.max_memory.filter(|&most| gpu_memory.is_none() || most < usual).unwrap_or(usual),
            emulated_memory: budget.max_memory.unwrap_or(emu::MEMORY),
            only_guards: (info.guard_width == 0).then_some(Guards::Slack),
            info,
            no_gpu: None,
            gpu_only: false,
            tools,
            library_reference: None,
            interrupt,
            fork_server,
            with_triton,
            timeout: None,
            runners,
        }
    }

    /// Uses no other guards than these.
    pub fn insist_on(&mut self, guards: Guards) -> Result<()> {
        if self.info.guard_width == 0 && guards != Guards::Slack {
            return Err(Error::harness("--guards: this GPU has no address space for guards, so only `slack` works"));
        }
        self.only_guards = Some(guards);
        Ok(())
    }

    /// Between two searches, the user's own code may need the GPU.
    pub fn vacate(&self) {
        self.runners.lease().vacate();
    }

    pub fn is_gpu(&self) -> bool {
        self.id != DeviceId::Emulator
    }

    /// The version of the PyTorch that runs the target, if one does.
    pub fn torch_version(&self, target: &Target) -> Option<&str> {
        (target.profile().runtime == Runtime::PyTorch).then(|| self.fork_server.version().ok()).flatten()
    }

    /// The error names no target, for it holds for all of this kind.
    pub fn can_run(&self, target: &Target) -> Result<()> {
        const NO_EMULATOR: &str = "a stock op needs a GPU, or `--device cpu` to run on CPU tensors";
        let profile = target.profile();
        match self.choice {
            DeviceChoice::Only(DeviceId::Emulator) if !profile.has_own_kernels => Err(Error::input(NO_EMULATOR)),
            DeviceChoice::Auto if !self.is_gpu() && !profile.has_own_kernels => Err(Error::harness(NO_EMULATOR)),
            _ => self.has_runtime(profile.runtime),
        }
    }

    pub fn has_runtime(&self, runtime: Runtime) -> Result<()> {
        match (runtime, self.choice) {
            (Runtime::Ptx, DeviceChoice::Cpu) => {
                Err(Error::input("`cpu` is for Python targets; `emu` runs a CUDA kernel without a GPU"))
            }
            (Runtime::Ptx, _) => Ok(()),
            (Runtime::PyTorch, _) => self.fork_server.version().map(drop),
        }
    }

    /// Whether the emulator's checkers look at cases beside the GPU. A race seldom shows on one.
    pub fn has_checkers_beside(&self) -> bool {
        self.is_gpu() && !self.gpu_only
    }

    /// Whether the emulator can run the target beside the device. Of a Python target that shows only once it has run.
    pub fn can_emulate(&self, target: &Target) -> bool {
        // Code that is being emulated may still open the GPU.
        let is_beside = self.is_gpu() && !self.info.is_exclusive;
        target.profile().can_emulate
            || is_beside && self.with_triton.lock().is_ok_and(|all| all.contains(target.name()))
    }

    /// The guard mode that runs when `wanted` is asked for. The emulator has none.
    pub fn guards(&self, wanted: Guards) -> Option<Guards> {
        self.is_gpu().then(|| self.only_guards.unwrap_or(wanted))
    }

    /// As `--device` spells it.
    pub fn label(&self) -> String {
        match self.id {
            _ if self.choice == DeviceChoice::Cpu => "cpu".into(),
            DeviceId::Emulator => "emu".into(),
            DeviceId::Cuda(0) => "cuda".into(),
            DeviceId::Cuda(ordinal) => format!("cuda:{ordinal}"),
        }
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.load(Ordering::Relaxed)
    }
}
