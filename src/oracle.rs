//! `check(case, target) -> verdict`, whatever becomes of the workers on the way.

use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use crate::case::Case;
use crate::device::{Device, DeviceInfo, Effort, Guards, Reached, Run};
use crate::error::{Error, Result};
use crate::judge::{Batch, Judgements, Options, Outcome, can_group, judge_callable, judge_callables};
use crate::shrink::halved;
use crate::space::Refusal;
use crate::target::{Target, Tools};
use crate::torch::{self, Host, Runner};
use crate::verdict::{Failure, Kind, OutputBits, Verdict};
use crate::worker::{DeviceId, Lost, Reply, Work, Worker};

/// A case that keeps killing workers is our bug, where a single death is somebody's `kill`.
const ATTEMPTS: usize = 6;
/// Left free for the spare worker's context, and for rounding buffers up to tiles.
const GPU_HEADROOM: u64 = 3 << 30;
/// Even one GPU thread does this much work within the timeout.
const SERIAL_WORK: u64 = torch::SMALL_WORK;
/// For a Python target on the CPU, whose tensors are real and come through a socket.
const CPU_MEMORY: u64 = 256 << 20;
/// A command that runs fewer cases than this is over before a spare worker would be of use.
const SPARE_AFTER: u64 = 4;

const ONLY_EMULATED: &str = "the emulator's checkers saw this; it did not show on the GPU";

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

/// A reference that lives in this process, and so judges the outputs that a worker sends back.
pub type Referee = Arc<dyn Fn(&Target, &Case, &OutputBits) -> Result<Option<Failure>> + Send + Sync>;

/// The device that a command runs on.
pub struct Backend {
    pub id: DeviceId,
    pub info: DeviceInfo,
    /// Why `auto` did not take a GPU.
    pub no_gpu: Option<String>,
    pub max_memory: u64,
    /// The one guard mode that the user asked for, if any.
    pub only_guards: Option<Guards>,
    /// On a GPU, the emulator only says where a failure is, and finds none of its own.
    pub gpu_only: bool,
    pub tools: Tools,
    pub referee: Option<Referee>,
    pub interrupt: Arc<AtomicBool>,
    /// The worker that found the device.
    first: Mutex<Option<Worker>>,
    choice: DeviceChoice,
    torch: OnceLock<Host>,
}

impl Backend {
    pub fn open(choice: DeviceChoice, max_memory: Option<u64>, interrupt: Arc<AtomicBool>) -> Result<Self> {
        if choice == DeviceChoice::Cpu {
            let mut cpu =
                Self::open(DeviceChoice::Only(DeviceId::Emulator), max_memory.or(Some(CPU_MEMORY)), interrupt)?;
            cpu.info.name = "CPU, where no CUDA code runs".into();
            return Ok(Self { choice, ..cpu });
        }
        let id = if let DeviceChoice::Only(id) = choice { id } else { DeviceId::Cuda(0) };
        let (worker, greeting) = retrying(|| {
            let mut worker = Worker::spawn(id, interrupt.clone())?;
            Ok(worker.greeting().map(|greeting| (worker, greeting)))
        })?
        .ok_or_else(|| Error::harness("interrupted"))?;
        match greeting? {
            Ok(info) => {
                let headroom = if id == DeviceId::Emulator { 0 } else { GPU_HEADROOM.min(info.free_memory / 2) };
                let max_memory = max_memory.unwrap_or(info.free_memory - headroom);
                Ok(Self {
                    id,
                    tools: Tools { capability: info.capability, python: None },
                    info,
                    no_gpu: None,
                    max_memory,
                    only_guards: None,
                    gpu_only: false,
                    referee: None,
                    interrupt,
                    first: Mutex::new(Some(worker)),
                    choice,
                    torch: OnceLock::new(),
                })
            }
            Err(why) if choice == DeviceChoice::Auto => {
                let emulator = Self::open(DeviceChoice::Only(DeviceId::Emulator), max_memory, interrupt)?;
                Ok(Self { no_gpu: Some(why), choice, ..emulator })
            }
            Err(why) => Err(Error::harness(format!("--device cuda: {why}; --device emu needs no GPU"))),
        }
    }

    pub fn is_gpu(&self) -> bool {
        self.id != DeviceId::Emulator
    }

