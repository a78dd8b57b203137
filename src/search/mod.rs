//! The cases of a target: their space, the generator, the shrinker and the explanation. Nothing here
//! knows any one op, device or bug.

pub mod generate;
pub mod given;
pub mod novelty;
pub mod shrink;
pub mod space;
