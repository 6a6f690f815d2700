"""The tables that the kernels walk, and the choice of kernel."""
