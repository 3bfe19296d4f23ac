"""Units for the user's unknowns, where the column of one dwarfs the others in its rows.

Such an unknown is tiny if it is the coefficient of a timestamp. Any value near 0 would then pass
the checks, as would any value of its neighbours. But the objective may keep it near 1 instead, and
the data do not tell which. So a solution must pass in both units.
"""

import numpy as np

from jaxopt_models.layers._program.cone_program import ConeData, ConeProgram, Maxima

_LOPSIDED = 2.0**12


class Balancer:
    def __init__(self, program: ConeProgram) -> None:
        self._program, A = program, program.A
        own = ~program.is_added[program.variable_of[A.columns]]
        shared = np.bincount(A.rows[own], minlength=program.rows) > 1
        self._entries = np.flatnonzero(own & shared[A.rows])
        self._rows, self._columns = A.rows[self._entries], A.columns[self._entries]
        places = np.arange(len(self._entries))
        self._by_row = Maxima(places, self._rows, program.rows)
        self._by_column = Maxima(places, self._columns, program.unknowns)

    def __call__(self, data: ConeData) -> np.ndarray | None:
        """Powers of 2, none above 1; or None if they are all 1."""
        if not (np.abs(data.A) >= _LOPSIDED).any():
            return None
        entries = data.A[:, self._entries]
        sizes = self._by_column(entries)[:, self._columns]
        inverse_least = self._by_row(np.where(sizes > 0, 1 / np.maximum(sizes, 1), 0))
        excess = self._by_column(entries * inverse_least[:, self._rows])
        lopsided = (excess >= _LOPSIDED).any(1, keepdims=True)
        needed = lopsided & (excess > 1) & (excess < 1e150)
        return np.exp2(-np.floor(np.log2(np.where(needed, excess, 1)))) if needed.any() else None

    def binds(self, data: ConeData, slack: np.ndarray) -> np.ndarray:
        """Whether such a column remains once the inequalities that are far from tight are gone."""
        program = self._program
        is_loose = program.cones.is_inequality & (slack > 1e-3 * program.A.largest_in_rows(data.A))
        own = self(data._replace(A=np.where(is_loose[:, program.A.rows], 0, data.A)))
        return np.zeros(len(slack), bool) if own is None else (own != 1).any(1)

    def shares(self, data: ConeData) -> np.ndarray:
        """How large each unknown's entries are beside the largest in their rows, at most 1."""
        entries = data.A[:, self._entries]
        shares = self._by_column(np.nan_to_num(entries / self._by_row(entries)[:, self._rows]))
        return np.where(shares > 0, shares, 1)
