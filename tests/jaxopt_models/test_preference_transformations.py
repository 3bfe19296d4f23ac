import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import jaxopt_models as jm
from tests.support import preference_oracle as oracle


def consumers(count):
    cases = (oracle.draw("ranking", seed) for seed in range(count))
    return [np.stack(a) for a in zip(*cases, strict=True)]


def verdicts(baskets, strict, weak, queries, reference):
    return jm.compare(jm.Preferences(baskets, strict, weak), queries, reference).verdict


def values(baskets, strict, weak, queries, reference):
    return jm.fit_utility(jm.Preferences(baskets, strict, weak)).values


def lower_bounds(baskets, strict, weak, queries, reference):
    return jm.utility_bounds(jm.Preferences(baskets, strict, weak), queries, reference).lower


@pytest.mark.parametrize("answer", [verdicts, values, lower_bounds])
def test_a_sharded_batch_equals_a_loop(answer, sharded):
    batch = consumers(4)
    expected = [answer(*case) for case in zip(*batch, strict=True)]
    np.testing.assert_allclose(sharded(answer)(*batch), expected, rtol=1e-5, atol=1e-5)


def test_derivatives_match_finite_differences(x64):
    @jax.jit
    def answers(strict, weak, baskets, queries, reference, max_slope):
        prefs = jm.Preferences(baskets, strict, weak)
        bounds = jm.utility_bounds(prefs, queries, reference, max_slope=max_slope)
        utility = jm.fit_utility(prefs)
        return bounds.lower, bounds.upper, utility.values, utility(queries)

    for kind, seed in itertools.product(["ranking", "partial"], range(10)):
        baskets, strict, weak, queries, reference = oracle.draw(kind, seed)
        # The first two queries are baskets, where the bounds have a kink.
        arguments, answer = (
            (baskets, queries[2:], reference, 1000.0),
            partial(answers, strict, weak),
        )
        assert np.isfinite(np.concatenate(answer(*arguments))).all()
        check_grads(answer, arguments, 1, eps=1e-7, rtol=1e-5, atol=1e-5)


def test_second_derivatives_are_refused():
    baskets, *rest = oracle.draw("ranking", 1)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        jax.eval_shape(jax.hessian(lambda baskets: values(baskets, *rest).sum()), baskets)


def test_a_bad_member_spoils_no_value_or_gradient():
    baskets, strict, weak, queries, reference = consumers(5)
    max_slope = np.full(5, 1000.0)

    def answers(baskets, strict, weak, queries, reference, max_slope):
        prefs = jm.Preferences(baskets, strict, weak)
        return jm.utility_bounds(prefs, queries, reference, max_slope=max_slope)

    @jax.jit
    @partial(jax.grad, has_aux=True)
    def gradient(baskets, strict, max_slope):
        bounds = jax.vmap(answers)(baskets, strict, weak, queries, reference, max_slope)
        return jnp.where(bounds.ok, (bounds.upper - bounds.lower).sum(1), 0).sum(), bounds

    clean_gradient, clean = gradient(baskets, strict, max_slope)
    baskets[0, 0], strict[1, 0], strict[2, 0], max_slope[3] = np.nan, 99, (0, 0), 0.01
    spoiled_gradient, bounds = gradient(baskets, strict, max_slope)
    names = [jm.Status(code).name for code in bounds.status.code.tolist()]
    assert names == [
        "INVALID_BASKETS",
        "INVALID_STRICT",
        "INCONSISTENT",
        "SLOPE_TOO_SMALL",
        "SOLVED",
    ]
    np.testing.assert_array_equal(bounds.lower[4], clean.lower[4])
    np.testing.assert_array_equal(spoiled_gradient[4], clean_gradient[4])
    np.testing.assert_array_equal(spoiled_gradient[:4], 0)
    assert np.abs(clean_gradient[4]).max() > 0


def test_the_utility_has_the_slope_of_its_lowest_plane():
    utility = jm.fit_utility(jm.Preferences(*oracle.draw("ranking", 0)[:3]))
    x, step = np.float32([0.4, 0.6]), np.float32([1e-3, 0])
    assert jax.jit(utility)(x) == pytest.approx(utility(x))
    slope = jax.jit(jax.grad(utility))(x)[0]
    np.testing.assert_allclose(slope, (utility(x + step) - utility(x - step)) / 2e-3, rtol=1e-2)


def test_masked_baskets_and_missing_queries_take_no_part_in_a_gradient():
    present = np.arange(12) % 4 > 0

    @jax.jit
    @partial(jax.grad, allow_int=True)
    def gradient(prefs, queries):
        return jnp.nansum(jm.fit_utility(prefs)(queries))

    for seed in range(8):
        baskets, strict, weak, queries, _ = oracle.draw("ranking", seed)
        queries[0] = np.nan
        for mask in present, present[::-1]:
            change = gradient(jm.Preferences(baskets, strict, weak, basket_mask=mask), queries)
            assert np.isfinite(change.baskets).all()
            np.testing.assert_array_equal(change.baskets[~mask], 0)
