"""Workflows around a plan: restarts, sweeps, stacks of problems and queries."""
