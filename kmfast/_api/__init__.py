"""Signatures, docstrings and scikit-learn's protocol."""
