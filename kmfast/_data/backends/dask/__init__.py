"""Dask arrays and frames. Imported only when X is one."""
