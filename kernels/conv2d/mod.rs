use ndarray::Array1;

use super::sliding::{Axis, convolution};
use crate::op::{Expected, Inputs, Reference, Window};

pub const REFERENCE: Reference = Reference::Windows(conv2d);

fn conv2d(inputs: &Inputs, window: &Window) -> Array1<Expected> {
    convolution(inputs, window, &["height", "width"].map(|dim| Axis::new(inputs, dim)))
}
