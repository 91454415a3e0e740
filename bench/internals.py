"""Every private name of kmfast that a benchmark needs."""

from kmfast._runtime.threads import ThreadPool

__all__ = ["ThreadPool"]
