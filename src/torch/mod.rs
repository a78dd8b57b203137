//! Python targets: a callable on PyTorch's tensors, in an interpreter of the user's own.
//!
//! One interpreter imports PyTorch and then only forks. Each fork holds a device, runs cases on
//! guarded memory, and also computes the references that need PyTorch on the CPU.

mod ending;
mod group;
mod host;
mod link;
mod wire;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::case::Case;
use crate::compare::{Chunk, Readback};
use crate::device::{Device, Effort, Group, Guards, Run};
use crate::error::{Error, Result};
use crate::manifest::{Callable, Rule};
use crate::space::Part;
use crate::target::{Plan, Target};
use ending::Ending;
use link::{Link, Lost};
use wire::{Reply, Request};

pub use host::Host;
pub use wire::{Compared, Suspect};

/// A case with this little work that outlasts its timeout has hung.
pub const SMALL_WORK: u64 = 1 << 20;
/// Loading may build an extension.
const LOAD_TIME: Duration = Duration::from_secs(600);
/// Enough to compile a kernel, or to start cuDNN.
const SMALL_TIME: Duration = Duration::from_secs(10);
const THOROUGH_TIME: Duration = Duration::from_secs(120);
/// A fork that keeps being killed is out of memory, where a single death is somebody's `kill`.
const ATTEMPTS: usize = 3;
/// What cuBLAS and cuDNN keep for themselves does not count against a case.
const LIBRARY_MEMORY: u64 = 256 << 20;
/// Outputs up to this size come back with the reply, which saves a round trip.
const INLINE_BYTES: u64 = 1 << 18;

/// A fork that is replaced whenever it is lost.
#[derive(Default)]
pub struct Seat {
    link: Option<Link>,
    /// Starting CUDA takes a while, so the next fork starts ahead of need.
    spare: Option<Link>,
    runs: u64,
}

impl Seat {
    /// The next case gets a process that has run nothing.
    pub fn refresh(&mut self) {
        self.link.take_if(|link| link.has_run()).into_iter().for_each(Link::close);
    }
}

/// Runs a case of a Python target with whatever variations of it the judge needs, or a batch of cases.
pub struct Runner<'a> {
    host: &'a Host,
    seat: &'a mut Seat,
    target: &'a Arc<Target>,
    callable: &'a Callable,
    max_memory: u64,
    /// The last run's outputs that came with its reply: the buffer, an element's size, and the bytes.
    inline: Vec<(usize, u64, Vec<u8>)>,
    /// A run ended in a GPU fault.
    pub faulted: bool,
    /// Its time includes loading the target, and perhaps starting a fork.
    pub cold: bool,
    /// Set to have the sizes of the last run's allocations, in bytes.
    pub allocations: Option<Vec<u64>>,
}

impl<'a> Runner<'a> {
    pub fn new(host: &'a Host, seat: &'a mut Seat, target: &'a Arc<Target>, max_memory: u64) -> Result<Self> {
        let callable = target.manifest().callable.as_ref().ok_or_else(|| Error::harness("not a Python target"))?;
        let inline = Vec::new();
        Ok(Self { host, seat, target, callable, max_memory, inline, faulted: false, cold: false, allocations: None })
    }

