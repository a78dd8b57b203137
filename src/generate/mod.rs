//! The one generator. It turns bytes into a valid case of any op, and knows no op or target.

mod draw;
mod fills;
mod layouts;
mod shapes;

use arbitrary::Unstructured;

use crate::case::{Case, Placement, Side};
use crate::error::{Error, Result};
use crate::space::Space;
use crate::tensor::{Poison, mix};
use draw::Draw;

pub use fills::{plain_fill, top_rows};

/// Size classes, which the campaign schedules by cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    /// A few elements along each axis.
    Tiny,
    /// Around warp and block multiples.
    Small,
    /// Around 46341, 65536 and 2^24.
    Medium,
    /// Around 2^30, 2^31 and 2^32.
    Huge,
}

impl Scale {
    pub const ALL: [Self; 4] = [Self::Tiny, Self::Small, Self::Medium, Self::Huge];

    /// The most bytes and operations in a case.
    fn budget(self) -> (u64, u64) {
        match self {
            Self::Tiny => (64 << 10, 1 << 22),
            Self::Small => (1 << 20, 1 << 25),
            Self::Medium => (1 << 30, 1 << 31),
            Self::Huge => (u64::MAX, 1 << 36),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For all of a case's buffers together.
    pub max_memory: u64,
    /// `None` leaves the choice to the bytes.
    pub scale: Option<Scale>,
}

/// Fails only if a formula of the manifest does.
pub fn generate(space: &Space, limits: Limits, bytes: &mut Unstructured) -> Result<Case> {
    let draw = &mut Draw(bytes);
    let drawn = draw.weighted(&[(14, Scale::Tiny), (14, Scale::Small), (2, Scale::Medium), (2, Scale::Huge)]);
    let mut scale = limits.scale.unwrap_or(drawn);
    let dtype = draw.pick(&space.manifest.promise.dtypes);
    let placement =
        Placement { flush: draw.pick(&[Side::End, Side::End, Side::Start]), poison: draw.pick(&Poison::ALL) };

    // A long stride over a few elements reaches a large offset at little cost.
    let far = (scale == Scale::Huge && layouts::can_slice(space) && draw.one_in(6))
        .then(|| shapes::boundary(space, scale, draw));
    if far.is_some() {
        scale = Scale::Tiny;
    }
    let vars = shapes::choose(space, dtype, scale, limits.max_memory, draw)?;
    let sizes = space.sizes(&vars, dtype, &[]).map_err(|invalid| Error::harness(space.schema().describe(&invalid)))?;
    let layouts = layouts::choose(space, &vars, dtype, &sizes, far, limits.max_memory, draw)?;
    let tensors = fills::choose(space, dtype, &sizes, layouts, draw)?;
    Ok(space.assemble(&vars, dtype, tensors, placement))
}

/// Case `index` of a campaign. It depends on nothing but its arguments.
pub fn nth(space: &Space, limits: Limits, seed: u64, index: u64) -> Result<Case> {
    let stream = mix(mix(seed, 0), index);
    let bytes: Vec<u8> = (0..96).flat_map(|word| mix(stream, word).to_le_bytes()).collect();
    generate(space, limits, &mut Unstructured::new(&bytes))
}
