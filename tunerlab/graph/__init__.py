"""Whole models: from a PyTorch module to steps that our kernels and PyTorch share."""
