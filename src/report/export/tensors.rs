//! A case's inputs as Python expressions that need only PyTorch.

use crate::model::tensor::{DType, Fill, Layout, Tensor};

/// Up to this many elements are written out.
const LISTED: u64 = 48;

/// `Fill`'s random numbers, in PyTorch's wrapping `int64`.
const RANDOM_BITS: &str = r#"def random_bits(i, seed):
    """SplitMix64, which gives each position its own random bits."""
    z = (i + 1) * -7046029254386353131 + seed
    for shift, factor in [(30, -4658895280553007687), (27, -7723592293110705685), (31, 1)]:
        z = (z ^ (z >> shift & (1 << 64 - shift) - 1)) * factor
    return z"#;
const RANDOM_REAL: &str = r#"def random_real(i, seed, bits=24, dtype=torch.float32):
    """Between -1 and 1."""
    return (random_bits(i, seed) >> 64 - bits).to(dtype) / 2 ** (bits - 1)"#;
const RANDOM_INT: &str = r#"def random_int(i, seed, low, high):
    """From low to high, with both ends."""
    bits = random_bits(i, seed) >> 11 & 2**53 - 1
    return low + (bits.double() * ((high - low + 1) / 2**53)).long()"#;

/// The functions that an [`expression`] may call, each after those that it needs.
pub fn helpers(device: &str) -> [String; 4] {
    [RANDOM_BITS.into(), RANDOM_REAL.into(), RANDOM_INT.into(), make(device)]
}

/// Fills storage a piece at a time, since the offsets take eight bytes each.
fn make(device: &str) -> String {
    format!(
        r#"def make(shape, strides, offset, dtype, value, patches=()):
    """A tensor that holds value(i) at position i of its storage, except where it is patched."""
    span = 0 if 0 in shape else 1 + sum((n - 1) * step for n, step in zip(shape, strides))
    flat = torch.empty(offset + span, dtype=dtype, device={device})
    for at in range(0, span, 2**26):
        flat[offset + at :][: 2**26] = value(torch.arange(at, min(at + 2**26, span), device={device}))
    for at, patch in patches:
        flat[offset + at] = patch
    return flat.as_strided(shape, strides, offset)"#
    )
}

pub fn dtype(dtype: DType) -> String {
    match dtype.name().split_at(1) {
        ("f", bits) => format!("torch.float{bits}"),
        ("i", bits) => format!("torch.int{bits}"),
        ("u", bits) => format!("torch.uint{bits}"),
        _ if dtype == DType::Bf16 => "torch.bfloat16".into(),
        _ => "torch.bool".into(),
    }
}

/// A number in Rust's or Python's spelling, as Python code.
pub fn number(text: &str) -> String {
    match text.parse::<f64>() {
        Ok(value) if value.is_finite() && text.parse::<i64>().is_ok() => text.into(),
        Ok(value) if value.is_finite() => format!("{value:?}"),
        other => format!("float(\"{}\")", other.unwrap_or(f64::NAN)),
    }
}

pub fn element(dtype: DType, bits: u64) -> String {
    if dtype.is_float() { number(&format!("{:?}", dtype.decode(bits))) } else { dtype.decode_int(bits).to_string() }
}

/// Converting a number to bf16 would lose that sign, and it decides where some sorts put a NaN.
fn is_negative_nan(dtype: DType, bits: u64) -> bool {
    dtype.is_float() && dtype.decode(bits).is_nan() && bits >> (8 * dtype.size() - 1) == 1
}

/// A tensor with one axis.
fn list(of: DType, bits: Vec<u64>, device: &str) -> String {
    let same_size = [DType::I16, DType::I32, DType::I64].into_iter().find(|int| int.size() == of.size());
    let written = same_size.filter(|_| bits.iter().any(|&bits| is_negative_nan(of, bits))).unwrap_or(of);
    let values = Vec::from_iter(bits.into_iter().map(|bits| element(written, bits))).join(", ");
    let view = if written == of { String::new() } else { format!(".view({})", dtype(of)) };
    format!("torch.tensor([{values}], dtype={}, device={device}){view}", dtype(written))
}

fn is_one_number(tensor: &Tensor) -> bool {
    let is_one =
        |fill: &Fill| fill.literal_len() == Some(1) && !is_negative_nan(tensor.dtype, fill.bits(tensor.dtype, 0));
    tensor.fill.as_ref().is_some_and(is_one)
}

fn is_plain(tensor: &Tensor) -> bool {
    Layout::contiguous(&tensor.layout.shape).as_ref() == Some(&tensor.layout)
}

/// Contiguous, with one value throughout.
pub fn is_full(tensor: &Tensor) -> bool {
    is_plain(tensor) && tensor.patches.is_empty() && is_one_number(tensor)
}