    /// The interpreter that Python targets run in.
    pub fn torch(&self) -> &Host {
        let ordinal = if let DeviceId::Cuda(ordinal) = self.id { Some(ordinal) } else { None };
        self.torch.get_or_init(|| Host::new(ordinal, self.tools.python.clone(), self.interrupt.clone()))
    }

    /// The error names no target, for it holds for all of this kind.
    pub fn can_run(&self, target: &Target) -> Result<()> {
        const NO_EMULATOR: &str = "a Python target needs a GPU, or `--device cpu` to run on CPU tensors";
        match (target.is_python(), self.choice) {
            (false, DeviceChoice::Cpu) => {
                Err(Error::input("`cpu` is for Python targets; `emu` runs a CUDA kernel without a GPU"))
            }
            (false, _) => Ok(()),
            (true, DeviceChoice::Only(DeviceId::Emulator)) => Err(Error::input(NO_EMULATOR)),
            (true, DeviceChoice::Auto) if !self.is_gpu() => Err(Error::harness(NO_EMULATOR)),
            (true, _) => self.torch().version().map(drop),
        }
    }

    /// Python is slow enough to keep several cores busy beside one GPU. Under `--cases` any job may
    /// need all of the GPU's memory.
    pub fn default_jobs(&self, targets: &[Arc<Target>], is_timed: bool) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        match self.is_gpu() {
            true if is_timed && targets.iter().all(|target| target.is_python()) => cores.min(4),
            true => 1,
            false => cores,
        }
    }

    /// Whether the emulator's checkers look at cases beside the GPU. A race seldom shows on one.
    pub fn has_checkers_beside(&self) -> bool {
        self.is_gpu() && !self.gpu_only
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

/// `None` if the user interrupts.
fn retrying<T>(mut attempt: impl FnMut() -> Result<std::result::Result<T, Lost>>) -> Result<Option<T>> {
    let mut fate = String::new();
    for round in 0..ATTEMPTS {
        match attempt()? {
            Ok(value) => return Ok(Some(value)),
            Err(Lost::Interrupted) => return Ok(None),
            Err(Lost::Gone(how)) => fate = how,
        }
        std::thread::sleep(Duration::from_millis(20 * round as u64));
    }
    Err(Error::harness(format!("{ATTEMPTS} workers in a row were lost; the last {fate}")))
}

pub struct Answer {
    pub verdict: Verdict,
    /// What it cost in GPU faults. A timeout counts as several, for it also holds the GPU.
    pub faults: u32,
    /// What the emulator ran of the kernels.
    pub reached: Option<Reached>,
    /// The device is a GPU, but the verdict is the emulator's.
    pub emulated: bool,
    /// Its time includes loading the target, and perhaps starting a worker.
    pub cold: bool,
}

impl From<Verdict> for Answer {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, faults: 0, reached: None, emulated: false, cold: false }
    }
}

/// A worker that is replaced whenever it is lost.
struct Seat {
    id: DeviceId,
    worker: Option<Worker>,
    /// Starting CUDA takes a third of a second, so the next worker starts ahead of need.
    spare: Option<Worker>,
    asked: u64,
}

impl Seat {
    fn ask(&mut self, backend: &Backend, target: &Arc<Target>, case: &Case, options: Options) -> Result<Reply> {
        let reply = self.send(backend, target, &Work::Case(Box::new(case.clone())), options)?;
        let interrupted = || Ok(Outcome::Verdict(Verdict::Skip("interrupted".into())));
        Ok(reply.unwrap_or_else(|| Reply { outcome: interrupted(), reached: None, spent: false, cold: false }))
    }

    /// `None` if the user interrupts.
    fn send<T: DeserializeOwned>(
        &mut self,
        backend: &Backend,
        target: &Arc<Target>,
        work: &Work,
        options: Options,
    ) -> Result<Option<Reply<T>>> {
        let patience = Duration::from_secs(if options.effort == Effort::Quick { 120 } else { 900 });
        self.asked += 1;
        retrying(|| {
            let spawn = || Worker::spawn(self.id, backend.interrupt.clone());
            let mut worker = self.worker.take().or_else(|| self.spare.take()).map_or_else(spawn, Ok)?;
            if self.spare.is_none() && self.id != DeviceId::Emulator && self.asked > SPARE_AFTER {
                self.spare = Some(spawn()?);
            }
            let reply = worker.check(target, work, options, patience);
            self.worker = Some(worker).filter(|_| matches!(reply, Ok(Reply { spent: false, .. })));
            Ok(reply)
        })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.worker.iter_mut().chain(&mut self.spare).for_each(Worker::kill);
    }
}

