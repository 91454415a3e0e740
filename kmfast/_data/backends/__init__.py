"""Row sources and datasets for each kind of storage. Only `_data/sources.py` imports them."""
