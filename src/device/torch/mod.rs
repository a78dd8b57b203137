//! Python targets: a callable on PyTorch's tensors, in an interpreter of the user's own, on guarded memory.

mod dry;
mod emulation;
mod ending;
mod group;
mod messages;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Device, Group, Guards, Run, Suspect, fault};
use crate::model::case::Case;
use crate::model::error::{Error, Result, Source};
use crate::model::process::{Lost, Process, Reply as Answer, retrying};
use crate::model::tensor::MAX_RANK;
use crate::model::verdict::{Effort, Failure};
use crate::reference::python::PythonError;
use crate::reference::{self, Chunk, Downloaded, Extremes, Fold, Prepared, Readback};
use crate::target::learnt::{self, Question};
use crate::target::manifest::Rule;
use crate::target::{Plan, Target};
use emulation::{Emulation, Occasion};
use ending::Ending;
use messages::{Filled, Launched, Reply, Request};

pub use dry::Forecast;
pub use emulation::NO_KERNEL;
pub use ending::{NO_MEMORY, is_internal};

/// A case with this little work that outlasts its timeout has hung.
pub const SMALL_WORK: u64 = 1 << 20;
/// What stands between a kernel and its configuration in a failure's note.
pub const AUTOTUNED: &str = " ran in the autotune configuration ";
const START_TIME: Duration = Duration::from_secs(120);
/// Loading may build an extension.
const LOAD_TIME: Duration = Duration::from_secs(600);
/// The most that one case may spend in compilers and autotuners. It is no part of its timeout.
const COMPILE_TIME: Duration = Duration::from_secs(600);
/// Enough to start cuDNN.
const SMALL_TIME: Duration = Duration::from_secs(10);
const THOROUGH_TIME: Duration = Duration::from_secs(120);
/// A process that keeps being killed is out of memory.
const ATTEMPTS: u32 = 3;
/// `CUDA_ERROR_LAUNCH_TIMEOUT`: a display's watchdog has stopped a kernel.
const WATCHDOG: i32 = 702;
/// What cuBLAS and cuDNN keep for themselves does not count against a case.
const LIBRARY_MEMORY: u64 = 256 << 20;
/// Outputs up to this size come back with the reply, which saves a round trip.
const INLINE_BYTES: u64 = 1 << 18;
/// A case with more may not be run a second time to see whose its fault is.
const COSTLY_BYTES: u64 = 1 << 26;

pub struct Torch {
    process: Box<dyn Process>,
    is_gpu: bool,
    /// What runs Triton's launches, if the emulator is the device.
    emulation: Option<Emulation>,
    /// The targets that the process knows, each by its position here.
    loaded: Vec<Arc<Target>>,
    /// The last run's outputs that came with its reply.
    inline: Downloaded,
    /// Those that it did not produce, each with the size of an element.
    missing: Vec<(usize, u64)>,
    pub max_memory: u64,
    /// What `--timeout` gives each pass.
    pub timeout: Option<Duration>,
    /// What the runs since it was cleared have spent on compiling.
    pub compile_time: Duration,
    /// The configuration of each autotuned kernel in the last run, in words.
    configurations: Vec<String>,
    /// What that run launched.
    last: Vec<Launched>,
    /// The kernels that the runs since it was cleared have launched on a GPU, each with its largest grid.
    pub launches: Vec<(String, [u32; 3])>,
    /// Their names, by their symbols.
    names: HashMap<String, String>,
    /// Set when a run launches a Triton kernel.
    pub has_triton: bool,
    /// The names of the targets that have caused a GPU fault.
    have_faulted: HashSet<String>,
    /// Set when a run ends in a GPU fault.
    pub faulted: bool,
    /// Set when a run has to load its target, and perhaps start a process.
    pub cold: bool,
    /// If it is `Some`, a run puts the sizes of its allocations here, in bytes.
    pub allocations: Option<Vec<u64>>,
}