pub struct Oracle<'a> {
    pub backend: &'a Backend,
    device: Seat,
    emulator: Seat,
    python: torch::Seat,
    /// The most that one of its cases may take.
    pub max_memory: u64,
}

impl<'a> Oracle<'a> {
    pub fn new(backend: &'a Backend) -> Self {
        let first = backend.first.lock().ok().and_then(|mut first| first.take());
        let seat = |id, worker| Seat { id, worker, spare: None, asked: 0 };
        let (device, emulator) = (seat(backend.id, first), seat(DeviceId::Emulator, None));
        Self { backend, device, emulator, python: torch::Seat::default(), max_memory: backend.max_memory }
    }

    /// The next check gets a GPU context that has run nothing. The emulator keeps nothing anyway.
    pub fn refresh(&mut self) {
        self.device.worker.take_if(|_| self.backend.is_gpu());
        self.python.refresh();
    }

    fn ask(&mut self, target: &Arc<Target>, case: &Case, options: Options) -> Result<Reply> {
        self.backend.can_run(target)?;
        if !target.is_python() {
            return self.device.ask(self.backend, target, case, options);
        }
        let mut runner = Runner::new(self.backend.torch(), &mut self.python, target, options.max_memory)?;
        let outcome = judge_callable(&mut runner, target, case, options);
        Ok(Reply { outcome, reached: None, spent: runner.faulted, cold: runner.cold })
    }

    /// The size in bytes of each allocation that a Python target makes, if it runs the case cleanly.
    pub fn allocations(&mut self, target: &Arc<Target>, case: &Case) -> Result<Option<Vec<u64>>> {
        let plan = target.plan(case, &target.space.admit(case).map_err(Refusal::into_error)?)?;
        let mut runner = Runner::new(self.backend.torch(), &mut self.python, target, self.max_memory)?;
        runner.allocations = Some(Vec::new());
        let run = runner.run(target, &plan, Guards::Unmapped, Effort::Quick)?;
        Ok(runner.allocations.filter(|_| matches!(run, Run::Complete)))
    }

    /// The device's own verdict.
    pub fn check(&mut self, target: &Arc<Target>, case: &Case, guards: Guards, effort: Effort) -> Result<Answer> {
        let (Backend { only_guards, referee, .. }, max_memory) = (self.backend, self.max_memory);
        let options = Options { guards: only_guards.unwrap_or(guards), effort, max_memory, outputs: referee.is_some() };
        let Reply { outcome, reached, spent, cold } = self.ask(target, case, options)?;
        let (verdict, faults) = match outcome? {
            Outcome::Verdict(verdict) => (verdict, u32::from(spent)),
            Outcome::Outputs(checked, outputs) => {
                let objection = referee.as_ref().map_or(Ok(None), |referee| referee(target, case, &outputs))?;
                (objection.map_or(Verdict::Pass(checked), Verdict::from), 0)
            }
            Outcome::TimedOut(after) => (self.judge_timeout(target, case, options, after)?, 4),
        };
        Ok(Answer { verdict: self.located(target, case, verdict), faults, reached, emulated: false, cold })
    }

    /// Whether a worker can judge the target's cases by the batch.
    pub fn can_batch(&self, target: &Target) -> bool {
        let suits_device = match self.backend.guards(Guards::Unmapped) {
            None if !target.is_python() => true,
            guards => guards != Some(Guards::Sink) && can_group(target),
        };
        suits_device && self.backend.referee.is_none()
    }

    /// The device's own verdicts, which have yet to be [`Self::located`]. `None` if the user interrupts.
    pub fn check_batch(&mut self, target: &Arc<Target>, batch: Batch) -> Result<Option<Reply<Judgements>>> {
        let options =
            Options { guards: Guards::Unmapped, effort: Effort::Quick, max_memory: self.max_memory, outputs: false };
        if !target.is_python() {
            return self.device.send(self.backend, target, &Work::Batch(batch), options);
        }
        let mut runner = Runner::new(self.backend.torch(), &mut self.python, target, self.max_memory)?;
        let outcome = judge_callables(&mut runner, target, &batch, options);
        Ok(Some(Reply { outcome, reached: None, spent: runner.is_spent(), cold: runner.cold }))
    }

