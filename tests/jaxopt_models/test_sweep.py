import functools
import io
import re
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxopt_models as jm
import mimic_jax as mj
from examples import coverage
from jaxopt_models._sweep.running import chunks, memory
from jaxopt_models._sweep.running.tracing import trace

KEYS = jax.random.split(jax.random.key(0), 13)
X = np.arange(6, dtype=np.float32)


@pytest.fixture
def started(monkeypatch):
    """The object behind each chunk that is started."""
    calls, start = [], chunks.Chunks._start
    monkeypatch.setattr(chunks.Chunks, "_start", lambda s, rows: calls.append(s) or start(s, rows))
    return calls


def collatz(n):
    """It never ends on 0, and its first state fails shard_map's check."""

    def step(state):
        return jnp.where(state[0] % 2, 3 * state[0] + 1, state[0] // 2), state[1] + state[0]

    return jax.lax.while_loop(lambda state: state[0] != 1, step, (n, 0))[1]


@settings(max_examples=15)
@given(st.lists(st.integers(1, 99), min_size=1, max_size=30), st.sampled_from([None, 1, 3, 8]))
def test_any_number_of_runs_in_any_chunks(starts, batch_size):
    def total(n):
        return 0 if n == 1 else n + total(3 * n + 1 if n % 2 else n // 2)

    assert jm.sweep(collatz, starts, batch_size=batch_size).tolist() == list(map(total, starts))


def test_fits_equal_vmaps():
    rows = np.random.default_rng(0).normal(size=(12, 2)).astype(np.float32)
    labels = np.random.default_rng(1).integers(0, 2, (13, 12))
    labels[3], labels[7, 0] = rows[:, 0] > 0, 2
    fit = functools.partial(jm.fit_logistic, pd.DataFrame(rows, columns=["age", "dose"]))
    fits, expected = jm.sweep(fit, labels, batch_size=6), jax.vmap(fit)(labels)
    assert fits.names == ("age", "dose")
    assert fits[3].status == jm.Status.SEPARATED
    assert fits[7].status == jm.Status.INVALID_LABELS
    chex.assert_trees_all_equal_shapes_and_dtypes(fits, expected)
    np.testing.assert_array_equal(fits.status, expected.status)
    np.testing.assert_allclose(fits.coef, expected.coef, atol=1e-4)


def test_mimic_equals_vmaps(compilations):
    problem = mj.problems.FourPeaks(16, 2)

    def search(key):
        options = {"population_size": 40, "target": 24, "patience": 4}
        return mj.maximize(lambda x: problem(x), problem.space, key, **options)

    runs, expected = jm.sweep(search, KEYS, batch_size=4), jax.vmap(search)(KEYS)
    assert len(set(runs.generations.tolist())) > 2
    for field in "best", "best_fitness", "evaluations", "status":
        np.testing.assert_array_equal(getattr(runs, field), getattr(expected, field))
    compilations.clear()
    jm.sweep(search, KEYS, batch_size=4)
    assert not compilations


def test_pytrees_keys_and_dtypes_equal_vmaps(dtype):
    def fn(row):
        (old, typed), [x, z] = row["keys"], row["numbers"]
        return {
            "keys": (jax.random.fold_in(old, 1), jax.random.split(typed)),
            "numbers": [x * 2, z.conj(), x.astype(jnp.bfloat16), x > 2, jnp.zeros((0, 2))],
            "constant": 3,
            "nothing": None,
        }

    x = np.arange(26.0).reshape(2, 13).T
    args = {"keys": (jax.random.key_data(KEYS), KEYS), "numbers": [x, x * 1j]}
    for rows in slice(None), slice(0):
        part = jax.tree.map(lambda a: a[rows], args)  # noqa: B023
        result, expected = jm.sweep(fn, part, batch_size=4), jax.jit(jax.vmap(fn))(part)
        chex.assert_trees_all_equal(result, expected, strict=True)
        assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(result))


@pytest.mark.parametrize(
    "args",
    [
        {"a": [1, 2, 3], "b": (4, 5, 6)},
        {"a": range(1, 4), "b": pd.Series([4, 5, 6], index=[2, 0, 1])},
        {"a": list(jnp.arange(1, 4)), "b": np.array([6, 5, 4])[::-1]},
        {"a": np.array([1, 2, 3], ">i4"), "b": np.array([4, 5, 6], ">i8")},
        [{"a": 1, "b": 4}, {"a": 2, "b": 5}, {"a": 3, "b": 6}],
        pd.DataFrame({"b": [4, 5, 6], "a": [1, 2, 3]}),
        pl.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]}),
    ],
)
def test_args_as_users_hold_them(args):
    assert jm.sweep(lambda row: 10 * row["a"] + row["b"], args).tolist() == [14, 25, 36]


