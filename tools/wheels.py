"""Builds the wheels, and checks that those for x86-64 select this CPU's best build."""

import sys

from . import cross, suites

if __name__ == "__main__":
    for name in sys.argv[1:] or cross.PLATFORMS:
        wheel = cross.build_wheel(name)
        if name in ("linux", "windows"):
            suites.SUITES[name](wheel, ["tests/runtime/test_builds.py", "-m", "not slow"])
