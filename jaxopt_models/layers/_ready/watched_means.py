"""The identity link's step problem, solved with the bounds of only its smallest means.

If that leaves every other mean clear of 0, it is the whole problem's solution, with the same
derivatives. If not, the means that fell furthest are watched next, and in the end all are.
"""

import numpy as np

from jaxopt_models._status import Status
from jaxopt_models.layers._program.solution_map import SolutionMap, Solved

_ROOM = 1e-4  # a mean above this share of the average count is clear of 0
_MAX_EXCHANGES = 6


class WatchedMeans:
    """As `SolutionMap`, for the step problem on all the rows and the same on a few.

    A state ends with the watched rows, or with −1 if it is the whole problem's.
    """

    def __init__(self, whole: SolutionMap, few: SolutionMap, size: int) -> None:
        self._whole, self._few, self._size = whole, few, size
        self._rows, self._watched = whole.value_size - 2 * size, few.value_size - 2 * size
        self._start = size * (size + 4)  # of the means in θ, which their slopes follow
        self._end = self._start + self._rows * (size + 1)
        self.member_bytes = whole.member_bytes
        self.state_size, self.value_size = whole.state_size + self._watched, whole.value_size

    def _places(self, members: np.ndarray, watched: np.ndarray) -> tuple[tuple, tuple]:
        """Where the small problem's θ and values lie among the whole problem's."""
        count, size = len(members), self._size

        def span(start: int, stop: int) -> np.ndarray:
            return np.broadcast_to(np.arange(start, stop), (count, stop - start))

        slopes = self._rows + (size * watched[..., None] + np.arange(size)).reshape(count, -1)
        own = self._start + np.hstack([watched, slopes])
        theta = np.hstack([span(0, self._start), own, span(self._end, self._whole.theta_size)])
        values = np.hstack([span(0, 2 * size), 2 * size + watched])
        return (members[:, None], theta), (members[:, None], values)

    def solve(self, theta: np.ndarray) -> Solved:
        count, size, few = len(theta), self._size, self._few
        values, state = np.zeros((count, self.value_size)), np.zeros((count, self.state_size))
        code, rest = np.full(count, Status.SOLVED), np.ones(count, bool)
        means, slopes = np.split(theta[:, self._start : self._end], [self._rows], axis=1)
        slopes = slopes.reshape(count, self._rows, size)
        # Without curvature the means may be all that bounds the step.
        members = np.flatnonzero(theta[:, self._start - size : self._start].all(1))
        priority = means[members]
        for _ in range(_MAX_EXCHANGES):
            if not members.size:
                break
            watched = np.argpartition(priority, self._watched, axis=1)[:, : self._watched]
            of_theta, of_values = self._places(members, watched)
            found = few.solve(theta[of_theta])
            values[of_values] = found.values
            state[members, : few.state_size] = found.state
            state[members, -self._watched :] = watched
            trial = means[members] + (slopes[members] @ found.values[:, :size, None])[..., 0]
            is_watched = np.zeros(trial.shape, bool)
            np.put_along_axis(is_watched, watched, True, 1)
            solved, clear = found.code == Status.SOLVED, (is_watched | (trial > _ROOM)).all(1)
            rest[members[solved & clear]] = False
            # Rows that repeat can hold more means at 0 than can be watched.
            going = solved & ~clear & ((np.abs(trial) <= _ROOM).sum(1) < self._watched)
            values[members[rest[members]]] = 0
            priority = np.where(is_watched & (trial <= _ROOM), -np.inf, trial)[going]
            members = members[going]
        if rest.any():
            values[rest], state[rest, : -self._watched], code[rest] = self._whole.solve(theta[rest])
            state[rest, -1] = -1
        return Solved(values, state, code)

    def _small(self, state: np.ndarray) -> tuple[np.ndarray, tuple, tuple]:
        """The states that are the small problem's, and their `_places`."""
        members = np.flatnonzero(state[:, -1] >= 0)
        watched = state[members, -self._watched :].astype(int)
        return state[members, : self._few.state_size], *self._places(members, watched)

    def push(self, state: np.ndarray, d_theta: np.ndarray) -> np.ndarray:
        change, whole = np.zeros((len(state), self.value_size)), state[:, -1] < 0
        if whole.any():
            change[whole] = self._whole.push(state[whole, : -self._watched], d_theta[whole])
        if not whole.all():
            small, of_theta, of_values = self._small(state)
            change[of_values] = self._few.push(small, d_theta[of_theta])
        return change

    def pull(self, state: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        pulled, whole = np.zeros((len(state), self._whole.theta_size)), state[:, -1] < 0
        if whole.any():
            pulled[whole] = self._whole.pull(state[whole, : -self._watched], gradient[whole])
        if not whole.all():
            small, of_theta, of_values = self._small(state)
            pulled[of_theta] = self._few.pull(small, gradient[of_values])
        return pulled