def test_lists_of_rows_and_keys_and_mapped_files(tmp_path):
    assert jm.sweep(jnp.sum, [[1, 2], [3, 4], [5, 6]]).tolist() == [3, 7, 11]
    assert jm.sweep(sum, [(1, 2), (3, 4), (5, 6)]).tolist() == [3, 7, 11]
    assert jm.sweep(sum, ([1, 3, 5], [2, 4, 6])).tolist() == [3, 7, 11]
    assert jm.sweep(jnp.sin, []).shape == (0,)
    assert (jm.sweep(lambda key: key, list(KEYS)) == KEYS).all()
    np.save(tmp_path / "rows.npy", [[1, 2], [3, 4], [5, 6]])
    assert jm.sweep(jnp.sum, np.load(tmp_path / "rows.npy", "r")).tolist() == [3, 7, 11]


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ({"a": X, "b": X[:5]}, {}, r"args\['a'\] has 6 rows but args\['b'\] has 5"),
        ((X, 0.5), {}, r"args\[1\] is a scalar"),
        (KEYS[0], {}, "jax.random.split"),
        ({"link": ["log", "identity"]}, {}, r"args\['link'\] must hold real numbers"),
        ([[1, 2], [3]], {}, "rectangular"),
        ([{"a": 1}, {"b": 1}], {}, "differ in structure"),
        ({}, {}, "no arrays"),
        (X, {"batch_size": 0}, "batch_size must be a positive"),
        (X, {"checkpoint_dir": ""}, "path of a folder"),
    ],
)
def test_bad_input_is_named(args, options, message):
    with pytest.raises(ValueError, match=message):
        jm.sweep(lambda row: row, args, **options)


@pytest.mark.parametrize(
    "column",
    [
        np.array([1, 2**31]),
        np.array([1, -(2**31) - 1], ">i8"),
        np.array([[1], [2**32]], np.uint64),
        [1, 2**40],
        [-1, 2**63],
        [[1], [2**70]],
        [0.5, 10**400],
        range(2**31 - 1, 2**31 + 1),
        pd.Series([1, 2**40], dtype="Int64"),
        pd.Series([1, 2**70]),
        pl.Series([1, 2**40]),
    ],
)
def test_integers_that_jax_would_change_are_refused(column):
    with pytest.raises(ValueError, match=r"args\['id'\] holds an integer too large"):
        jm.sweep(lambda row: row, {"id": column})


def test_integers_that_fit_stay_exact():
    for column in [-(2**31), 2**31 - 1], np.array([0, 2**32 - 1], np.uint64), [1, 2.0**70]:
        assert jm.sweep(lambda n: n, column).tolist() == list(column)
    with jax.enable_x64(True):
        wide = jm.sweep(lambda n: n, [2**62 + 1, 0])
        assert wide.tolist() == [2**62 + 1, 0]
    for call in lambda: jm.sweep(abs, wide), jax.jit(lambda: jm.sweep(abs, [2**40])):
        with pytest.raises(ValueError, match="args holds an integer too large for int32"):
            call()


def test_keys_that_depend_on_the_batch_are_refused():
    with pytest.raises(ValueError, match="rbg"):
        jm.sweep(jax.random.normal, jax.random.split(jax.random.key(0, impl="rbg"), 4))


def test_one_compilation_serves_ragged_chunks_and_new_data(compilations, started):
    for shift in np.ones(2, np.float32), np.full(2, 5, np.float32):
        result = jm.sweep(lambda x: jax.nn.relu(x - shift), X, batch_size=4)  # noqa: B023
        np.testing.assert_array_equal(result, np.maximum(X[:, None] - shift, 0))
    assert (len(compilations), len(started)) == (1, 4)
    for _ in range(2):
        jm.sweep(lambda x: jax.lax.fori_loop(0, 3, lambda _, x: x * x, x), X)
    assert len(compilations) == 2


def test_a_repeated_call_asks_the_compiler_nothing(monkeypatch, compilations):
    traces, shift = [], np.ones(2, np.float32)
    fn = jax.jit(lambda x: traces.append(x) or jnp.cos(x) + shift)
    first = jm.sweep(fn, X)
    assert len(compilations) == 1
    monkeypatch.delattr(chunks, "compiled_bytes")
    np.testing.assert_array_equal(jm.sweep(fn, X[::-1]), np.asarray(first)[::-1])
    assert len(traces) == len(compilations) == 1


