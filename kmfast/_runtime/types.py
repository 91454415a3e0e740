"""Type aliases that all layers share."""

from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

Array: TypeAlias = np.ndarray
Csr: TypeAlias = sp.csr_array
Matrix: TypeAlias = Array | Csr
Rng: TypeAlias = np.random.RandomState | np.random.Generator
Seed: TypeAlias = int | Rng | None
