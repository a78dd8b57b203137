//! Memory accesses, each checked for bounds, alignment, initialisation and races.

use super::machine::{Machine, Step, Stop, Warp};
use super::memory::{PAGE, state, worst};
use super::program::{
    Address, CONSTANT, LOCAL_WINDOW, PARAMS, Program, Reg, SHARED_PITCH, SHARED_WINDOW, Space, Transfer, Update,
    lanes_of,
};
use super::race::{self, Access, Cell};
use crate::target::distance_from;
use crate::verdict::{Failure, Kind};

/// A checked location.
#[derive(Clone, Copy)]
enum Place {
    /// `offset` is from the buffer's first element, and `at` from the start of the page.
    Global {
        region: usize,
        page: usize,
        offset: u64,
    },
    Shared(usize),
    Local,
    Params,
}

/// One lane's access.
#[derive(Clone, Copy)]
struct Touch {
    place: Place,
    at: usize,
    pc: usize,
    thread: usize,
}

fn is_read(access: &Access) -> bool {
    matches!(access.kind, race::Kind::Read | race::Kind::StrongRead)
}

fn to_bits(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        _ => bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)),
    }
}

impl Machine<'_> {
    pub fn load(&mut self, warp: &mut Warp, pc: usize, mask: u32, transfer: &Transfer) -> Step {
        let Transfer { address, size, signed, strong, ref values } = *transfer;
        let unused = 64 - 8 * size as u32;
        let extend = |bits: u64| if signed { ((bits << unused) as i64 >> unused) as u64 } else { bits };
        for lane in lanes_of(mask) {
            let touch = self.reach(warp, pc, lane, address, size * values.len() as u64, "read")?;
            // Every lane reads a kernel parameter alike.
            let uniform = matches!(touch.place, Place::Params) && address.base & CONSTANT != 0;
            for (i, &register) in values.iter().enumerate() {
                let (bits, state) =
                    self.read(Touch { at: touch.at + i * size as usize, ..touch }, size as usize, strong)?;
                lanes_of(if uniform { mask } else { 1 << lane })
                    .for_each(|lane| warp.set(register, lane, extend(bits), state));
            }
            if uniform {
                break;
            }
        }
        Ok(())
    }

    pub fn store(&mut self, warp: &Warp, pc: usize, mask: u32, transfer: &Transfer) -> Step {
        let Transfer { address, size, strong, ref values, .. } = *transfer;
        for lane in lanes_of(mask) {
            let touch = self.reach(warp, pc, lane, address, size * values.len() as u64, "write")?;
            for (i, &register) in values.iter().enumerate() {
                let value = (self.lanes(warp, register)[lane], warp.state_of(register, lane));
                self.write(touch.advanced(i * size as usize), size as usize, value, strong)?;
            }
        }
        Ok(())
    }

    pub fn atomic(
        &mut self,
        warp: &mut Warp,
        pc: usize,
        mask: u32,
        (address, size): (Address, u64),
        update: &Update,
        [dst, b, c]: [Reg; 3],
    ) -> Step {
        for lane in lanes_of(mask) {
            let touch = self.reach(warp, pc, lane, address, size, "atomic update")?;
            self.activity.used_atomics |= matches!(touch.place, Place::Global { .. });
            let (old, old_state) = self.read(touch, size as usize, true)?;
            let [x, y] = [b, c].map(|register| self.lanes(warp, register)[lane]);
            // An exchange does not depend on what it replaces.
            let kept = if update(old, x, y) == update(!old, x, y) { state::DEFINED } else { old_state };
            let state = worst(&[kept, warp.state_of(b, lane), warp.state_of(c, lane)]);
            self.write(
                touch,
                size as usize,
                (update(old, x, y), if old_state == state::UNKNOWN { old_state } else { state }),
                true,
            )?;
            warp.set(dst, lane, old, old_state);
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
            let filled = u64::from(self.lanes(warp, filled)[lane] as u32).min(size);
            let target = self.reach(warp, pc, lane, to, size, "write")?;
            let source =
                (filled > 0).then(|| self.reach_part(warp, pc, lane, from, (filled, size), "read")).transpose()?;
            for word in (0..size as usize).step_by(4) {
                let len = (filled as usize).saturating_sub(word).min(4);
                let value = source.filter(|_| len > 0).map(|source| self.read(source.advanced(word), len, false));
                self.write(target.advanced(word), 4, value.unwrap_or(Ok((0, state::DEFINED)))?, false)?;
            }
        }
        Ok(())
    }

    /// The start of a C string in global memory. `pointer` is the local address of a pointer to it.
    pub fn text(&self, thread: usize, pointer: u64) -> String {
        let at = thread * self.program.local_bytes as usize + pointer as usize;
        let address = self.local.data.get(at..at + 8).map_or(0, to_bits);
        let Some((region, start)) = self.case.memory.locate(address).filter(|(_, start)| *start >= 0) else {
            return String::new();
        };
        let region = &self.case.memory.regions[region];
        let bytes = (start as u64..region.buffer.tensor.layout.span()).map(|at| region.element(at).0 as u8);
        String::from_utf8_lossy(&bytes.take_while(|&byte| byte != 0).take(1024).collect::<Vec<_>>()).into()
    }

    #[inline]
    fn reach(&mut self, warp: &Warp, pc: usize, lane: usize, address: Address, len: u64, verb: &str) -> Step<Touch> {
        self.reach_part(warp, pc, lane, address, (len, len), verb)
    }

    #[inline]
    fn reach_part(
        &mut self,
        warp: &Warp,
        pc: usize,
        lane: usize,
        address: Address,
        (len, align): (u64, u64),
        verb: &str,
    ) -> Step<Touch> {
        warp.require_known(address.base, 1 << lane)?;
        let (thread, value) =
            (warp.first_thread + lane, self.lanes(warp, address.base)[lane].wrapping_add_signed(address.offset));
        // Rounding keeps an address just below a window in that window.
        let space = match (address.space, value.wrapping_add(1 << 55) >> 56 << 56) {
            (Space::Generic, SHARED_WINDOW) => Space::Shared,
            (Space::Generic, LOCAL_WINDOW) => Space::Local,
            (space, _) => space,
        };
        let found = match space {
            Space::Shared => self.in_shared(value as u32, len),
            Space::Local => self.in_local(value as u32, len, thread),
            Space::Global | Space::Generic => self.in_global(value, len),
        };
        let failure = match found {
            Ok((place, at)) if value & (align - 1) == 0 => return Ok(Touch { place, at, pc, thread }),
            Ok((place, _)) => {
                let (name, past) = (self.name_of(place), value & (align - 1));
                Failure::new(
                    Kind::Misaligned,
                    format!("misaligned {align}-byte {verb} of `{name}`, {past} past a multiple of {align}"),
                )
                .of(&name)
            }
            Err((Some(name), distance)) => {
                Failure::new(Kind::OutOfBounds, format!("out-of-bounds {verb} of `{name}`, {distance}")).of(&name)
            }
            Err((None, distance)) => Failure::new(Kind::OutOfBounds, format!("out-of-bounds {verb} {distance}")),
        };
        let cause = warp
            .state_of(address.base, lane)
            .checked_sub(state::TAINTED)
            .map(|index| &self.case.taints[usize::from(index)].1);
        let note = cause
            .map(|cause| format!("the address comes from {}: {}", cause.source().unwrap_or_default(), cause.message));
        Err(self.fail(Failure { notes: note.into_iter().collect(), ..failure }, pc, thread))
    }

    #[inline]
    fn in_global(&mut self, address: u64, len: u64) -> Result<(Place, usize), (Option<String>, String)> {
        let Some((index, offset)) = self.case.memory.locate(address) else {
            return Err((
                None,
                if address < 1 << 32 { "through a null pointer" } else { "far from every buffer" }.into(),
            ));
        };
        let region = &mut self.case.memory.regions[index];
        if offset < 0 || offset as u64 + len > region.bytes {
            return Err((Some(region.buffer.name.clone()), distance_from(offset, len, region.bytes)));
        }
        Ok((
            Place::Global { region: index, page: region.position(address), offset: offset as u64 },
            address as usize % PAGE,
        ))
    }

    #[inline]
    fn in_shared(&self, address: u32, len: u64) -> Result<(Place, usize), (Option<String>, String)> {
        let index = (address as usize / SHARED_PITCH as usize).wrapping_sub(1);
        let Some(bank) = self.shared.get(index) else { return Err((None, "far from all shared memory".into())) };
        let offset = i64::from(address) - Program::shared_address(index) as i64;
        if offset < 0 || offset as u64 + len > bank.data.len() as u64 {
            return Err((
                Some(self.program.shared[index].0.clone()),
                distance_from(offset, len, bank.data.len() as u64),
            ));
        }
        Ok((Place::Shared(index), offset as usize))
    }

    #[inline]
    fn in_local(&self, address: u32, len: u64, thread: usize) -> Result<(Place, usize), (Option<String>, String)> {
        let (address, frame) = (i64::from(address as i32), self.program.local_bytes);
        let (place, offset, bytes, start) = match address - PARAMS as i64 {
            offset @ -0x10_0000..=0x10_0000 => (Place::Params, offset, self.params.len() as u64, 0),
            _ => (Place::Local, address, frame, thread * frame as usize),
        };
        if offset < 0 || offset as u64 + len > bytes {
            return Err((Some(self.name_of(place)), distance_from(offset, len, bytes)));
        }
        Ok((place, start + offset as usize))
    }

    fn name_of(&self, place: Place) -> String {
        match place {
            Place::Global { region, .. } => self.case.memory.regions[region].buffer.name.clone(),
            Place::Shared(index) => self.program.shared[index].0.clone(),
            Place::Local => "local memory".into(),
            Place::Params => "kernel parameters".into(),
        }
    }

    #[inline]
    fn read(&mut self, touch: Touch, len: usize, strong: bool) -> Step<(u64, u8)> {
        let range = touch.at..touch.at + len;
        let (data, states) = match touch.place {
            Place::Params => return Ok((to_bits(&self.params[range]), state::DEFINED)),
            Place::Local => (&self.local.data[..], &self.local.state[..]),
            Place::Shared(index) => (&self.shared[index].data[..], &self.shared[index].state[..]),
            Place::Global { region, page, .. } => {
                let region = &mut self.case.memory.regions[region];
                self.activity.saw_outside |= region.is_volatile && self.call.grid != [1; 3];
                let page = region.page(page);
                (&page.data[..], &page.state[..])
            }
        };
        let (bits, mut state) = (to_bits(&data[range.clone()]), worst(&states[range]));
        if state == state::UNWRITTEN {
            state = self.taint(touch.pc, touch.thread, |machine| machine.unwritten(touch.place));
        }
        self.check_race(touch, len, if strong { race::Kind::StrongRead } else { race::Kind::Read })?;
        let stand_in = self.case.racy.stand_in((self.case.blocks, self.time, touch.thread as u16));
        Ok((stand_in.map_or(bits, |value| value >> (64 - 8 * len)), state))
    }

    fn unwritten(&self, place: Place) -> Failure {
        let name = self.name_of(place);
        if let Place::Global { region, .. } = place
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

    #[inline]
    fn write(&mut self, touch: Touch, len: usize, (bits, state): (u64, u8), strong: bool) -> Step {
        let (range, bytes) = (touch.at..touch.at + len, &bits.to_le_bytes()[..len]);
        let (data, states, flag) = match touch.place {
            Place::Params => return Err(Stop::Unsupported("a write to a kernel parameter".into())),
            Place::Local => (&mut self.local.data[..], &mut self.local.state[..], 0),
            Place::Shared(index) => {
                let bank = &mut self.shared[index];
                (&mut bank.data[..], &mut bank.state[..], 0)
            }
            Place::Global { region, page, offset } => {
                self.check_global_write(touch, (region, page, offset), bytes, state)?;
                let page = self.case.memory.regions[region].page(page);
                (&mut page.data[..], &mut page.state[..], state::FRESH)
            }
        };
        let before = worst(&states[range.clone()]);
        let changed = to_bits(&data[range.clone()]) != to_bits(bytes);
        data[range.clone()].copy_from_slice(bytes);
        states[range].fill(state | flag);
        self.activity.changed_memory |= changed;
        let differs = (changed || before == state::UNWRITTEN) && before != state::UNKNOWN && state != state::UNKNOWN;
        let kind = if differs { race::Kind::Write } else { race::Kind::Rewrite };
        self.check_race(touch, len, if strong { race::Kind::StrongWrite } else { kind })
    }

    #[inline]
    fn check_global_write(
        &mut self,
        touch: Touch,
        (index, page, offset): (usize, usize, u64),
        bytes: &[u8],
        state: u8,
    ) -> Step {
        self.case.memory.note_write(index, page, self.case.blocks);
        self.activity.last_store[touch.thread] = Some(touch.pc);
        let region = &mut self.case.memory.regions[index];
        let size = region.buffer.tensor.dtype.size();
        let mut elements = offset / size..(offset + bytes.len() as u64).div_ceil(size);
        let failure =
            if let Some(gap) = elements.find(|&at| region.has_gaps && !region.buffer.tensor.layout.contains(at)) {
                region.buffer.stray_write((gap * size) as i64)
            } else if region.buffer.is_writable() {
                region.is_volatile = true;
                return Ok(());
            } else if state != state::UNKNOWN && region.page(page).data[touch.at..][..bytes.len()] != *bytes {
                region.buffer.modified(offset / size)
            } else {
                return Ok(());
            };
        Err(self.fail(failure, touch.pc, touch.thread))
    }

    #[inline]
    fn check_race(&mut self, touch: Touch, len: usize, kind: race::Kind) -> Step {
        let cells: &mut [Cell] = match touch.place {
            _ if self.program.has_fences => return Ok(()),
            Place::Shared(index) => &mut self.shared[index].cells,
            Place::Global { region, page, .. } if self.case.memory.regions[region].is_volatile => {
                let cells = &mut self.case.memory.regions[region].page(page).cells;
                cells.resize(PAGE / 4, Cell::default());
                cells
            }
            _ => return Ok(()),
        };
        let bytes = ((1u32 << len.min(4)) - 1) << (touch.at % 4);
        let now = Access {
            block: self.case.blocks,
            time: self.time,
            pc: touch.pc as u32,
            thread: touch.thread as u16,
            bytes: bytes as u8,
            kind,
        };
        match cells[touch.at / 4..(touch.at + len).div_ceil(4)]
            .iter_mut()
            .find_map(|cell| cell.record(now, &self.order))
        {
            Some(other) => self.raced(touch, now, other),
            None => Ok(()),
        }
    }

    #[cold]
    fn raced(&mut self, touch: Touch, now: Access, other: Access) -> Step {
        let Some(read) = [now, other].into_iter().find(is_read) else {
            return Err(Stop::Fail(Box::new(self.race(touch, now, other))));
        };
        if self.case.racy.note(self.call.entry, read) {
            let failure = self.race(touch, now, other);
            self.case.racy.add(self.call.entry, read, failure);
        }
        Ok(())
    }

    fn race(&self, touch: Touch, now: Access, other: Access) -> Failure {
        let name = self.name_of(touch.place);
        let site = |access: &Access| {
            let block = self.started[(access.block - self.order.first_block) as usize];
            crate::verdict::Site { block, ..self.site(access.pc as usize, access.thread.into()) }
        };
        // The write comes first, so that a race is the same finding whichever side ran first.
        let [first, second] =
            if (is_read(&now), now.pc) <= (is_read(&other), other.pc) { [now, other] } else { [other, now] };
        let who = match () {
            () if now.block != other.block => "another block",
            () if now.thread / 32 == other.thread / 32 => "another lane of its warp",
            () => "another thread",
        };
        let does = if is_read(&second) { "reads" } else { "writes" };
        let failure = Failure::new(
            Kind::Race,
            format!("race on `{name}`: a thread writes what {who} {does}, and nothing orders them"),
        );
        Failure { sites: vec![site(&first), site(&second)], ..failure.of(&name) }
    }
}

impl Touch {
    fn advanced(self, bytes: usize) -> Self {
        let place = match self.place {
            Place::Global { region, page, offset } => Place::Global { region, page, offset: offset + bytes as u64 },
            other => other,
        };
        Self { place, at: self.at + bytes, ..self }
    }
}