def test_a_closure_is_never_stale():
    data, table, scale, operation = np.ones(3), np.ones(2, np.float32), 1.0, np.negative

    def fn(x):
        inner = jax.jit(lambda x: x * table.copy()[[0, 1]].sum() + (x * table.copy()).sum())
        return jax.pure_callback(
            operation, jax.typeof(x), inner(x) * scale + jnp.sum(data), vmap_method="expand_dims"
        )

    def check():
        expected = operation(2 * X * table.sum() * scale + data.sum())
        np.testing.assert_allclose(jm.sweep(fn, X), expected, rtol=2e-7)

    check()
    data[0] = 7
    check()
    scale = 1.000001
    check()
    table[1] = 3
    check()
    operation = np.positive
    check()


def test_array_constants_inside_jit_tell_programs_apart():
    def scaled(factors):
        return jax.jit(lambda x: x * np.array(factors, np.float32))

    assert jm.sweep(scaled([1, 2]), X)[1].tolist() == [1, 2]
    assert jm.sweep(scaled([1, 3]), X)[1].tolist() == [1, 3]


@pytest.mark.parametrize(
    "transform", [lambda f: f, jax.jit, lambda f: jax.jit(lambda i: jax.jit(f)(i))]
)
def test_shared_data_are_neither_compiled_in_nor_copied(transform, started):
    data = np.random.default_rng(0).random((1000, 250), np.float32)
    result = jm.sweep(transform(lambda i: jnp.asarray(data)[i].sum()), np.arange(1000))
    np.testing.assert_allclose(result, data.sum(1), rtol=1e-5)
    (shared,), program = started[0]._shared, started[0]._program
    lowered = program.lower([shared], [np.arange(started[0].size, dtype=np.int32)])
    assert len(lowered.as_text()) < 10_000
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 2 * data.nbytes
    if jax.default_backend() == "cpu":
        assert len({s.data.unsafe_buffer_pointer() for s in shared.addressable_shards}) == 1


def test_all_devices_work_and_none_waits_for_another(started):
    jm.sweep(collatz, range(1, 9), batch_size=8)
    (result,) = started[0]._start(slice(8))
    assert len({s.device for s in result.addressable_shards}) == min(jax.device_count(), 8)
    assert not result.is_fully_replicated or jax.device_count() == 1
    text = started[0]._program.lower([], [np.arange(8, dtype=np.int32)]).compile().as_text()
    assert "while" in text
    assert "all-reduce" not in text


def test_batched_linear_algebra_cannot_deadlock():
    def fn(matrix):
        inverse = jax.lax.fori_loop(0, 3, lambda _, a: jnp.linalg.inv(a), matrix)
        return inverse, jnp.linalg.eigvalsh(matrix)

    roots = np.random.default_rng(0).normal(size=(1000, 10, 10))
    matrices = (roots @ roots.mT + 10 * np.eye(10)).astype(np.float32)
    if jax.__version_info__ < (0, 12, 2) and jax.default_backend() == "cpu":
        run, mesh = trace(fn, matrices)[0], jax.sharding.Mesh(jax.devices(), "sweep")
        text = chunks.chunk_program(run, mesh).lower([], [matrices]).as_text()
        batches = re.findall(r"custom_call @lapack_.*? : \(tensor<(\d+)x", text)
        assert 0 < max(map(int, batches)) * 10**3 < 200_000  # the work at which jaxlib splits
    inverses, eigenvalues = jm.sweep(fn, matrices, batch_size=1000)
    np.testing.assert_allclose(inverses, np.linalg.inv(matrices), atol=1e-6)
    np.testing.assert_allclose(eigenvalues, np.linalg.eigvalsh(matrices), rtol=1e-4)


def test_a_users_mesh_does_not_interfere():
    with jax.set_mesh(jax.make_mesh((min(jax.device_count(), 2),), ("rows",))):
        starts = jax.device_put(np.arange(1, 5), jax.P("rows"))
        shift = jax.device_put(np.arange(2), jax.P("rows"))
        result = jm.sweep(lambda n: collatz(n) + shift.sum(), starts)
    assert result.tolist() == [1, 3, 49, 7]


def sort_noise(length, key):
    return jnp.sort(jax.random.uniform(key, (length,)))[0]


@pytest.mark.parametrize("length", [100, 10_000])
def test_the_estimate_of_memory_is_near_the_compilers(length):
    fn, keys = functools.partial(sort_noise, length), jax.random.split(KEYS[0], 64)
    compiled = jax.jit(jax.vmap(fn)).lower(keys).compile()
    ratio = 64 * memory.run_bytes(trace(fn, keys)[0]) / memory.compiled_bytes(compiled, [])
    assert 1 / 4 < ratio < 8


