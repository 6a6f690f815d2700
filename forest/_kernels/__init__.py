"""Source of the kernels, compiled into `forest._inference`."""
