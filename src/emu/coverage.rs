//! Which instructions of a kernel have run, and which ways its guards have gone.

/// One byte for each instruction.
pub type Coverage = Vec<u8>;

/// Some lane ran the instruction.
pub const TAKEN: u8 = 1;
/// Its guard kept some lane from running it.
pub const SKIPPED: u8 = 2;
