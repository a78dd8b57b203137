//! Users' own kernels: manifests, nvcc, `init`, tensor files and Python references.
