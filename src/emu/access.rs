//! Memory accesses, each checked for initialisation, stray writes and races.

use super::address::{Group, Place, Request};
use super::lanes::{Lanes, lanes_of, mask_where};
use super::machine::{Banks, Machine, Step, Stop, Warp};
use super::page::{PAGE, Page, state, worst};
use super::program::{Address, Reg, Transfer, Update};
use super::race::{self, Access};
use crate::verdict::{Failure, Kind};

/// What the lanes of one access have in common.
#[derive(Clone, Copy)]
struct Touch {
    place: Place,
    pc: usize,
    len: usize,
    strong: bool,
    /// If the race checker watches the place: the first block whose accesses there still count.
    watched_from: Option<u32>,
    block: u32,
    time: u32,
}

impl Touch {
    #[inline(always)]
    fn access(self, at: u64, thread: usize, kind: race::Kind) -> Access {
        let bytes = (0xf_u8 >> 4usize.saturating_sub(self.len)) << (at % 4);
        Access::new(self.block, self.time, self.pc, thread, bytes, kind)
    }
}

impl Banks {
    #[inline(always)]
    fn page(&mut self, place: Place, at: u64) -> &mut Page {
        let bank = match place {
            Place::Shared(index) => &mut self.shared[index],
            Place::Local => &mut self.local,
            Place::Params | Place::Global(_) => &mut self.params,
        };
        &mut bank.pages[at as usize / PAGE]
    }
}

impl Transfer {
    #[inline(always)]
    fn extension(&self) -> impl Fn(u64) -> u64 {
        let sign = u64::from(self.signed) << (8 * self.size - 1);
        move |bits| (bits ^ sign).wrapping_sub(sign)
    }

    #[inline(always)]
    fn request(&self, pc: usize, verb: &'static str) -> Request {
        let len = self.size * self.values.len() as u64;
        Request { pc, address: self.address, len, align: len, verb }
    }
}

