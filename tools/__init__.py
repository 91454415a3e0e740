"""Builds and tests the wheels of other platforms. The Makefile has a target for each job."""