def test_the_default_chunk_fits_the_device(monkeypatch, started):
    fn, keys = functools.partial(sort_noise, 100), jax.random.split(KEYS[0], 2000)
    monkeypatch.setattr(chunks, "chunk_bytes", lambda: (40_000, 160_000))
    expected = jm.sweep(fn, keys)
    assert 5 <= started[-1].size / jax.device_count() <= 100
    # Where the trace misleads, the compiler's count corrects it.
    monkeypatch.setattr(chunks, "run_bytes", lambda _: 1)
    np.testing.assert_array_equal(jm.sweep(fn, keys), expected)
    assert 20 <= started[-1].size / jax.device_count() <= 400


def test_an_accelerators_chunk_follows_its_memory(monkeypatch):
    class Card:
        def memory_stats(self):
            return {"bytes_limit": 64 * 2**30}

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", lambda: [Card()])
    aim, limit = memory.chunk_bytes()
    assert 2**30 <= aim < limit <= 64 * 2**30 / chunks._UNDER_WAY


def test_a_result_beyond_memory_is_refused_before_compiling(compilations):
    with pytest.raises(ValueError, match=r"400,000\.0 GB.*Return less from fn"):
        jm.sweep(lambda x: jnp.full((10_000, 10_000), x), np.zeros(10**6, np.float32))
    assert not compilations


def test_under_transformations(tmp_path):
    def total(scale, x=X):
        return jm.sweep(lambda x: jnp.sin(scale * x), x, batch_size=4).sum()

    assert jax.jit(lambda: total(2.0))() == pytest.approx(np.sin(2 * X).sum(), abs=1e-5)
    assert jax.grad(total)(2.0) == pytest.approx(X @ np.cos(2 * X), abs=1e-5)
    assert jax.jvp(total, (2.0,), (1.0,))[1] == pytest.approx(X @ np.cos(2 * X), abs=1e-5)
    np.testing.assert_allclose(jax.grad(total, 1)(2.0, X), 2 * np.cos(2 * X), atol=1e-5)
    np.testing.assert_allclose(jax.vmap(total)(X), np.sin(np.outer(X, X)).sum(1), atol=1e-5)
    with pytest.raises(ValueError, match="do not work under jit"):
        jax.jit(lambda: jm.sweep(jnp.sin, X, checkpoint_dir=tmp_path))()


def test_a_gradient_holds_one_chunk_at_a_time():
    def total(scale, x):
        return jm.sweep(
            lambda x: jnp.sin(scale * x * jnp.arange(1e3)).sum(), x, batch_size=10
        ).sum()

    compiled = jax.jit(jax.grad(total)).lower(1.0, np.ones(1000, np.float32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4e6 / 10


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "notebook", "progress", "shown"),
    [
        (io.StringIO, False, None, False),
        (Terminal, False, None, True),
        (io.StringIO, True, None, True),
        (Terminal, True, False, False),
        (io.StringIO, False, True, True),
    ],
)
def test_progress_shows_only_where_wanted(monkeypatch, stream, notebook, progress, shown):
    import tqdm.auto  # noqa: F401  (before it can take the test for a notebook)

    monkeypatch.setattr("jaxopt_models._sweep.running.progress._QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream())
    if notebook:
        monkeypatch.setitem(sys.modules, "ipykernel", object())
    jm.sweep(jnp.sin, X, batch_size=4, progress=progress)
    assert "6/6" in sys.stderr.getvalue() if shown else not sys.stderr.getvalue()


def test_a_plain_sweep_needs_no_extras():
    script = """if True:
        import sys
        import jaxopt_models as jm
        jm.sweep(abs, [1, -2])
        extras = "orbax", "pandas", "tqdm"
        print([name for name in extras if name in sys.modules])
        sys.modules.update(dict.fromkeys(extras))
        for call in (
            lambda: jm.sweep(abs, [1], checkpoint_dir="never-made"),
            lambda: jm.sweep_grid(abs, {}, seeds=1),
            lambda: jm.sweep(abs, [1], progress=True),
        ):
            try:
                call()
            except ImportError as error:
                print(str(error).partition("[")[2][:-3])
    """
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["[]", "checkpoint", "frames", "progress"]


def test_the_example_finds_the_intervals_nearly_right(capsys):
    coverage.main(3000)
    output = capsys.readouterr().out
    shares = np.array(re.findall(r"([\d.]+)% ±", output), float)
    assert "3000 of 3000: Solved" in output
    assert len(shares) == 11
    assert 92 < shares.min() <= shares.max() < 96