pub fn expression(tensor: &Tensor, device: &str) -> String {
    let (layout, shape, of) = (&tensor.layout, &tensor.layout.shape, dtype(tensor.dtype));
    if is_full(tensor) {
        format!("torch.full({shape:?}, {}, dtype={of}, device={device})", element(tensor.dtype, tensor.bits(0)))
    } else if is_plain(tensor) && layout.numel() <= LISTED {
        format!("{}.reshape({shape:?})", listed(tensor, device))
    } else if layout.offset == 0 && layout.span() <= LISTED && layout.numel() > 0 {
        format!("{}.as_strided({shape:?}, {:?})", listed(tensor, device), layout.strides)
    } else {
        let patches: Vec<_> = tensor.patches.iter().rev().map(|patch| (patch.at, patch.value)).collect();
        let patches = if patches.is_empty() { String::new() } else { format!(", patches={patches:?}") };
        let (strides, value) = (&layout.strides, at_offset(tensor, device));
        format!("make({shape:?}, {strides:?}, {}, {of}, lambda i: {value}{patches})", layout.offset)
    }
}

fn listed(tensor: &Tensor, device: &str) -> String {
    list(tensor.dtype, (0..tensor.layout.span()).map(|at| tensor.bits(at)).collect(), device)
}

/// The fill, at the storage offsets `i`.
fn at_offset(tensor: &Tensor, device: &str) -> String {
    let position = tensor.period().map_or("i".into(), |period| format!("i % {period}"));
    let i = if tensor.period().is_some() { format!("({position})") } else { position.clone() };
    match tensor.fill.as_ref().unwrap_or(&Fill::constant(0)) {
        &Fill::Uniform { seed, low, high } => format!("random_int({position}, {}, {low}, {high})", seed as i64),
        &Fill::Real { seed, center, exponent } => {
            let precision = if tensor.dtype == DType::F64 { ", 53, torch.float64" } else { "" };
            let unit = format!("random_real({position}, {}{precision})", seed as i64);
            let centered = if center == 0 { unit } else { format!("({center} + {unit})") };
            if exponent == 0 { centered } else { format!("{centered} * 2.0**{exponent}") }
        }
        Fill::Ramp { low, high, run } => format!("({low} + {i} // {run}).clamp(max={high})"),
        Fill::Rows { origin, extent, pitch, step } => {
            let (columns, cells) = (extent.len(), extent.iter().product::<u64>());
            let inner: Vec<u64> = (0..columns).map(|column| extent[column + 1..].iter().product()).collect();
            let own = |list: String| format!("i.new_tensor({list})[{i} % {columns}]");
            let [origin, extent, pitch, inner] =
                [format!("{origin:?}"), format!("{extent:?}"), format!("{pitch:?}"), format!("{inner:?}")].map(own);
            // In two halves, so that the product stays within 63 bits.
            let (row, high, low) = (format!("({i} // {columns} % {cells})"), step >> 16, step & 0xffff);
            let cell = format!("({row} * {high} % {cells} * 65536 + {row} * {low}) % {cells}");
            format!("{origin} + {cell} // {inner} % {extent} * {pitch}")
        }
        literal if tensor.fill.is_none() || is_one_number(tensor) => {
            element(tensor.dtype, literal.bits(tensor.dtype, 0))
        }
        literal => {
            let len = literal.literal_len().unwrap_or(1) as u64;
            let bits = (0..len).map(|at| literal.bits(tensor.dtype, at)).collect();
            format!("{}[{i} % {len}]", list(tensor.dtype, bits, device))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::Command;

    use arbitrary::Unstructured;

    use super::*;
    use crate::model::tensor::Tile;
    use crate::search::generate::tests::SPACES;
    use crate::search::generate::{Limits, Scale, bytes, generate};

    #[test]
    #[ignore = "needs PyTorch"]
    fn python_makes_the_same_elements_as_rust() {
        let mut script = vec!["import torch".into(), helpers("'cpu'").join("\n")];
        let limits = Limits { max_memory: 4 << 10, scale: Some(Scale::Small) };
        for (index, space) in (0..).zip(SPACES.iter().cycle().take(600)) {
            let case = generate(space, limits, &mut Unstructured::new(&bytes(1, index))).unwrap();
            for mut tensor in case.tensors.into_values().filter(|tensor| tensor.fill.is_some()) {
                tensor.tile =
                    tensor.layout.shape.len().checked_sub(1 + index as usize % 4).map(|axis| Tile { axis, slices: 3 });
                let all = (0..tensor.layout.numel())
                    .map(|flat| element(tensor.dtype, tensor.bits(tensor.layout.offset_of_flat(flat))));
                let (made, all) = (expression(&tensor, "'cpu'"), all.collect::<Vec<_>>().join(", "));
                script.push(format!(
                    "assert repr([0 + v for v in {made}.flatten().tolist()]) == repr([0 + v for v in [{all}]])"
                ));
            }
        }
        for (of, bits) in [(DType::Bf16, "ffc0"), (DType::F16, "fe00"), (DType::F32, "ffc00000")] {
            for length in [2, 100] {
                let layout = serde_json::json!({"shape": [length], "strides": [1], "offset": 0});
                let tensor =
                    serde_json::json!({"dtype": of, "layout": layout, "fill": {"kind": "floats", "bits": bits}});
                let made = expression(&serde_json::from_value(tensor).unwrap(), "'cpu'");
                script.push(format!("x = {made}\nassert x.isnan().all() and x.view(torch.int8)[-1] < 0"));
            }
        }
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(script.join("\n").as_bytes()).unwrap();
        let python = std::env::var("WARPFUZZ_TORCH").unwrap_or("python3".into());
        assert!(Command::new(python).arg(file.path()).status().unwrap().success());
    }
}
