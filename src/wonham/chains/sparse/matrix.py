"""The class of the sparse matrices that users receive. It is apart because importing it imports SciPy."""

from typing import Any

from scipy.sparse import csr_array

from wonham.chains.sizes import MOST_DENSE_STATES
from wonham.errors import ModelError


class SparseMatrix(csr_array):  # type: ignore[misc]
    """A CSR array of which `np.asarray` gives the dense matrix, as it does for any other fixed chain."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if self.shape[0] * self.shape[-1] > MOST_DENSE_STATES**2:
            raise ModelError(f"A matrix of {self.shape[0]:,} states is too large to make dense; use it as it is.")
        return self.toarray().astype(dtype or self.dtype, copy=False)
