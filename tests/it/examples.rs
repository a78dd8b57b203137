//! The walk-through and the manifests in `examples/`.
