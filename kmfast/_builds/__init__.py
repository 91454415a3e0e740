"""Compiled output only: the kernels for each instruction set."""
