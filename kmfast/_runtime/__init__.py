"""What the process provides: threads, memory, the CPU's build, progress bars and pickling."""