    /// The device's verdict, with the place of a GPU's failure if the emulator can supply it.
    pub fn located(&mut self, target: &Arc<Target>, case: &Case, verdict: Verdict) -> Verdict {
        match verdict {
            Verdict::Fail(failure) if self.backend.is_gpu() => self.locate(target, case, *failure).into(),
            other => other,
        }
    }

    /// The verdict on a case that the user asked about: the device's, and then the checkers'.
    pub fn examine(&mut self, target: &Arc<Target>, case: &Case) -> Result<Answer> {
        let answer = self.check(target, case, Guards::Unmapped, Effort::Thorough)?;
        let goes_on = matches!(answer.verdict, Verdict::Pass(_)) && self.backend.has_checkers_beside();
        let beside = goes_on.then(|| self.run_checkers(target, case)).flatten();
        Ok(beside.filter(|beside| beside.verdict.failure().is_some()).unwrap_or(answer))
    }

    /// Beside a GPU: a failure only if one of the emulator's checkers saw it happen. Values are
    /// the GPU's to judge.
    pub fn run_checkers(&mut self, target: &Arc<Target>, case: &Case) -> Option<Answer> {
        let mut answer = self.emulate(target, case)?;
        answer.verdict = match answer.verdict {
            Verdict::Fail(failure) if failure.sites.is_empty() => Verdict::Inconclusive(failure.message),
            Verdict::Fail(failure) => failure.note(ONLY_EMULATED).into(),
            other => other,
        };
        Some(answer)
    }

    /// The emulator's verdict, unless it cannot run this kernel.
    pub fn emulate(&mut self, target: &Arc<Target>, case: &Case) -> Option<Answer> {
        if target.is_python() {
            return None;
        }
        let options = Options {
            guards: Guards::Unmapped,
            effort: Effort::Quick,
            max_memory: self.backend.max_memory,
            outputs: false,
        };
        match self.emulator.ask(self.backend, target, case, options).ok()? {
            Reply { outcome: Ok(Outcome::Verdict(verdict)), reached, cold, .. } => {
                Some(Answer { verdict, faults: 0, reached, emulated: self.backend.is_gpu(), cold })
            }
            _ => None,
        }
    }

    /// A GPU says that something went wrong, and the emulator can often say what and where.
    fn locate(&mut self, target: &Arc<Target>, case: &Case, seen: Failure) -> Failure {
        // A bad read can end in almost anything: an assertion, or a loop that outlasts the timeout.
        match self.emulate(target, case).map(|answer| answer.verdict) {
            Some(Verdict::Fail(found)) if !found.sites.is_empty() && seen.kind != Kind::Launch => {
                Failure { elements: seen.elements, ..*found }
                    .note(format!("the emulator supplied the place; the GPU showed: {}", seen.message))
            }
            _ => seen,
        }
    }

    /// A slow kernel is no bug. A timeout is a hang only if the case is small, or if one of half
    /// its size takes a sliver of the time.
    fn judge_timeout(
        &mut self,
        target: &Arc<Target>,
        case: &Case,
        options: Options,
        after: Duration,
    ) -> Result<Verdict> {
        let hang = Failure::new(Kind::Hang, format!("the kernel was still running after {:.1} s", after.as_secs_f64()));
        let sizes = target.space.admit(case).ok();
        if sizes.and_then(|sizes| target.space.schema().work(&sizes).ok()) <= Some(SERIAL_WORK) {
            return Ok(hang.into());
        }
        // A Python target's quick timeout is short, and says too little to be worth a second one.
        let is_telling = !target.is_python() || options.effort == Effort::Thorough;
        if let Some(half) = halved(&target.space, case).filter(|_| is_telling) {
            // The first run pays for the worker's start and its mappings, so the second is timed.
            let options = Options { effort: Effort::Quick, outputs: false, ..options };
            let mut passes = || {
                let outcome = self.ask(target, &half, options)?.outcome?;
                Ok(matches!(outcome, Outcome::Verdict(Verdict::Pass(_))))
            };
            if passes()? {
                let start = Instant::now();
                if passes()? && start.elapsed() < after / 16 {
                    return Ok(hang
                        .note(format!("a case of half the size takes {} ms", start.elapsed().as_millis()))
                        .into());
                }
            }
        }
        Ok(Verdict::Inconclusive("the kernel is too slow for a case of this size".into()))
    }
}
