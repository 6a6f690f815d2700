"""Score on an NVIDIA GPU. docs/gpu.md explains how. Only `device` imports CuPy."""
