//! `check(case, target) -> verdict`, whatever becomes of the workers on the way.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::case::Case;
use crate::device::{DeviceInfo, Effort, Guards};
use crate::error::{Error, Result};
use crate::judge::{Options, Outcome};
use crate::shrink::halved;
use crate::target::{Arch, Target};
use crate::verdict::{Failure, Kind, Verdict};
use crate::worker::{DeviceId, Lost, Reply, Worker};

/// A case that keeps killing workers is our bug, where a single death is somebody's `kill`.
const ATTEMPTS: usize = 6;
/// Left free for the spare worker's context, and for rounding buffers up to tiles.
const GPU_HEADROOM: u64 = 3 << 30;
/// Even one GPU thread does this much work within the timeout.
const SERIAL_WORK: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeviceChoice {
    Auto,
    Only(DeviceId),
}

/// The device that a command runs on.
pub struct Backend {
    pub id: DeviceId,
    pub info: DeviceInfo,
    /// Why `auto` did not take a GPU.
    pub no_gpu: Option<String>,
    pub max_memory: u64,
    /// The one guard mode that the user asked for, if any.
    pub only_guards: Option<Guards>,
    pub interrupt: Arc<AtomicBool>,
    /// The worker that found the device.
    first: Mutex<Option<Worker>>,
}

impl Backend {
    pub fn open(choice: DeviceChoice, max_memory: Option<u64>, interrupt: Arc<AtomicBool>) -> Result<Self> {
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
                    info,
                    no_gpu: None,
                    max_memory,
                    only_guards: None,
                    interrupt,
                    first: Mutex::new(Some(worker)),
                })
            }
            Err(why) if choice == DeviceChoice::Auto => {
                let emulator = Self::open(DeviceChoice::Only(DeviceId::Emulator), max_memory, interrupt)?;
                Ok(Self { no_gpu: Some(why), ..emulator })
            }
            Err(why) => Err(Error::harness(format!("--device cuda: {why}; --device emu needs no GPU"))),
        }
    }

    pub fn is_gpu(&self) -> bool {
        self.id != DeviceId::Emulator
    }

    pub fn arch(&self) -> Arch {
        Arch::for_gpu(self.info.capability)
    }

    /// The guard mode that runs when `wanted` is asked for. The emulator has none.
    pub fn guards(&self, wanted: Guards) -> Option<Guards> {
        self.is_gpu().then(|| self.only_guards.unwrap_or(wanted))
    }

    /// As `--device` spells it.
    pub fn label(&self) -> String {
        match self.id {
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
    /// It cost a GPU worker.
    pub faulted: bool,
}

/// A worker that is replaced whenever it is lost.
struct Seat {
    id: DeviceId,
    worker: Option<Worker>,
    /// Starting CUDA takes a third of a second, so the next worker starts ahead of need.
    spare: Option<Worker>,
}

impl Seat {
    fn ask(
        &mut self,
        backend: &Backend,
        target: &Arc<Target>,
        case: &Case,
        options: Options,
    ) -> Result<(Outcome, bool)> {
        let patience = Duration::from_secs(if options.effort == Effort::Quick { 120 } else { 900 });
        let reply = retrying(|| {
            let spawn = || Worker::spawn(self.id, backend.interrupt.clone());
            let mut worker = self.worker.take().or_else(|| self.spare.take()).map_or_else(spawn, Ok)?;
            if self.spare.is_none() && self.id != DeviceId::Emulator {
                self.spare = Some(spawn()?);
            }
            let reply = worker.check(target, case, options, patience);
            self.worker = Some(worker).filter(|_| matches!(reply, Ok(Reply { spent: false, .. })));
            Ok(reply)
        })?;
        match reply {
            Some(Reply { outcome, spent }) => Ok((outcome?, spent)),
            None => Ok((Outcome::Verdict(Verdict::Skip("interrupted".into())), false)),
        }
    }
}

pub struct Oracle<'a> {
    pub backend: &'a Backend,
    device: Seat,
    emulator: Seat,
}

impl<'a> Oracle<'a> {
    pub fn new(backend: &'a Backend) -> Self {
        let first = backend.first.lock().ok().and_then(|mut first| first.take());
        let seat = |id, worker| Seat { id, worker, spare: None };
        Self { backend, device: seat(backend.id, first), emulator: seat(DeviceId::Emulator, None) }
    }

    /// The next check gets a worker that has run nothing.
    pub fn refresh(&mut self) {
        self.device.worker = None;
    }

    pub fn check(&mut self, target: &Arc<Target>, case: &Case, guards: Guards, effort: Effort) -> Result<Answer> {
        let options =
            Options { guards: self.backend.only_guards.unwrap_or(guards), effort, max_memory: self.backend.max_memory };
        let (outcome, faulted) = self.device.ask(self.backend, target, case, options)?;
        let verdict = match outcome {
            Outcome::Verdict(verdict) => verdict,
            Outcome::TimedOut(after) => self.judge_timeout(target, case, options, after)?,
        };
        Ok(Answer {
            faulted,
            verdict: match verdict {
                Verdict::Fail(failure) if self.backend.is_gpu() => self.locate(target, case, *failure).into(),
                other => other,
            },
        })
    }

    /// The emulator's verdict, unless it cannot run this kernel.
    pub fn emulate(&mut self, target: &Arc<Target>, case: &Case) -> Option<Verdict> {
        let options = Options { guards: Guards::Unmapped, effort: Effort::Quick, max_memory: self.backend.max_memory };
        match self.emulator.ask(self.backend, target, case, options) {
            Ok((Outcome::Verdict(verdict), _)) => Some(verdict),
            _ => None,
        }
    }

    /// A GPU says that something went wrong, and the emulator can often say what and where.
    fn locate(&mut self, target: &Arc<Target>, case: &Case, seen: Failure) -> Failure {
        let could_explain = |found: &Failure| match seen.kind {
            Kind::Mismatch
            | Kind::Unwritten
            | Kind::OutOfBounds
            | Kind::InputModified
            | Kind::AcceptedInvalid
            | Kind::Crash => true,
            Kind::Hang => matches!(found.kind, Kind::Hang | Kind::Barrier),
            kind => kind == found.kind,
        };
        match self.emulate(target, case) {
            Some(Verdict::Fail(found)) if !found.sites.is_empty() && could_explain(&found) => {
                found.note(format!("the emulator supplied the place; the GPU showed: {}", seen.message))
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
        if let Some(half) = halved(&target.space, case) {
            // The first run pays for the worker's start and its mappings, so the second is timed.
            let options = Options { effort: Effort::Quick, ..options };
            let mut passes = || {
                Ok(matches!(
                    self.device.ask(self.backend, target, &half, options)?,
                    (Outcome::Verdict(Verdict::Pass(_)), _)
                ))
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