    /// A fork that has the target loaded, and the target's number there.
    fn link(&mut self) -> Result<std::result::Result<(Link, usize), Lost>> {
        let seat = &mut *self.seat;
        let mut link = seat.link.take().or_else(|| seat.spare.take()).map_or_else(|| self.host.fork(), Ok)?;
        seat.runs += 1;
        if seat.spare.is_none() && self.host.is_gpu() && seat.runs > 4 {
            seat.spare = Some(self.host.fork()?);
        }
        if let Some(number) = link.number_of(self.target) {
            return Ok(Ok((link, number)));
        }
        self.cold = true;
        match link.greet() {
            Ok(None) => {}
            // Another job or process may hold the memory only for a moment.
            Ok(Some(why)) if ending::is_out_of_memory(&why) => return Ok(Err(Lost::NoRoom)),
            Ok(Some(why)) => return Err(Error::harness(format!("PyTorch cannot use the device: {why}"))),
            Err(lost) => return Ok(Err(lost)),
        }
        let request = Request::Load(wire::Load::new(self.target, self.callable)?);
        match link.ask(&request, &[], LOAD_TIME) {
            Ok(Reply::Ready) => {
                let number = link.add(self.target);
                Ok(Ok((link, number)))
            }
            Ok(Reply::Error(complaint)) => Err(complaint.blame(self.target, "to load")),
            Ok(_) => Err(link::out_of_turn()),
            Err(lost) if lost.is_external() => Ok(Err(lost)),
            Err(lost) => Err(wire::Complaint::from(format!("its process {lost}")).blame(self.target, "to load")),
        }
    }

    /// A slow kernel is no bug, but it would use up a campaign.
    fn timeout(&self, plan: &Plan, effort: Effort) -> Duration {
        let compiles = !self.target.is_stock() || !self.host.is_gpu();
        match effort {
            _ if plan.work <= SMALL_WORK => SMALL_TIME,
            Effort::Thorough => THOROUGH_TIME,
            Effort::Quick => Duration::from_millis(if compiles { 4000 } else { 1500 }),
        }
    }

    /// The request for these cases and what follows it. Outputs that are `wanted` come back with the reply.
    fn request<'p>(
        &self,
        target: usize,
        plans: &[&'p Plan],
        guards: Guards,
        wanted: impl Fn(usize) -> bool,
    ) -> (wire::Cases<'p>, Vec<u8>) {
        let (rules, limit) = (&self.target.manifest().rules, self.max_memory.saturating_add(LIBRARY_MEMORY));
        let (mut cases, data) = wire::Cases::new(self.target, plans, guards, limit, self.host.is_gpu());
        cases.send =
            wire::outputs(self.target).filter(|&index| rules[index] != Rule::Ignore && wanted(index)).collect();
        (cases.target, cases.record) = (target, self.allocations.is_some());
        (cases, data)
    }

    fn try_run(&mut self, plan: &Plan, guards: Guards, effort: Effort) -> Result<std::result::Result<Run, Lost>> {
        let is_fresh = self.seat.link.is_none();
        let (mut link, number) = match self.link()? {
            Ok(loaded) => loaded,
            Err(lost) => return Ok(Err(lost)),
        };
        let is_short = |index: usize| plan.buffers[index].tensor.layout.numel() * 8 <= INLINE_BYTES;
        let (request, data) = self.request(number, &[plan], guards, is_short);
        let (sent, timeout) = (request.send.clone(), self.timeout(plan, effort));
        let mut ending = Ending { target: self.target, plan, backward: false };
        let mut reply = link.ask(&Request::Run(request), &data, THOROUGH_TIME);
        let mut started = false;
        while let Ok(Reply::Started { backward }) = reply {
            (started, ending.backward) = (true, backward);
            reply = link.receive(timeout);
        }
        let ended = match reply {
            Ok(Reply::Ended(ended)) => ended,
            Ok(Reply::Error(complaint)) => return Err(complaint.blame(self.target, "to run")),
            Ok(_) => return Err(link::out_of_turn()),
            Err(lost) => {
                link.close();
                return Ok(match lost {
                    Lost::TimedOut if started => Ok(Run::TimedOut(timeout)),
                    Lost::Died(_) if started && !lost.is_external() => Ok(ending.crash(&lost)),
                    _ => Err(lost),
                });
            }
        };
        self.inline.clear();
        for (index, &bytes) in sent.into_iter().zip(&ended.sent) {
            match link.read(bytes) {
                Ok(bytes) => self.inline.push((index, plan.buffers[index].tensor.dtype.size(), bytes)),
                Err(lost) => return Ok(Err(lost)),
            }
        }
        if ended.status != 0 {
            self.faulted = true;
            link.close();
        } else if ended.raised.as_ref().is_some_and(ending::is_vague) {
            // A library that once lacked memory may go on failing, so only a fresh process's word counts.
            link.close();
            if !is_fresh {
                return Ok(Err(Lost::Stale));
            }
        } else {
            self.seat.link = Some(link);
        }
        self.allocations.iter_mut().for_each(|sizes| sizes.clone_from(&ended.sizes));
        ending.judge(ended).map(Ok)
    }

