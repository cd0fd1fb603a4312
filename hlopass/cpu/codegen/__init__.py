"""From a group of ops to machine code. `docs/kernels.md` has the steps."""
