//! The functions that a script defines for itself, if it calls them.

use crate::report::export::tensors;

const APART: &str = r#"# Takes the first range of addresses, which may lie beside the driver's own memory.
spacer = torch.empty(1, device="cuda")


def apart(tensor):
    """Each stream's tensors lie far from the rest, so that a stray access faults."""
    torch.cuda.synchronize()
    torch.cuda.set_stream(torch.cuda.Stream())
    return tensor"#;
const ON_CPU: &str = r#"def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)"#;
const FENCED: &str = r#"def fenced(tensor, poison):
    """The same tensor with poison around it, so that a stray read shows."""
    first, end = tensor.storage_offset(), tensor.untyped_storage().size() // tensor.itemsize
    flat = tensor.new_full([end + 8192], poison)
    flat[4096 + first : 4096 + end] = tensor.as_strided([end - first], [1], first)
    return flat.as_strided(tensor.shape, tensor.stride(), 4096 + first)"#;
const COPIED: &str = r#"def copied(tensor):
    """A plain clone may have other strides."""
    copy, storage = tensor.clone(), tensor.untyped_storage().clone()
    copy.data = copy.new_empty(0).set_(storage, tensor.storage_offset(), copy.shape, tensor.stride())
    return copy"#;
const ASSERT_NEAR: &str = r#"def assert_near(got, want):
    """A stray access that does not fault shows as a value that is far off."""
    got, want = got.cpu().double(), want.double()
    torch.testing.assert_close(got, want, rtol=0.1, atol=0.1, equal_nan=True)"#;

/// The source of each, after those that it calls.
pub(super) struct Helpers(Vec<String>);

fn name(source: &str) -> &str {
    source.split_once("def ").and_then(|(_, rest)| rest.split_once('(')).map_or("", |(name, _)| name)
}

impl Helpers {
    pub fn new(device: &str) -> Self {
        let mut all = vec![APART.into(), FENCED.into()];
        all.extend(tensors::helpers(device));
        all.extend([ON_CPU, COPIED, ASSERT_NEAR].map(String::from));
        Self(all)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|source| name(source))
    }

    /// The lines of each one that `code` needs.
    pub fn called_by(&self, mut code: String) -> Vec<Vec<String>> {
        let mut called = Vec::new();
        for source in self.0.iter().rev() {
            if code.contains(&format!("{}(", name(source))) {
                code += source;
                called.insert(0, source.lines().map(String::from).collect());
            }
        }
        called
    }
}

#[test]
fn a_script_gets_the_helpers_that_it_calls_and_those_that_they_call() {
    let called = Helpers::new("'cpu'").called_by("x = make([2], [1], 0, t, lambda i: random_int(i, 1, 0, 9))".into());
    assert_eq!(Vec::from_iter(called.iter().map(|lines| name(&lines[0]))), ["random_bits", "random_int", "make"]);
}
