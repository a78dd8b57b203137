use ndarray::Array1;

use super::max_pool1d::Pool;
use crate::op::{Expected, Inputs, Reference, Window};

pub const REFERENCE: Reference = Reference::Windows(max_pool1d_backward);

fn max_pool1d_backward(inputs: &Inputs, window: &Window) -> Array1<Expected> {
    let (pool, grad_y) = (Pool::new(inputs), inputs.tensor("grad_y"));
    let (reach, windows) = (inputs.get("reach"), inputs.get("out_length"));
    window.by_line(|plane, positions| {
        let mut grad_x = Array1::from_elem(positions.clone().count(), (0.0, 0.0, 0));
        let first = (positions.start as i64 + pool.padding - reach) / pool.stride;
        let last = (positions.end as i64 + pool.padding) / pool.stride;
        for window in first.max(0) as u64..(last + 1).min(windows) as u64 {
            let (winner, _) = pool.winner(plane[0], plane[1], window);
            if positions.contains(&winner) {
                let grad = grad_y.real(&[plane[0], plane[1], window]);
                let total = &mut grad_x[(winner - positions.start) as usize];
                *total = (total.0 + grad, total.1 + grad.abs(), total.2 + 1);
            }
        }
        grad_x.mapv(|(sum, magnitude, terms)| inputs.sum(sum, magnitude, terms))
    })
}
