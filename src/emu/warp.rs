//! The interpreter's inner loop: one warp, for one time slice.
//!
//! Of its paths, the one at the lowest instruction runs, which lets the others join it again.
//! A slice's end hands over to the rest, so a lane that spins on a lock cannot starve its holder.

use super::coverage::{SKIPPED, TAKEN};
use super::machine::{Machine, Path, Step, Stop, Wait, Warp};
use super::memory::state;
use super::program::{Flow, Lanes, Op, Reg, lanes_of};
use crate::verdict::{Failure, Kind};

/// Backward branches in one slice.
const SLICE: u32 = 128;

pub fn mask_of(lanes: &Lanes) -> u32 {
    lanes.iter().enumerate().fold(0, |mask, (lane, value)| mask | (*value as u32 & 1) << lane)
}

/// What a GPU's `printf` returns: the number of arguments that its format takes.
fn conversions(format: &str) -> u64 {
    let stars = |spec: &str| spec.chars().take_while(|c| !c.is_alphabetic()).filter(|&c| c == '*').count() as u64;
    format.replace("%%", "").split('%').skip(1).map(|spec| 1 + stars(spec)).sum()
}

impl Warp {
    pub fn add_path(&mut self, pc: usize, mask: u32, wait: Wait) {
        let joins = |path: &&mut Path| {
            path.pc == pc
                && (path.wait == wait || matches!((path.wait, wait), (Wait::Lanes(_) | Wait::Turn, Wait::None)))
        };
        match self.paths.iter_mut().find(joins) {
            _ if mask == 0 => {}
            Some(path) => *path = Path { pc, mask: path.mask | mask, wait },
            None => self.paths.push(Path { pc, mask, wait }),
        }
    }

    /// Lets the paths that `released` picks run again, `step` instructions on.
    pub fn release(&mut self, step: usize, released: impl Fn(Wait) -> bool) {
        while let Some(at) = self.paths.iter().position(|path| released(path.wait)) {
            let path = self.paths.swap_remove(at);
            self.add_path(path.pc + step, path.mask, Wait::None);
        }
    }
}

