//! The race checker. It remembers the last accesses to each word of shared or writable memory.
//!
//! It errs towards silence: it forgets all but two readers of a word, takes any warp-wide
//! instruction for a `__syncwarp`, and lets a plain read meet an atomic, as in a compare-and-swap loop.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    #[default]
    Read,
    Write,
    /// A write of the value that was there already.
    Rewrite,
    /// Volatile reads and writes, and atomics.
    StrongRead,
    StrongWrite,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Access {
    /// Blocks are numbered from 1 across all launches of a case. 0 is no access.
    pub block: u32,
    /// Instructions since the block began.
    pub time: u32,
    pub pc: u32,
    pub thread: u16,
    /// The bytes of the word that it touched.
    pub bytes: u8,
    pub kind: Kind,
}

#[derive(Clone, Copy, Default)]
pub struct Cell {
    write: Access,
    reads: [Access; 2],
}

/// What has synchronised so far.
#[derive(Default)]
pub struct Order {
    /// The first block of the running launch.
    pub first_block: u32,
    /// When the running block last passed a barrier, and each thread a warp-wide instruction.
    pub barrier: u32,
    pub warp_syncs: Vec<u32>,
}

impl Order {
    #[inline]
    fn concurrent(&self, earlier: &Access, now: &Access) -> bool {
        if earlier.block != now.block {
            return earlier.block >= self.first_block;
        }
        let synced = |thread: u16| self.warp_syncs[usize::from(thread)] > earlier.time;
        let same_warp = earlier.thread / 32 == now.thread / 32;
        earlier.thread != now.thread
            && earlier.time > self.barrier
            && !(same_warp && synced(earlier.thread) && synced(now.thread))
    }
}

fn conflict(earlier: Kind, now: Kind) -> bool {
    use Kind::{Read, Rewrite, StrongRead, StrongWrite, Write};
    match now {
        Write => true,
        StrongWrite => earlier == Write || earlier == Rewrite,
        Read | StrongRead => earlier == Write,
        Rewrite => false,
    }
}

impl Cell {
    /// Records an access, and returns an earlier one that it races with.
    #[inline]
    pub fn record(&mut self, now: Access, order: &Order) -> Option<Access> {
        let races = |earlier: &Access| {
            earlier.bytes & now.bytes != 0 && conflict(earlier.kind, now.kind) && order.concurrent(earlier, &now)
        };
        let other = [self.write, self.reads[0], self.reads[1]].into_iter().find(races);
        match now.kind {
            Kind::Read | Kind::StrongRead => self.reads[usize::from(order.concurrent(&self.reads[0], &now))] = now,
            // A thread that repeats its own write must not hide that the word changed.
            Kind::Rewrite
                if (self.write.block, self.write.thread) == (now.block, now.thread)
                    && self.write.time > order.barrier => {}
            _ => self.write = now,
        }
        other
    }
}
