"""Put ahead of NVIDIA's package on the path, this runs CUDA kernels on the CPU.

It checks their source and our calls of the driver. It says nothing of their speed, and its tensor
cores are our own reading of the PTX manual.
"""
