"""Decides which stages a fit runs, and runs them."""
