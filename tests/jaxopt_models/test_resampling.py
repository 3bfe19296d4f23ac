import jax
import numpy as np
import pytest
from scipy import stats

import jaxopt_models as jm
from tests.support import regression_oracle as oracle

KEY = jax.random.key(0)


@pytest.mark.parametrize("link", ["log", "identity"])
def test_a_path_starts_where_the_first_coefficient_enters(link):
    X, y = oracle.draw(link, 0, np.float32, level=3)
    path = jm.fit_path(X, y, link=link, length=8)
    top = abs((y - y.mean()) @ X).max() / (y.mean() if link == "identity" else 1)
    np.testing.assert_allclose(path.l1, np.geomspace(top, top / 1000, 8), 1e-3)
    assert not path.fits.coef[0].any()
    for index, l1 in enumerate(path.l1.tolist()):
        expected = oracle.penalized_optimum(link, X, y, l1=l1)
        np.testing.assert_allclose(oracle.parameters(path.fits[index]), expected, atol=1e-4)


def test_a_path_whose_empty_fit_is_on_the_boundary():
    X, y = oracle.draw("identity", 0, np.float32)
    rows = {"offset": 9 * (y > 0) + X[:, 0], "link": "identity"}
    top = float(jm.fit_path(X, y, length=2, **rows).l1[0])
    assert not jm.fit_poisson(X, y, l1=1.01 * top, **rows).coef.any()
    assert jm.fit_poisson(X, y, l1=0.99 * top, **rows).coef.any()


def test_a_score_is_differentiable_through_the_default_penalties(x64):
    X, y = oracle.draw("log", 0)

    @jax.jit
    @jax.value_and_grad
    def score(weights):
        return jm.cross_validate(
            X, y, KEY, link="log", length=3, smallest=0.1, weights=weights
        ).score[1]

    weights, direction = 1 + X[:, 0], np.random.default_rng(0).normal(size=len(y))
    expected = (score(weights + 1e-5 * direction)[0] - score(weights - 1e-5 * direction)[0]) / 2e-5
    assert np.vdot(score(weights)[1], direction) == pytest.approx(float(expected), rel=1e-5)


def test_cross_validation_deals_out_repeated_rows():
    counts = np.array([900, 100, 300, 700])
    result = jm.cross_validate(
        [0, 0, 1, 1], [0, 1, 0, 1], KEY, link="logit", l2=[0], weights=counts
    )
    entropy = (stats.bernoulli.entropy(0.1) + stats.bernoulli.entropy(0.7)) / 2
    assert -entropy - 0.005 < result.score[0] < -entropy


def test_a_ridge_path_goes_on_after_a_failure():
    X, y = oracle.draw("logit", 0, np.float32)
    X[:, 1] = X[:, 0]
    path = jm.fit_path(X, y, link="logit", l2=[2, 0, 1])
    assert path.fits.ok.tolist() == [True, False, True]
    np.testing.assert_allclose(path.fits.coef[2], jm.fit_logistic(X, y, l2=1).coef, 1e-4)


def test_cross_validation_equals_a_loop_over_groups():
    X, y = oracle.draw("log", 0, np.float32, level=2)
    groups = np.arange(len(y)) % 7 % 3
    result = jm.cross_validate(X, y, KEY, link="log", folds=3, groups=groups * 10**12, length=5)
    scores = np.zeros((3, 5))
    for group, index in np.ndindex(scores.shape):
        train = groups != group
        l1 = float(result.path.l1[index]) * train.mean()
        beta = oracle.penalized_optimum("log", X[train], y[train], l1=l1)
        scores[group, index] = oracle.log_likelihood("log", beta, X[~train], y[~train])
    np.testing.assert_allclose(result.score, scores.sum(0) / len(y), 1e-5)
    by_fold = scores / np.bincount(groups)[:, None]
    np.testing.assert_allclose(np.sort(result.fold_scores, 0), np.sort(by_fold, 0), 1e-5)
    assert result.best == scores.sum(0).argmax()
    np.testing.assert_array_equal(result.fit.coef, result.path.fits.coef[result.best])


def test_cross_validation_without_a_usable_penalty():
    X, y = oracle.draw("logit", 0, np.float32)
    X[:, 0] = np.arange(len(y)) < 2
    y[:2] = 0, 1  # separated in any fold that holds one of them out
    result = jm.cross_validate(X, y, KEY, link="logit", l2=[0], folds=len(y))
    assert result.path.fits.ok.all()
    assert np.isnan(result.fold_scores).sum() == 2
    assert result.status == jm.Status.NO_SCORE
    assert np.isnan(result.fit.coef).all()