/// What came of getting a target ready to run.
enum Loaded {
    /// Its number in the process.
    As(usize),
    /// Another job or process may hold the memory only for a moment.
    DeviceFull,
    Lost(Lost),
}

/// How cases are to run.
#[derive(Clone, Copy)]
struct Manner {
    guards: Guards,
    effort: Effort,
    is_dry: bool,
}

/// How far a run has come.
#[derive(Default)]
struct Progress {
    started: bool,
    in_backward: bool,
    compiled_for: Duration,
}

/// An error in the target's own code. `during` is as in "to load".
fn blame(target: &Target, during: &str, error: &PythonError) -> Error {
    let span = target.manifest.callable.as_ref().map_or(0..0, |callable| callable.code.span());
    error.locate(format!("the Python target failed {during}"), &target.manifest.source, span)
}

impl Torch {
    pub fn new(process: Box<dyn Process>, is_gpu: bool, is_emulated: bool) -> Self {
        let (loaded, inline, missing) = Default::default();
        Self {
            process,
            is_gpu,
            emulation: is_emulated.then(Emulation::default),
            loaded,
            inline,
            missing,
            max_memory: 0,
            timeout: None,
            configurations: Vec::new(),
            last: Vec::new(),
            compile_time: Duration::ZERO,
            launches: Vec::new(),
            names: HashMap::new(),
            has_triton: false,
            have_faulted: HashSet::new(),
            faulted: false,
            cold: false,
            allocations: None,
        }
    }

    /// The next case gets a process that has run nothing.
    pub fn refresh(&mut self) {
        self.process.stop();
    }

    /// Leaves the process running, but with none of a large case's memory.
    pub fn release(&mut self) {
        if !self.is_spent() && !matches!(self.process.ask(&Request::Release, &[], SMALL_TIME), Ok(Reply::Ready)) {
            self.process.stop();
        }
    }

    /// Has a process running. Returns what is in the way, if anything is.
    fn start(&mut self) -> Result<Option<Loaded>> {
        if !self.process.start()? {
            return Ok(None);
        }
        self.loaded.clear();
        self.cold = true;
        match self.process.receive(START_TIME) {
            Ok(Reply::Error(why)) => {
                self.process.stop();
                let unusable = || Error::harness(format!("PyTorch cannot use the device: {why}"));
                ending::is_out_of_memory(&why.to_string()).then_some(Some(Loaded::DeviceFull)).ok_or_else(unusable)
            }
            Ok(_) => Ok(None),
            Err(lost) => Ok(Some(Loaded::Lost(lost))),
        }
    }

    /// The first reply from this one on that is no launch.
    fn past_launches(
        &mut self,
        mut reply: Answer<Reply>,
        occasion: Occasion,
        patience: Duration,
    ) -> Result<Answer<Reply>> {
        loop {
            reply = match (reply, &mut self.emulation) {
                (Ok(Reply::Launch(launch)), Some(emulation)) => emulation
                    .serve(self.process.as_mut(), *launch, occasion)?
                    .and_then(|()| self.process.receive(patience)),
                (other, _) => return Ok(other),
            };
        }
    }

    /// The first reply from this one on that says more than how far a run has come. `None` if it compiles for too long.
    fn past_notices(
        &mut self,
        mut reply: Answer<Reply>,
        occasion: Occasion,
        timeout: Duration,
        progress: &mut Progress,
    ) -> Result<Option<Answer<Reply>>> {
        while progress.compiled_for < COMPILE_TIME {
            reply = self.past_launches(reply, occasion, timeout)?;
            let is_compiling = matches!(reply, Ok(Reply::Compiling(true)));
            match reply {
                Ok(Reply::Started { backward }) => (progress.started, progress.in_backward) = (true, backward),
                Ok(Reply::Compiling(_)) => {}
                _ => {
                    self.compile_time += progress.compiled_for;
                    return Ok(Some(reply));
                }
            }
            let since = Instant::now();
            reply = self.process.receive(if is_compiling { COMPILE_TIME - progress.compiled_for } else { timeout });
            progress.compiled_for += since.elapsed() * u32::from(is_compiling);
        }
        self.process.stop();
        Ok(None)
    }

