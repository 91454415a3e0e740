FEATURES: set[str]
