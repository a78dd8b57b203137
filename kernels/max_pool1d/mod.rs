use ndarray::Array1;

use crate::op::{Expected, Inputs, Reference, Window};
use crate::tensor::Tensor;

pub const REFERENCE: Reference = Reference::Windows(max_pool1d);

pub struct Pool<'a> {
    x: &'a Tensor,
    length: i64,
    kernel: i64,
    pub stride: i64,
    dilation: i64,
    pub padding: i64,
}

impl<'a> Pool<'a> {
    pub fn new(inputs: &Inputs<'a>) -> Self {
        let [length, kernel, stride, dilation, padding] =
            ["length", "kernel", "stride", "dilation", "padding"].map(|name| inputs.get(name));
        Self { x: inputs.tensor("x"), length, kernel, stride, dilation, padding }
    }

    /// The position and value that win a window.
    pub fn winner(&self, n: u64, channel: u64, window: u64) -> (u64, f64) {
        (0..self.kernel)
            .map(|k| window as i64 * self.stride - self.padding + k * self.dilation)
            .filter(|position| (0..self.length).contains(position))
            .map(|position| (position as u64, self.x.real(&[n, channel, position as u64])))
            .reduce(|best, next| if next.1 > best.1 || next.1.is_nan() { next } else { best })
            .expect("the op's constraints keep an element in every window")
    }
}

fn max_pool1d(inputs: &Inputs, window: &Window) -> Array1<Expected> {
    let pool = Pool::new(inputs);
    let wants_indices = window.output == "indices";
    window.by_element(|at| {
        let (position, value) = pool.winner(at[0], at[1], at[2]);
        if wants_indices { Expected::Int(position as i64) } else { Expected::Exact(value) }
    })
}