    fn kernel_name(&mut self, launch: &Launched) -> String {
        self.names.entry(launch.symbol.clone()).or_insert_with(|| launch.kernel()).clone()
    }

    /// Adds what the last run shows of a failure's cause. A user's own function may go wrong between its kernels,
    /// so only a stock op's wrong value is put down to one.
    pub fn annotate(&self, target: &Target, failure: &mut Failure) {
        failure.notes.extend(self.configurations.clone());
        let output = failure.buffer.as_ref().and_then(|name| target.schema().tensor_index(name));
        if let Some((output, callable)) = output.zip(target.manifest.callable.as_ref())
            && failure.is_value()
            && !target.profile().has_own_kernels
        {
            ending::blame_kernels(failure, &ending::own_kernels(&self.last, output >= callable.own));
            let note = |kernel| format!("apart from elementwise ones, the only kernel of its pass is `{kernel}`");
            failure.notes.extend(failure.kernel.as_ref().map(note));
        }
    }

    /// For a request that runs the user's code on no case.
    fn ask(&mut self, request: &Request, target: Option<&Target>) -> Result<Answer<Reply>> {
        let reply = self.process.ask(request, &[], LOAD_TIME);
        self.past_launches(reply, Occasion { target, case: None, effort: Effort::Quick }, LOAD_TIME)
    }

    /// What a call takes and gives.
    pub fn learn(&mut self, question: &Question) -> Result<learnt::Answer> {
        let reply = match self.start()? {
            Some(Loaded::Lost(lost)) => return Err(Error::harness(format!("the Python process {lost}"))),
            Some(_) => return Err(Error::harness("the device has no free memory")),
            None => self.ask(&Request::Learn(question), None)?,
        };
        let error: PythonError = match reply {
            Ok(Reply::Learnt(answer)) => return Ok(*answer),
            Ok(Reply::Error(error)) => error,
            Ok(_) => format!("its process {}", self.out_of_turn()).into(),
            Err(Lost::Interrupted) => return Err(Error::harness("interrupted")),
            // With no reference it was the target that ran, and the search will show how that ends.
            Err(_) if !question.blind => return self.learn(&Question { blind: true, ..question.clone() }),
            Err(lost) => format!("its process {lost}").into(),
        };
        self.process.stop();
        Err(error.locate("the example call failed", &Source::default(), 0..0))
    }

    pub fn prepare(&mut self, target: &Arc<Target>, case: &Case) -> Result<Prepared> {
        match self.load(target)? {
            Loaded::As(number) => reference::prepare(self.process.as_mut(), number, target, case),
            Loaded::DeviceFull => Ok(Err(NO_MEMORY.into())),
            Loaded::Lost(lost) => Ok(Err(format!("the Python process {lost}"))),
        }
    }

    fn load(&mut self, target: &Arc<Target>) -> Result<Loaded> {
        if let Some(obstacle) = self.start()? {
            return Ok(obstacle);
        }
        if let Some(number) = self.loaded.iter().position(|own| Arc::ptr_eq(own, target)) {
            return Ok(Loaded::As(number));
        }
        self.cold = true;
        let error = match self.ask(&Request::Load(&messages::Load::new(target)?), Some(target))? {
            Ok(Reply::Ready) => {
                self.loaded.push(target.clone());
                return Ok(Loaded::As(self.loaded.len() - 1));
            }
            Ok(Reply::Error(error)) => error,
            Ok(_) => return Ok(Loaded::Lost(self.out_of_turn())),
            Err(Lost::Interrupted) => return Ok(Loaded::Lost(Lost::Interrupted)),
            Err(Lost::Died(death)) if death.is_external() => return Ok(Loaded::Lost(Lost::Died(death))),
            Err(lost) => format!("its process {lost}").into(),
        };
        self.process.stop();
        Err(blame(target, "to load", &error))
    }

