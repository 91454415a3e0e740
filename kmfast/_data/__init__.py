"""Datasets, scaling, samples and distances. Nothing here depends on an assigner."""