    /// A question about the last run. The fork is kept unless it fails to answer.
    fn ask<T>(
        &mut self,
        request: &Request,
        patience: Duration,
        take: impl FnOnce(Reply, &mut Link) -> Option<T>,
    ) -> std::result::Result<T, String> {
        let mut link = self.seat.link.take().ok_or("is gone")?;
        let answer = match link.ask(request, &[], patience) {
            Ok(Reply::Error(complaint)) => Err(complaint.to_string()),
            Ok(reply) => take(reply, &mut link).ok_or_else(|| "answered out of turn".into()),
            Err(lost) => Err(lost.to_string()),
        };
        if answer.is_ok() {
            self.seat.link = Some(link);
        } else {
            link.close();
        }
        answer
    }

    /// Holds parts of the last run against the CPU. The error says what became of the reference.
    pub fn compare(&mut self, parts: &[Part], case: &Case, effort: Effort) -> std::result::Result<Compared, String> {
        let request = Request::Compare(wire::Compare::new(self.target, self.callable, case, parts));
        let patience = if effort == Effort::Quick { SMALL_TIME } else { THOROUGH_TIME };
        self.ask(&request, patience, |reply, _| if let Reply::Compared(all) = reply { Some(all) } else { None })
    }

    /// The first element of the last run's outputs that looks like poison, or like its offspring.
    pub fn suspect(&mut self) -> Option<Suspect> {
        let take = |reply, _: &mut Link| if let Reply::Suspect(found) = reply { Some(found) } else { None };
        self.ask(&Request::Scan, SMALL_TIME, take).ok().flatten()
    }
}

impl Device for Runner<'_> {
    fn run(&mut self, _: &Arc<Target>, plan: &Plan, guards: Guards, effort: Effort) -> Result<Run> {
        let mut fate = Lost::Interrupted;
        for _ in 0..ATTEMPTS {
            match self.try_run(plan, guards, effort)? {
                Ok(run) => return Ok(run),
                Err(Lost::Interrupted) => return Ok(Run::Skipped("interrupted".into())),
                Err(Lost::NoRoom) => return Ok(ending::no_memory()),
                Err(lost) => fate = lost,
            }
        }
        Err(Error::harness(format!("{ATTEMPTS} Python processes in a row were lost; the last {fate}")))
    }

    fn group_buffers(&self) -> Option<usize> {
        Some(group::BUFFERS)
    }

    fn run_group(&mut self, _: &Arc<Target>, plans: &[&Plan]) -> Result<Group> {
        self.try_group(plans)
    }

    fn is_spent(&self) -> bool {
        self.seat.link.is_none()
    }
}

impl Readback for Runner<'_> {
    fn stream(&mut self, buffer: usize, windows: &[Range<u64>], visit: &mut dyn FnMut(Chunk) -> bool) -> Result<()> {
        for window in windows {
            let fetched;
            let bytes = if let Some((_, size, all)) = self.inline.iter().find(|(own, ..)| *own == buffer) {
                &all[(window.start * size) as usize..(window.end * size) as usize]
            } else {
                let request = Request::Read { output: buffer, start: window.start, end: window.end };
                let take =
                    |reply, link: &mut Link| if let Reply::Bytes(len) = reply { link.read(len).ok() } else { None };
                let failed = |how| Error::harness(format!("cannot read an output: its Python process {how}"));
                fetched = self.ask(&request, THOROUGH_TIME, take).map_err(failed)?;
                &fetched
            };
            if !visit(Chunk { range: window.clone(), bytes, unknown: &[] }) {
                break;
            }
        }
        Ok(())
    }
}