    fn out_of_turn(&mut self) -> Lost {
        self.process.reject("it answers another request")
    }

    /// A slow kernel is no bug, but it would use up a campaign.
    fn timeout(&self, target: &Target, plan: &Plan, Manner { effort, is_dry, .. }: Manner) -> Duration {
        self.timeout.unwrap_or(match effort {
            _ if plan.work <= SMALL_WORK || is_dry => SMALL_TIME,
            Effort::Thorough => THOROUGH_TIME,
            Effort::Quick => Duration::from_millis(if target.profile().compiles || !self.is_gpu { 4000 } else { 1500 }),
        })
    }

    /// Whether each kernel is waited for, which shows whose a fault is. On a busy GPU each wait takes milliseconds.
    fn waits(&self, target: &Target, plans: &[&Plan]) -> bool {
        let is_costly = plans.iter().any(|plan| plan.bytes() > COSTLY_BYTES);
        self.have_faulted.contains(target.name()) || is_costly && !self.have_faulted.is_empty()
    }

    /// The request for these cases and what follows it. Outputs that are `wanted` come back with the reply.
    fn request<'p>(
        &self,
        (number, target): (usize, &'p Target),
        plans: &[&'p Plan],
        Manner { guards, effort, is_dry }: Manner,
        wanted: impl Fn(usize) -> bool,
    ) -> (messages::Cases<'p>, Vec<u8>) {
        let limit = self.max_memory.saturating_add(LIBRARY_MEMORY);
        let filled = match plans {
            _ if is_dry => Filled::Dry,
            _ if self.is_gpu => Filled::OnGpu,
            [case]
                if self.emulation.is_some() && !(Occasion { target: None, case: Some(case), effort }).has_values() =>
            {
                Filled::Nowhere
            }
            _ => Filled::Here,
        };
        let (cases, data) = messages::cases(target, plans, guards, limit, filled);
        let on_cpu = target.manifest.callable.iter().flat_map(|callable| &callable.on_cpu);
        let is_compared =
            |index: usize| target.manifest.rules[index] != Rule::Ignore || on_cpu.clone().any(|(own, _)| *own == index);
        let is_sent = |&index: &usize| is_compared(index) && wanted(index) && !target.schema().tensors[index].any_shape;
        let send = messages::outputs(target).filter(is_sent).collect();
        (
            messages::Cases {
                target: number,
                send,
                record: self.allocations.is_some(),
                waits: self.waits(target, plans),
                cases,
                bytes: data.len(),
            },
            data,
        )
    }

    fn try_run(&mut self, target: &Arc<Target>, plan: &Plan, manner: Manner) -> Result<Answer<Run>> {
        let Manner { effort, is_dry, .. } = manner;
        (self.configurations, self.last) = Default::default();
        // With a broadcast input, a case of a few bytes can keep a CPU busy until its timeout.
        let as_dense = plan.buffers.iter().map(|buffer| buffer.tensor.layout.numel()).max().unwrap_or(0);
        if !self.is_gpu
            && target.learnt().is_some()
            && effort == Effort::Quick
            && as_dense > self.max_memory.max(1 << 22)
        {
            return Ok(Ok(Run::Skipped("a broadcast input has more elements than --max-memory has bytes".into())));
        }
        let is_fresh = !self.process.is_running();
        let number = match self.load(target)? {
            Loaded::As(number) => number,
            Loaded::DeviceFull => return Ok(Ok(ending::no_memory())),
            Loaded::Lost(lost) => return Ok(Err(lost)),
        };
        let is_short = |index: usize| !is_dry && plan.buffers[index].tensor.layout.numel() * 8 <= INLINE_BYTES;
        let (request, data) = self.request((number, target), &[plan], manner, is_short);
        let occasion = Occasion { target: Some(target), case: Some(plan), effort };
        self.emulation.iter_mut().for_each(Emulation::begin);
        let (sent, timeout) = (request.send.clone(), self.timeout(target, plan, manner));
        let (ending, first) = (Ending { target, plan }, self.process.ask(&Request::Run(request), &data, THOROUGH_TIME));
        let (asked, mut progress) = (Instant::now(), Progress::default());
        let Some(reply) = self.past_notices(first, occasion, timeout, &mut progress)? else {
            return Ok(Ok(Run::Skipped(format!("it was still compiling after {} s", COMPILE_TIME.as_secs()))));
        };
        let Progress { started, in_backward, compiled_for } = progress;
        let cut_short = self.emulation.as_mut().and_then(|emulation| emulation.ending.take());
        let ended = match reply {
            Ok(Reply::Ended(ended)) if ended.status == WATCHDOG => {
                self.process.stop();
                return Ok(Ok(Run::TimedOut(asked.elapsed().saturating_sub(compiled_for))));
            }
            Ok(Reply::Ended(ended)) => *ended,
            Ok(Reply::Error(error)) => {
                self.process.stop();
                let is_full = ending::is_out_of_memory(&error.to_string());
                return if is_full { Ok(Ok(ending::no_memory())) } else { Err(blame(target, "to run", &error)) };
            }
            Ok(_) => return Ok(Err(self.out_of_turn())),
            Err(Lost::TimedOut(_)) if started => return Ok(Ok(Run::TimedOut(timeout))),
            Err(Lost::Died(death)) if started && !death.is_external() => {
                return Ok(Ok(ending.crash(&death, in_backward)));
            }
            Err(lost) => return Ok(cut_short.filter(|run| matches!(run, Run::Skipped(_))).ok_or(lost)),
        };
        self.inline = Downloaded::default();
        let described = ended.configurations.iter().map(|(kernel, config)| format!("`{kernel}`{AUTOTUNED}{config}"));
        self.configurations = described.collect();
        self.missing = ended.missing.iter().map(|&index| (index, plan.buffers[index].tensor.dtype.size())).collect();
        for (index, &bytes) in sent.into_iter().zip(&ended.sent) {
            match self.process.read(bytes) {
                Ok(bytes) => self.inline.insert(index, plan.buffers[index].tensor.dtype, bytes),
                Err(lost) => return Ok(Err(lost)),
            }
        }
        for launch in &ended.launches {
            let name = self.kernel_name(launch);
            self.launches.push((name, launch.grid));
        }
        self.last.clone_from(&ended.launches);
        self.has_triton |= ended.has_kernels;
        if is_dry {
            return self.end_dry_run(&ending, ended).map(Ok);
        } else if ended.status != 0 {
            self.faulted |= fault(ended.status).is_some();
            self.have_faulted.extend(self.faulted.then(|| target.name().into()));
            self.process.stop();
        } else if ended.raised.as_ref().is_some_and(ending::is_vague) {
            // A library that once lacked memory may go on failing, so only a fresh process's word counts.
            self.process.stop();
            if !is_fresh {
                return Ok(Err(Lost::Unreliable("had a library fail")));
            }
        }
        self.allocations.iter_mut().for_each(|sizes| sizes.clone_from(&ended.sizes));
        let Some(emulation) = &self.emulation else { return ending.interpret(ended).map(Ok) };
        // A target may keep a workspace from a case that had no values.
        let says_meta = ended.raised.as_ref().is_some_and(|raised| raised.text.to_lowercase().contains("meta"));
        if occasion.has_values() && (emulation.is_stale || says_meta) && !is_fresh {
            self.process.stop();
            return Ok(Err(Lost::Unreliable("kept a tensor that has no values")));
        }
        ending.emulated(ended, cut_short, emulation.launches, occasion.has_values()).map(Ok)
    }

    /// Asks about the last run's outputs.
    fn examine<T>(
        &mut self,
        request: &Request,
        patience: Duration,
        take: impl FnOnce(&mut Self, Reply) -> Answer<T>,
    ) -> Result<T> {
        let taken = match self.process.ask(request, &[], patience) {
            // That takes memory too.
            Ok(Reply::Error(error)) if ending::is_out_of_memory(&error.to_string()) => {
                return Err(Error::harness(NO_MEMORY));
            }
            Ok(Reply::Error(error)) => Err(self.process.reject(error)),
            reply => reply.and_then(|reply| take(self, reply)),
        };
        taken.map_err(|lost| Error::harness(format!("cannot read an output: its Python process {lost}")))
    }

    fn download(&mut self, request: &Request) -> Result<Vec<u8>> {
        self.examine(request, THOROUGH_TIME, |torch, reply| match reply {
            Reply::Bytes(len) => torch.process.read(len),
            _ => Err(torch.out_of_turn()),
        })
    }
}

impl Device for Torch {
    fn run(&mut self, target: &Arc<Target>, plan: &Plan, guards: Guards, effort: Effort) -> Result<Run> {
        let manner = Manner { guards, effort, is_dry: false };
        let run = retrying(ATTEMPTS, "Python processes", || self.try_run(target, plan, manner))?;
        Ok(run.unwrap_or_else(|| Run::Skipped("interrupted".into())))
    }

