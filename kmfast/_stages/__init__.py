"""The stages of a plan. Each module has one algorithm and its stage classes."""
