//! The one generator. It turns bytes into a valid case of any op, and knows no op or target.

mod compared;
mod declared;
mod draw;
mod fills;
mod layouts;
mod nearby;
mod series;
mod shapes;
#[cfg(test)]
pub mod tests;
mod tiles;

use arbitrary::Unstructured;
use serde::{Deserialize, Serialize};

use crate::model::case::{Case, Placement, Side};
use crate::model::error::{Error, Result};
use crate::model::tensor::{DType, Poison, mix};
use crate::search::space::Space;
use draw::Draw;

pub use declared::{even_offsets, reals_between};
pub use fills::{plain_fill, top_rows};
pub use nearby::edit;
pub use series::Series;
pub use tiles::add_tiles;

/// Size classes, which the campaign schedules by cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scale {
    /// A few elements along each axis.
    Tiny,
    /// Around warp and block multiples.
    Small,
    /// Around 46341, 65536 and 2^24.
    Medium,
    /// Around 2^30, 2^31 and 2^32.
    Huge,
    /// As huge, but in few elements: it is strides, coordinates and parameters that grow.
    Far,
}

impl Scale {
    pub const ALL: [Self; 5] = [Self::Tiny, Self::Small, Self::Medium, Self::Huge, Self::Far];

    /// The most bytes and operations in a case.
    fn budget(self) -> (u64, u64) {
        match self {
            Self::Tiny => (64 << 10, 1 << 22),
            Self::Small | Self::Far => (1 << 20, 1 << 25),
            Self::Medium => (1 << 30, 1 << 31),
            Self::Huge => (u64::MAX, 1 << 36),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    /// For all of a case's buffers together.
    pub max_memory: u64,
    /// `None` leaves the choice to the bytes.
    pub scale: Option<Scale>,
}

/// Fails only if a formula of the manifest does.
pub fn generate(space: &Space, limits: Limits, bytes: &mut Unstructured) -> Result<Case> {
    let draw = &mut Draw(bytes);
    let drawn = draw.weighted(&[
        (20, Scale::Tiny),
        (18, Scale::Small),
        (3, Scale::Medium),
        (13, Scale::Huge),
        (10, Scale::Far),
    ]);
    let scale = limits.scale.unwrap_or(drawn);
    let dtype = draw.pick(&space.manifest.promise.dtypes);
    // A long stride over a few elements reaches a large offset at little cost.
    let far = scale == Scale::Far && layouts::can_slice(space) && !draw.one_in(4);
    let scale = if far { draw.weighted(&[(3, Scale::Tiny), (1, Scale::Small)]) } else { scale };
    let vars = shapes::choose(space, dtype, scale, limits.max_memory, draw)?;
    furnish(space, &vars, dtype, far, limits, draw)
}

/// Gives valid variables their tensors.
fn furnish(space: &Space, vars: &[i64], dtype: DType, far: bool, limits: Limits, draw: &mut Draw) -> Result<Case> {
    let placement = Placement {
        flush: draw.pick(&[Side::End, Side::End, Side::Start]),
        poison: draw.pick(&Poison::ALL),
        variant: 0,
    };
    let sizes =
        space.manifest.sizes(vars, dtype, &[]).map_err(|invalid| Error::harness(space.schema().describe(&invalid)))?;
    let layouts = layouts::choose(space, vars, dtype, &sizes, far, limits.max_memory, draw)?;
    let tensors = fills::choose(space, dtype, &sizes, layouts, draw)?;
    let variant = if space.manifest.profile.compiles { draw.up_to(u8::MAX.into()) as u8 } else { 0 };
    let mut case = space.manifest.assemble(vars, dtype, tensors, Placement { variant, ..placement });
    // Some bugs need values that never repeat.
    if !draw.one_in(8) {
        add_tiles(space, &mut case);
    }
    Ok(case)
}

/// The bytes of case `index` of a campaign.
pub fn bytes(seed: u64, index: u64) -> Vec<u8> {
    let stream = mix(mix(seed, 0), index);
    std::array::from_fn::<_, 96, _>(|word| mix(stream, word as u64).to_le_bytes()).concat()
}
