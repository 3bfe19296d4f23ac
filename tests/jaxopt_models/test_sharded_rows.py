"""One fit, with its rows sharded over devices or hosts."""

import json
import math
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AxisType

import jaxopt_models as jm
from tests.support import fit_on_hosts
from tests.support import regression_oracle as oracle


def by_rows(kind):
    mesh = jax.make_mesh((2,), ("rows",), (kind,), devices=jax.devices("cpu"))
    return jax.NamedSharding(mesh, jax.P("rows"))


def largest_exchange(program):
    """The most numbers in any array that passes between devices."""
    results = re.findall(r"= (.*?) (?:all-|collective-|reduce-scatter)[\w-]*\(", program.as_text())
    shapes = re.findall(r"\[([\d,]*)\]", " ".join(results))
    return max(math.prod(map(int, re.findall(r"\d+", shape))) for shape in shapes)


def test_plain_calls_on_few_rows():
    X, y = oracle.draw("identity", 0, np.float32, level=3)
    rows, clusters = by_rows(AxisType.Explicit), np.arange(len(y)) % 40
    results = []
    for features in X, jax.device_put(X, rows):
        fit = jm.fit_poisson(features, y, link="identity")
        inference = jm.infer(fit, features, y, clusters=clusters)
        by_row = fit.predict(features), fit.residuals(features, y)
        by_row += inference.predict_interval(features)
        results.append(np.concatenate([fit.coef, inference.standard_errors, *by_row]))
    np.testing.assert_allclose(*results, atol=1e-4, equal_nan=False)
    assert all(values.sharding.is_equivalent_to(rows, 1) for values in by_row)


def draw_many():
    """Sorted labels, so that the shards differ, and a few rows of padding."""
    rng = np.random.default_rng(0)
    X, weights, offset = rng.random((100_002, 40)), *rng.random((2, 100_002))
    y = 1.0 * (rng.logistic(X[:, 0]) > 0)
    X, y = X[np.argsort(y)], np.sort(y)
    weights[-3:], X[-3:] = 0, np.nan
    return X, y, weights, offset


def test_a_fit_and_its_gradient_leave_the_rows_where_they_are(x64):
    X, y, weights, offset = draw_many()

    def first_coef(X, y, weights, offset):
        fit = jm.fit_logistic(X, y, weights=weights, offset=offset)
        return fit.coef[0], fit

    rows = by_rows(AxisType.Explicit)
    arguments = jax.device_put(X, rows), y, jax.device_put(weights, rows), offset
    program = jax.jit(jax.grad(first_coef, has_aux=True)).lower(*arguments).compile()
    assert largest_exchange(program) <= 41**2
    assert program.memory_analysis().temp_size_in_bytes < X.nbytes / 2
    gradient, fit = program(*arguments)
    assert gradient.sharding.is_equivalent_to(rows, 2)

    direction = np.asarray(gradient) / np.abs(gradient).max()
    expected, up, down = (
        first_coef(X + h * direction, y, weights, offset)[1] for h in (0, 1e-3, -1e-3)
    )
    np.testing.assert_allclose(oracle.parameters(fit), oracle.parameters(expected), atol=1e-7)
    assert fit.steps <= expected.steps + 2  # so the samples served
    slope = float(up.coef[0] - down.coef[0]) / 2e-3
    assert np.vdot(gradient, direction) == pytest.approx(slope, rel=1e-3)

    X[:, 1] = np.arange(len(y)) < 9  # y is 0 there, which only the Newton core can find
    fit = program(jax.device_put(X, rows), *arguments[1:])[1]
    assert fit.status == jm.Status.SEPARATED
    assert fit.coef[1] == -np.inf


def test_a_lasso_and_inference_on_auto_axes(x64):
    X, y, weights, _ = draw_many()
    sharded = jax.device_put(X, by_rows(AxisType.Auto))
    fit = jm.fit_poisson(sharded, y, link="log", weights=weights, l1=20.0)
    scores, coef = (weights * (y - fit.predict(sharded)))[:-3] @ X[:-3], np.asarray(fit.coef)
    assert 0 < np.count_nonzero(coef) < len(coef)
    np.testing.assert_allclose(scores[coef != 0], 20 * np.sign(coef[coef != 0]), 1e-4)
    assert (abs(scores[coef == 0]) < 20).all()
    program = jax.jit(jm.infer).lower(fit, sharded, y, weights=weights).compile()
    assert largest_exchange(program) <= 41**2
    assert program.memory_analysis().temp_size_in_bytes < X.nbytes / 2


def test_a_batch_on_an_explicit_axis_can_be_vmapped():
    X, y = jax.device_put((np.ones((2, 60, 3)), np.ones((2, 60))), by_rows(AxisType.Explicit))
    fits = jax.eval_shape(jax.vmap(jm.fit_logistic), X, y)
    assert fits.coef.sharding.spec[0] == "rows"


def test_two_processes():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", fit_on_hosts.__name__, str(port), str(rank)],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        expected = fit_on_hosts.analyse(*fit_on_hosts.draw())
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    first, second = (json.loads(output.splitlines()[-1]) for output in outputs)
    assert first == second
    np.testing.assert_allclose(first, expected, atol=5e-5)