impl Machine<'_> {
    /// `None`, with nothing done, unless this is a sound load of a kernel's parameter by its name.
    #[inline(always)]
    pub fn load_parameter(&self, warp: &mut Warp, mask: u32, transfer: &Transfer) -> Option<()> {
        let (params, len) = (&self.banks.params, transfer.size * transfer.values.len() as u64);
        let start = transfer
            .address
            .parameter
            .filter(|&at| at < (params.bytes + 1).saturating_sub(len) && at & (len - 1) == 0)?;
        for (i, &register) in (0..).zip(&transfer.values) {
            let at = (start + i * transfer.size) as usize;
            let (bits, state) = params.pages[at / PAGE].get(at, transfer.size as usize);
            warp.set_all(register, mask, &Lanes::splat(transfer.extension()(bits)), state);
        }
        Some(())
    }

    #[inline(always)]
    pub fn load(&mut self, warp: &mut Warp, pc: usize, mut left: u32, transfer: &Transfer) -> Step {
        let extend = transfer.extension();
        while left != 0 {
            let Group { place, mask, at } = self.reach(warp, transfer.request(pc, "read"), left)?;
            left &= !mask;
            let touch = self.touch(place, pc, transfer.size, transfer.strong);
            let first = mask.trailing_zeros() as usize % 32;
            let is_uniform = touch.watched_from.is_none() && mask & mask_where(|lane| at[lane] != at[first]) == 0;
            for (i, &register) in (0..).zip(&transfer.values) {
                let skip = i * transfer.size;
                if is_uniform {
                    let (bits, state) = self.read(touch, at[first] + skip, warp.first_thread + first)?;
                    warp.set_all(register, mask, &Lanes::splat(extend(bits)), state);
                    continue;
                }
                warp.set_state(register, mask, state::DEFINED);
                for lane in lanes_of(mask) {
                    let (bits, state) =
                        self.read(touch, at[lane].wrapping_add(skip), warp.first_thread.wrapping_add(lane))?;
                    warp.registers[register as usize][lane] = extend(bits);
                    if state != state::DEFINED {
                        warp.set_state(register, 1 << lane, state);
                    }
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn store(&mut self, warp: &Warp, pc: usize, mut left: u32, transfer: &Transfer) -> Step {
        while left != 0 {
            let Group { place, mask, at } = self.reach(warp, transfer.request(pc, "write"), left)?;
            left &= !mask;
            let touch = self.touch_to_write(place, pc, transfer.size, transfer.strong);
            for (i, &register) in (0..).zip(&transfer.values) {
                let (skip, values) = (i * transfer.size, warp.lanes(register));
                for lane in lanes_of(mask) {
                    let value = (values[lane], warp.state_of(register, lane));
                    self.write(touch, at[lane].wrapping_add(skip), warp.first_thread.wrapping_add(lane), value)?;
                }
            }
        }
        Ok(())
    }

    pub fn atomic(
        &mut self,
        warp: &mut Warp,
        pc: usize,
        mut left: u32,
        (address, size): (Address, u64),
        update: &Update,
        [dst, b, c]: [Reg; 3],
    ) -> Step {
        let request = Request { pc, address, len: size, align: size, verb: "atomic update" };
        while left != 0 {
            let Group { place, mask, at } = self.reach(warp, request, left)?;
            left &= !mask;
            self.activity.used_atomics |= matches!(place, Place::Global(_));
            let touch = self.touch_to_write(place, pc, size, true);
            for lane in lanes_of(mask) {
                let thread = warp.first_thread + lane;
                let (old, old_state) = self.read(touch, at[lane], thread)?;
                let [x, y] = [b, c].map(|register| warp.lanes(register)[lane]);
                let new = update(old, x, y);
                // An exchange does not depend on what it replaces.
                let is_lost = old_state >= state::TAINTED && new == update(!old, x, y);
                let kept = if is_lost { state::DEFINED } else { old_state };
                self.write(
                    touch,
                    at[lane],
                    thread,
                    (new, worst(&[kept, warp.state_of(b, lane), warp.state_of(c, lane)])),
                )?;
                warp.set(dst, lane, old, old_state);
            }
        }
        Ok(())
    }

    pub fn copy(
        &mut self,
        warp: &Warp,
        pc: usize,
        mask: u32,
        [to, from]: [Address; 2],
        size: u64,
        filled: Reg,
    ) -> Step {
        warp.require_known(filled, mask)?;
        for lane in lanes_of(mask) {
            let (thread, filled) = (warp.first_thread + lane, u64::from(warp.lanes(filled)[lane] as u32).min(size));
            let reach =
                |address, len, verb| self.reach(warp, Request { pc, address, len, align: size, verb }, 1 << lane);
            let target = reach(to, size, "write")?;
            let source = (filled > 0).then(|| reach(from, filled, "read")).transpose()?;
            for word in (0..size).step_by(4) {
                let mut value = (0, state::DEFINED);
                if let Some(source) = source.as_ref().filter(|_| word < filled) {
                    let touch = self.touch(source.place, pc, (filled - word).min(4), false);
                    value = self.read(touch, source.at[lane] + word, thread)?;
                }
                let touch = self.touch_to_write(target.place, pc, 4, false);
                self.write(touch, target.at[lane] + word, thread, value)?;
            }
        }
        Ok(())
    }

    /// The start of a C string in global memory. `pointer` is the local address of a pointer to it.
    pub fn text(&self, thread: usize, pointer: u64) -> String {
        let (at, memory) = ((self.frame(thread) + pointer) as usize, &self.case.memory);
        let address = self.banks.local.pages.get(at / PAGE).map_or(0, |page| page.get(at, 8).0);
        let Some((region, start)) = memory.locate(address).filter(|(_, start)| *start >= 0) else {
            return String::new();
        };
        let elements = (start as u64..memory.regions[region].buffer.tensor.layout.span()).map(memory.reader(region));
        let bytes = elements.map(|(bits, _)| bits as u8);
        String::from_utf8_lossy(&bytes.take_while(|&byte| byte != 0).take(1024).collect::<Vec<_>>()).into()
    }

    #[inline(always)]
    fn touch(&self, place: Place, pc: usize, len: u64, strong: bool) -> Touch {
        let watched_from = match place {
            _ if self.program.has_fences => None,
            Place::Global(region) => self.case.memory.regions[region].is_volatile.then_some(self.first_block),
            Place::Shared(_) => Some(self.case.blocks),
            Place::Local | Place::Params => None,
        };
        Touch { place, pc, len: len as usize, strong, watched_from, block: self.case.blocks, time: self.time }
    }

    #[inline(always)]
    fn touch_to_write(&mut self, place: Place, pc: usize, len: u64, strong: bool) -> Touch {
        if let Place::Global(region) = place {
            let region = &mut self.case.memory.regions[region];
            region.is_volatile |= region.buffer.is_writable();
        }
        self.touch(place, pc, len, strong)
    }

    #[inline(always)]
    fn read(&mut self, touch: Touch, at: u64, thread: usize) -> Step<(u64, u8)> {
        let page = match touch.place {
            Place::Global(index) => {
                let region = &self.case.memory.regions[index];
                if region.is_read_without_pages(touch.len) {
                    let (bits, state) = region.initial((at - region.base) >> touch.len.trailing_zeros());
                    return Ok((bits, self.state_once_read(touch, thread, state)));
                }
                self.activity.read_writable |= region.is_volatile;
                self.case.memory.page(index, at)
            }
            place => self.banks.page(place, at),
        };
        let (mut bits, state) = page.get(at as usize, touch.len);
        if let Some(from) = touch.watched_from {
            let now = touch.access(at, thread, race::Kind::Read);
            if let Some(other) = page.shadow.record(at as usize, touch.len, now, (&self.order, from)) {
                self.raced(touch.place, now, other)?;
            }
            bits = self.case.racy.stand_in(now).map_or(bits, |value| value >> (64 - 8 * touch.len));
        }
        Ok((bits, self.state_once_read(touch, thread, state)))
    }

    #[inline(always)]
    fn state_once_read(&mut self, Touch { place, pc, .. }: Touch, thread: usize, state: u8) -> u8 {
        if state == state::UNWRITTEN { self.taint(pc, thread, move |machine| machine.unwritten(place)) } else { state }
    }

    fn unwritten(&self, place: Place) -> Failure {
        let name = self.name_of(place);
        if let Place::Global(region) = place
            && !self.case.memory.regions[region].buffer.is_writable()
        {
            return Failure::new(
                Kind::OutOfBounds,
                format!("out-of-bounds read of `{name}`, in a gap between its strides"),
            )
            .of(&name);
        }
        Failure::new(Kind::Uninitialized, format!("read of `{name}` before anything was written there")).of(&name)
    }

    #[inline(always)]
    fn write(&mut self, touch: Touch, at: u64, thread: usize, (bits, state): (u64, u8)) -> Step {
        let (page, flag, is_input) = match touch.place {
            Place::Params => return Err(Stop::Unsupported("a write to a kernel parameter".into())),
            Place::Global(region) => {
                if let Some(last) = self.activity.last_store.get_mut(thread) {
                    *last = Some(touch.pc);
                }
                let is_input = !self.case.memory.regions[region].is_volatile;
                (self.case.memory.page_to_write(region, at, self.case.blocks), state::FRESH, is_input)
            }
            place => (self.banks.page(place, at), 0, false),
        };
        let (old, before) = page.get(at as usize, touch.len);
        let changed = (old ^ bits).wrapping_shl((touch.len as u32).wrapping_mul(8).wrapping_neg()) != 0;
        let gap = page.first_gap(at as usize, touch.len);
        if let Place::Global(region) = touch.place
            && (gap.is_some() || (is_input && changed && state != state::UNKNOWN))
        {
            return Err(self.stray_write(region, at, gap, touch.pc, thread));
        }
        page.set(at as usize, touch.len, bits, state | flag);
        self.activity.changed_memory |= changed;
        let Some(from) = touch.watched_from else { return Ok(()) };
        let differs = (changed || before == state::UNWRITTEN) && before != state::UNKNOWN && state != state::UNKNOWN;
        let plain = if differs { race::Kind::Write } else { race::Kind::Rewrite };
        let now = touch.access(at, thread, if touch.strong { race::Kind::StrongWrite } else { plain });
        match page.shadow.record(at as usize, touch.len, now, (&self.order, from)) {
            Some(other) => self.raced(touch.place, now, other),
            None => Ok(()),
        }
    }

    /// A write that reaches a gap `gap` bytes on or, without one, changes an input.
    #[cold]
    fn stray_write(&self, region: usize, address: u64, gap: Option<usize>, pc: usize, thread: usize) -> Stop {
        let region = &self.case.memory.regions[region];
        let size = region.buffer.tensor.dtype.size();
        let element = (address - region.base + gap.unwrap_or(0) as u64) / size;
        let failure = if gap.is_some() {
            region.buffer.stray_write((element * size) as i64)
        } else {
            region.buffer.modified(element)
        };
        self.fail(failure, pc, thread)
    }

    #[cold]
    fn raced(&mut self, place: Place, now: Access, other: Access) -> Step {
        let Some(read) = [now, other].into_iter().find(|access| access.is_read()) else {
            return Err(Stop::Fail(Box::new(self.race(place, now, other))));
        };
        if self.case.racy.note(self.call.entry, read) {
            let failure = self.race(place, now, other);
            self.case.racy.add(self.call.entry, read, failure);
        }
        Ok(())
    }

    fn race(&self, place: Place, now: Access, other: Access) -> Failure {
        let name = self.name_of(place);
        let site = |access: &Access| {
            let block = self.started[(access.block() - self.first_block) as usize];
            crate::verdict::Site { block, ..self.site(access.pc(), access.thread()) }
        };
        // The write comes first, so that a race is the same finding whichever side ran first.
        let [first, second] =
            if (now.is_read(), now.pc()) <= (other.is_read(), other.pc()) { [now, other] } else { [other, now] };
        let who = match () {
            () if now.block() != other.block() => "another block",
            () if now.thread() / 32 == other.thread() / 32 => "another lane of its warp",
            () => "another thread",
        };
        let does = if second.is_read() { "reads" } else { "writes" };
        let failure = Failure::new(
            Kind::Race,
            format!("race on `{name}`: a thread writes what {who} {does}, and nothing orders them"),
        );
        Failure { sites: vec![site(&first), site(&second)], ..failure.of(&name) }
    }
}
