import jax
import numpy as np
import pytest

from jaxopt_models._batching import any_member, piece_size, vmaps_in_pieces


def turns_waited(turns):
    return jax.lax.while_loop(lambda done: any_member(done < turns), lambda done: done + 1, 0)


@pytest.mark.parametrize("shape", [(24,), (6, 4), (12, 2), (2, 3, 4)])
def test_a_slow_member_holds_up_only_its_own_piece(shape):
    run = vmaps_in_pieces(turns_waited, piece_size(1) // 4)
    for _ in shape:
        run = jax.vmap(run)
    turns = np.append(np.ones(23, np.int32), np.int32(9))
    assert run(turns.reshape(shape)).ravel().tolist() == [1] * 20 + [9] * 4