impl Machine<'_> {
    /// Returns whether any lane could run.
    pub fn run_slice(&mut self, warp: &mut Warp, arrivals: &mut [u32; 16]) -> Step<bool> {
        warp.release(0, |wait| wait == Wait::Turn);
        let (start, mut loops) = (self.time, 0);
        while let Some(at) =
            (0..warp.paths.len()).filter(|&at| warp.paths[at].wait == Wait::None).min_by_key(|&at| warp.paths[at].pc)
        {
            let path = warp.paths.swap_remove(at);
            self.run_path(warp, path, &mut loops, arrivals)?;
        }
        Ok(self.time != start)
    }

    /// Runs until the path splits, waits, ends or meets another.
    fn run_path(
        &mut self,
        warp: &mut Warp,
        Path { mut pc, mask, .. }: Path,
        loops: &mut u32,
        arrivals: &mut [u32; 16],
    ) -> Step {
        let meets = warp.paths.iter().map(|path| path.pc).filter(|&other| other > pc).min();
        let program = self.program;
        while Some(pc) != meets {
            let inst = &program.code[pc];
            self.time += 1;
            let (mut active, mut unsure) = (mask, 0);
            if let Some((predicate, wanted)) = inst.guard {
                let holds = mask_of(self.lanes(warp, predicate));
                active &= if wanted { holds } else { !holds };
                unsure = warp.taint_of(predicate) & u64::from(mask);
                if !matches!(inst.op, Op::Alu { .. }) {
                    warp.require_known(predicate, mask)?;
                }
            }
            self.coverage[pc] |= if active != 0 { TAKEN } else { 0 } | if active != mask { SKIPPED } else { 0 };
            let mut jump = |warp: &mut Warp, target: usize, lanes: u32| {
                *loops += u32::from(target <= pc);
                warp.add_path(target, lanes, if target <= pc && *loops > SLICE { Wait::Turn } else { Wait::None });
            };
            match &inst.op {
                Op::Alu { compute, dst, src, flow } => {
                    let mut result = [0; 32];
                    compute(&mut result, src.map(|register| self.lanes(warp, register)));
                    self.commit(warp, (*dst, &result), active, (src, *flow));
                    warp.taint[*dst as usize] |= unsure;
                    pc += 1;
                    continue;
                }
                _ if active == 0 => {}
                Op::Branch(target) => jump(warp, *target, active),
                Op::Switch { index, targets } => {
                    warp.require_known(*index, active)?;
                    for lane in lanes_of(active) {
                        let target = targets.get(self.lanes(warp, *index)[lane] as u32 as usize);
                        let wild = || {
                            self.fail(
                                Failure::new(Kind::Crash, "a branch past the end of its table"),
                                pc,
                                warp.first_thread + lane,
                            )
                        };
                        let target = *target.ok_or_else(wild)?;
                        jump(warp, target, 1 << lane);
                    }
                }
                Op::Exit => self.exit(warp, active),
                Op::Barrier(barrier) => {
                    warp.require_known(barrier.id, active)?;
                    let id = self.lanes(warp, barrier.id)[active.trailing_zeros() as usize] as u32 % 16;
                    arrivals[id as usize] += active.count_ones();
                    if barrier.waits {
                        warp.add_path(pc, active, Wait::Barrier(id))
                    } else {
                        warp.add_path(pc + 1, active, Wait::None)
                    }
                }
                Op::Collective(collective) => {
                    let missing = self.members(warp, collective, active)? & (warp.live() | mask) & !active;
                    if missing == 0 {
                        self.exchange(warp, active, collective);
                        pc += 1;
                        continue;
                    }
                    warp.add_path(pc, active, Wait::Lanes(missing));
                }
                op => self.execute(warp, pc, active, op)?,
            }
            if active != 0
                && matches!(inst.op, Op::Branch(_) | Op::Switch { .. } | Op::Exit | Op::Barrier(_) | Op::Collective(_))
            {
                warp.add_path(pc + 1, mask & !active, Wait::None);
                return Ok(());
            }
            pc += 1;
        }
        warp.add_path(pc, mask, Wait::None);
        Ok(())
    }

    /// The instructions that leave control flow alone.
    fn execute(&mut self, warp: &mut Warp, pc: usize, active: u32, op: &Op) -> Step {
        let thread = warp.first_thread + active.trailing_zeros() as usize;
        let mut broadcast =
            |dst: Reg, value: u64| lanes_of(active).for_each(|lane| warp.set(dst, lane, value, state::DEFINED));
        match op {
            Op::ActiveMask(dst) => broadcast(*dst, active.into()),
            Op::Clock(dst) => {
                self.activity.saw_outside = true;
                broadcast(*dst, self.time.into());
            }
            Op::Load(transfer) => self.load(warp, pc, active, transfer)?,
            Op::Store(transfer) => self.store(warp, pc, active, transfer)?,
            Op::Atomic { address, size, update, dst, src } => {
                self.atomic(warp, pc, active, (*address, *size), update, [*dst, src[0], src[1]])?
            }
            Op::Copy { to, from, size, filled } => self.copy(warp, pc, active, [*to, *from], *size, *filled)?,
            Op::Assert(pointer) => {
                let message = format!("the assertion `{:.200}` failed", self.text(thread, *pointer));
                return Err(self.fail(Failure::new(Kind::Assert, message), pc, thread));
            }
            Op::Print { format, dst } => {
                for lane in lanes_of(active) {
                    let count = conversions(&self.text(warp.first_thread + lane, *format));
                    warp.set(*dst, lane, count, state::DEFINED);
                }
            }
            Op::WildCall => {
                let failure = Failure::new(Kind::Crash, "a call through a pointer that holds no function of its type");
                return Err(self.fail(failure, pc, thread));
            }
            Op::Trap => return Err(self.fail(Failure::new(Kind::Crash, "the kernel trapped"), pc, thread)),
            Op::Unsupported(what) => return Err(Stop::Unsupported(what.clone())),
            _ => {}
        }
        Ok(())
    }

    fn exit(&mut self, warp: &mut Warp, leaving: u32) {
        for thread in lanes_of(leaving).map(|lane| warp.first_thread + lane) {
            self.activity.left.extend(self.activity.last_store[thread].map(|store| (thread, store)));
        }
        // Lanes that waited for these have nothing more to wait for.
        warp.release(0, |wait| matches!(wait, Wait::Lanes(missing) if missing & leaving != 0));
    }

    /// Writes a result to the active lanes, with the taint of the operands that it depends on.
    #[inline]
    fn commit(&self, warp: &mut Warp, (dst, result): (Reg, &Lanes), active: u32, (src, flow): (&[Reg; 4], Flow)) {
        let [a, b, c, d] = src.map(|register| warp.taint_of(register));
        let (mut taint, dst) = (a | b | c | d, dst as usize);
        let both = |mask: u32| u64::from(mask) * 0x1_0000_0001;
        if taint != 0 {
            let is = |operand: usize, value: bool| {
                both(mask_of(self.lanes(warp, src[operand])) ^ if value { 0 } else { u32::MAX })
            };
            taint = match flow {
                Flow::All => taint,
                Flow::Select => c | a & is(2, true) | b & is(2, false),
                Flow::DecidedBy(value) => taint & !(is(0, value) & !a | is(1, value) & !b),
            };
            if let Some(&from) = src.iter().find(|&&register| warp.taint_of(register) >> 32 != 0) {
                warp.source[dst] = warp.source[from as usize];
            }
        }
        warp.taint[dst] = warp.taint[dst] & !both(active) | taint & both(active);
        if active == u32::MAX {
            warp.registers[dst] = *result;
        } else {
            let register = &mut warp.registers[dst];
            lanes_of(active).for_each(|lane| register[lane] = result[lane]);
        }
    }
}
