"""Users' arguments -> checked parameters, and matrices that the kernels can read."""