    fn group_buffers(&self) -> Option<usize> {
        self.emulation.is_none().then_some(group::BUFFERS)
    }

    fn run_group(&mut self, target: &Arc<Target>, plans: &[&Plan], guards: Guards) -> Result<Group> {
        // A sink belongs to one case, and slack to each buffer.
        self.try_group(target, plans, if guards == Guards::Unmapped { guards } else { Guards::Slack })
    }

    fn find_poison(&mut self) -> Result<Option<Suspect>> {
        self.examine(&Request::Scan, SMALL_TIME, |torch, reply| match reply {
            Reply::Suspect(found) => Ok(found),
            _ => Err(torch.out_of_turn()),
        })
    }

    fn is_spent(&self) -> bool {
        !self.process.is_running()
    }
}

impl Readback for Torch {
    fn known(&self, buffer: usize) -> Option<Vec<Range<u64>>> {
        self.missing.iter().any(|(own, _)| *own == buffer).then(Vec::new)
    }

    fn stream(&mut self, buffer: usize, windows: &[Range<u64>], visit: &mut dyn FnMut(Chunk) -> bool) -> Result<()> {
        let missing = self.missing.iter().find(|(own, _)| *own == buffer).map(|(_, size)| *size);
        if missing.is_none() && self.inline.has(buffer) {
            return self.inline.stream(buffer, windows, visit);
        }
        for window in windows {
            let len = (window.end - window.start) as usize;
            let (bytes, unknown) = match missing {
                Some(size) => (vec![0; len * size as usize], vec![true; len]),
                None => (
                    self.download(&Request::Read { output: buffer, start: window.start, end: window.end })?,
                    Vec::new(),
                ),
            };
            if !visit(Chunk { range: window.clone(), bytes: &bytes, unknown: &unknown }) {
                break;
            }
        }
        Ok(())
    }

    fn read_block(&mut self, output: usize, block: &[Range<u64>]) -> Result<Option<Vec<u8>>> {
        (!self.inline.has(output)).then(|| self.download(&Request::Block { output, block })).transpose()
    }

    fn extremes(&mut self, output: usize, fold: Fold) -> Result<Option<Extremes>> {
        let Fold { axis, slices, length, .. } = fold;
        let mut least = self.download(&Request::Fold { output, axis, slices, length })?;
        let greatest = least.split_off(least.len() / 2);
        Ok((!least.is_empty()).then_some([least, greatest]))
    }

    fn shape(&mut self, output: usize) -> Result<Option<Vec<u64>>> {
        match self.process.ask(&Request::Shape { output }, &[], SMALL_TIME) {
            Ok(Reply::Shape(shape)) => Ok(Some(shape).filter(|shape| shape.len() <= MAX_RANK)),
            _ => Err(Error::harness("cannot read the shape of an output from its Python process")),
        }
    }

    fn process(&mut self) -> Option<&mut dyn Process> {
        self.process.is_running().then_some(self.process.as_mut())
    }
}
