"""Kernels scheduled for OpenCL devices. Where several apply to a node, the one imported last is used."""