@pytest.mark.parametrize("kind", ["masked", "counts", "clusters"])
def test_bootstrap_variance_of_a_mean(kind):
    """The fit is log mean(y), and the mean's bootstrap variance is known exactly."""
    y = np.random.default_rng(0).poisson(3, 60).astype(np.float32)
    weights, options, draws = np.arange(60) < 40, {}, 40
    if kind == "counts":
        weights, draws = 10 * weights, 400
    if kind == "clusters":
        y, options, draws = y[::2].repeat(2), {"clusters": np.arange(60) // 2}, 20
    y[40:] = np.nan
    fits = jm.bootstrap(
        np.zeros((60, 0)), y, KEY, link="log", weights=weights, replicates=4000, **options
    )
    means = np.exp(np.asarray(fits.intercept))
    assert means.mean() == pytest.approx(y[:40].mean(), rel=0.01)
    assert means.var() == pytest.approx(y[:40].var() / draws, rel=0.08)


def test_a_traced_fault_fails_every_replicate():
    X, y = oracle.draw("log", 0, np.float32)
    X[0, 0] = np.nan
    fits = jax.jit(lambda X: jm.bootstrap(X, y, KEY, link="log", replicates=20))(X)
    assert (fits.status == jm.Status.INVALID_X).all()
    with pytest.raises(IndexError):
        fits[20]


def test_bootstrap_memory_does_not_grow_with_x_times_replicates():
    X, y = np.ones((2000, 20), np.float32), np.ones(2000, np.float32)
    call = jax.jit(lambda X, y: jm.bootstrap(X, y, KEY, link="logit", replicates=5000))
    assert call.lower(X, y).compile().memory_analysis().temp_size_in_bytes < 5000 * X.nbytes / 20


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        (jm.bootstrap, {"replicates": 0}, "replicates must be a positive"),
        (jm.bootstrap, {"replicates": True}, "replicates must be a positive"),
        (jm.bootstrap, {"replicates": 10**13}, "replicates=.* GB.*fewer at a time"),
        (jm.bootstrap, {"groups": np.arange(60)}, "groups is not an option"),
        (jm.cross_validate, {"clusters": np.arange(60)}, "clusters is not an option"),
        (jm.cross_validate, {"folds": 10**6, "weights": 2}, "folds must be from 2 to 120"),
        (jm.cross_validate, {"folds": 10**12, "weights": 1e12}, "folds=.* GB.*fewer folds"),
        (jm.bootstrap, {"link": "probit"}, "link must be"),
        (jm.bootstrap, {"firth": True}, "logistic fits only"),
        (jm.bootstrap, {"key": 0}, "key must be"),
        (jm.bootstrap, {"clusters": [np.nan] * 60}, "clusters holds a missing label"),
        (jm.cross_validate, {"folds": 4, "groups": np.arange(60) % 3}, "folds must be from 2 to 3"),
        (jm.cross_validate, {"l1": [1, 2], "l2": [1, 2, 3]}, "equally many"),
        (jm.cross_validate, {"smallest": 10}, "smallest must be a fraction"),
    ],
)
def test_bad_input_is_named(call, options, message):
    with pytest.raises(ValueError, match=message):
        call(*oracle.draw("log", 0), **{"key": KEY, "link": "log"} | options)


@pytest.mark.parametrize(
    "call",
    [
        lambda *data: jm.cross_validate(*data, link="logit", length=50).score,
        lambda *data: jm.bootstrap(*data, link="logit", replicates=300).coef,
    ],
)
def test_a_gradient_keeps_nothing_as_large_as_X_for_each_fit(call):
    X, y = jax.ShapeDtypeStruct((40_000, 20), np.float32), np.arange(40_000) % 2
    gradient = jax.jit(jax.grad(lambda X: call(X, y, jax.random.key(0)).sum()))
    assert gradient.lower(X).compile().memory_analysis().temp_size_in_bytes < 12 * 4 * X.size


def test_a_batch_of_default_paths_has_a_gradient_in_their_shared_X(x64):
    X, y = oracle.draw("log", 0)

    def loss(shift, smallest):
        def total(smallest):
            moved = X + shift * np.cos(X * 9)
            fits = jm.fit_path(moved, y, link="log", length=3, smallest=smallest).fits
            return jax.numpy.where(fits.ok[:, None], fits.coef, 0).sum()

        return jax.vmap(total)(smallest).sum()

    both, shares = jax.jit(jax.value_and_grad(loss, (0, 1))), np.array([0.05, 0.2, np.nan])
    (_, (slope, by_share)), (up, _), (down, _) = (both(h, shares) for h in (0.0, 1e-6, -1e-6))
    np.testing.assert_allclose(slope, (up - down) / 2e-6, rtol=1e-5, equal_nan=False)
    assert by_share[2] == 0
