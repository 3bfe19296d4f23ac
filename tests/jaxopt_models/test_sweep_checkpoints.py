import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import types
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxopt_models as jm
import mimic_jax as mj
from jaxopt_models._sweep.checkpoints import agreement, checkpoint, folder, manifest, parts, writer
from jaxopt_models._sweep.running import chunks
from tests.support import sweep_job as job

ROOT = Path(__file__).parents[2]
X = np.arange(40, dtype=np.float32)


@pytest.fixture(scope="module")
def expected():
    return jax.jit(jax.vmap(job.walk))(job.keys())


@pytest.fixture
def redone(monkeypatch):
    """The runs that sweeps go on to do."""
    rows, add = [], checkpoint.Checkpoint.add
    monkeypatch.setattr(checkpoint.Checkpoint, "add", lambda s, c: rows.extend(c) or add(s, c))
    return rows


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """A finished sweep, with a part for each chunk."""
    monkeypatch.setattr(writer, "_PART_BYTES", 0)
    job.run(tmp_path / "sweep", batch_size=26)
    return tmp_path / "sweep"


def upgrade(monkeypatch):
    monkeypatch.setattr(manifest, "_library", lambda: "a later release")


def contents(path):
    return {file: file.is_file() and file.read_bytes() for file in path.rglob("*")}


def refused(path, message, call):
    before = contents(path)
    with pytest.raises(ValueError, match=message):
        call()
    assert contents(path) == before


def launch(*arguments):
    command = [sys.executable, "-m", "tests.support.sweep_job", *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)


def output(*processes):
    try:
        return [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_a_finished_sweep_is_read_without_compiling(saved, expected, redone, compilations):
    args = job.keys()
    compilations.clear()
    result = jm.sweep(job.walk, args, checkpoint_dir=saved)
    assert not redone
    assert not compilations
    chex.assert_trees_all_equal(result, expected, strict=True)
    loaded = jm.load_sweep(str(saved))
    assert loaded.finished
    np.testing.assert_array_equal(loaded.results["result['noise']"], expected["noise"])


def test_a_kill_in_mid_write(tmp_path, expected, redone, capsys):
    process = launch("killed", tmp_path)  # on one device
    output(process)
    assert process.returncode == -signal.SIGKILL
    assert list(tmp_path.glob("runs-*16-*24.*/**/d/*"))
    partial = jm.load_sweep(tmp_path)
    assert (partial.finished, partial.runs, partial.rows.tolist()) == (False, 50, list(range(16)))
    np.testing.assert_array_equal(partial.results["result['steps']"], expected["steps"][:16])

    result = jm.sweep(job.walk, job.keys(), batch_size=26, checkpoint_dir=tmp_path, progress=True)
    chex.assert_trees_all_equal(result, expected)
    assert redone == list(range(16, 50))
    assert not list(tmp_path.glob("*tmp*"))
    bar = capsys.readouterr().err
    assert bar.index("16/50") < bar.index("50/50")


def test_a_disk_that_takes_no_more(tmp_path, expected, redone):
    (message,) = output(launch("out_of_space", tmp_path))
    assert f"Could not save to {tmp_path}: {os.strerror(errno.EFBIG)}" in message
    assert not list(tmp_path.glob("*tmp*"))
    chex.assert_trees_all_equal(job.run(tmp_path, 26), expected)
    assert redone == list(range(16, 50))


def test_a_full_disk_stops_the_sweep_early(tmp_path, monkeypatch, redone):
    def full(*_):
        raise ValueError(f"RESOURCE_EXHAUSTED: [OS error 28: ENOSPC {os.strerror(errno.ENOSPC)}]")

    add = writer.Writer.add
    monkeypatch.setattr(parts.Parts, "write", full)
    monkeypatch.setattr(writer.Writer, "add", lambda s, c: add(s, c) or s._thread.join())
    with pytest.raises(OSError, match="saved so far are kept") as caught:
        job.run(tmp_path, 26)
    assert (caught.value.errno, len(redone)) == (errno.ENOSPC, 26)


def test_an_interrupt_saves_every_finished_chunk(tmp_path, monkeypatch, redone):
    start = chunks.Chunks._start

    def interrupt(self, rows):
        if rows.start == 30:
            raise KeyboardInterrupt
        return start(self, rows)

    monkeypatch.setattr(chunks.Chunks, "_start", interrupt)
    with pytest.raises(KeyboardInterrupt):
        jm.sweep(jnp.square, X, batch_size=2, checkpoint_dir=tmp_path)
    assert jm.load_sweep(tmp_path).rows.tolist() == redone
    assert len(redone) >= 26


def test_small_chunks_share_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_LEAST_PAUSE", 60)
    jm.sweep(jnp.square, np.arange(1000.0), batch_size=2, checkpoint_dir=tmp_path)
    assert len(list(tmp_path.glob("runs-*"))) <= 2
    assert jm.load_sweep(tmp_path).finished


def test_by_default_there_are_chunks_to_save(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_PART_BYTES", 0)
    jm.sweep(jnp.square, X, checkpoint_dir=tmp_path)
    assert len(list(tmp_path.glob("runs-*"))) >= 20 // jax.device_count()


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="two processes would share a device")
def test_two_processes(tmp_path, expected):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    output(*(launch("distributed", tmp_path, port, process) for process in range(2)))
    for process in range(2):
        report = json.loads((tmp_path / f"{process}.json").read_text())
        assert report["devices"] == 2
        assert report["full"].startswith("OSError")
        assert report["resumed"] == jax.tree.map(lambda a: a.tolist(), expected)
        assert report["squares"] == [0, 1, 4, 9, 16]
        assert "holds a different sweep" in report["other sweep"]
        assert "processes differ in args" in report["own keys"]
        assert "processes differ in fn or its data" in report["own data"]
    assert jm.load_sweep(tmp_path / "0").finished
    assert not (tmp_path / "1").exists()


def scaled(scale=2.0, data=X, options=types.SimpleNamespace(shift=0.0)):  # noqa: B008
    return lambda x: {"y": scale * x + jnp.sum(data) + options.shift}


@pytest.mark.parametrize("upgraded", [False, True])
def test_another_sweep_is_refused_with_the_cause(tmp_path, monkeypatch, upgraded):
    jm.sweep(scaled(), X, checkpoint_dir=tmp_path)
    if upgraded:
        upgrade(monkeypatch)
    for fn, args, cause in [
        (scaled(), X[:30], "has 40 runs, and this call has 30"),
        (scaled(), X[::-1], "other values, shapes or dtypes in args"),
        (scaled(2.000001), X, r"scale was 2\.0 and is now 2\.000001"),
        (scaled(data=X[::-1]), X, "data was an array"),
        (scaled(options=types.SimpleNamespace(shift=1e-9)), X, r"options\.shift was 0\.0"),
        (lambda x: {"y": 2 * x - jnp.sum(X)}, X, "the source of fn was edited"),
        (lambda x: {"y": x > 0}, X, r"result\['y'\] was float32\[\] and is now bool\[\]"),
    ]:
        refused(tmp_path, cause, lambda: jm.sweep(fn, args, checkpoint_dir=tmp_path))  # noqa: B023


def test_the_same_values_in_another_form_are_the_same_sweep(tmp_path, redone):
    for args in X, X.tolist(), jnp.asarray(X), X.astype(float):
        jm.sweep(scaled(), args, checkpoint_dir=tmp_path)
    assert len(redone) == len(X)


class Study:
    def __init__(self, threshold, job_number, password="correct horse battery"):
        self.problem = mj.problems.FourPeaks(8, threshold)
        self.job_number, self.password = job_number, password

    def score(self, x):
        return self.problem(jnp.arange(8.0) < x) + len(self.password)

    def __call__(self, x):
        return self.score(x)


def test_only_the_attributes_that_are_read_count(tmp_path, monkeypatch, redone):
    jm.sweep(Study(1, job_number=1), X, checkpoint_dir=tmp_path)
    assert "horse" not in (tmp_path / "sweep.json").read_text()
    upgrade(monkeypatch)
    message = r"fn\.problem\.threshold was 1 and is now 2"
    refused(tmp_path, message, lambda: jm.sweep(Study(2, 1), X, checkpoint_dir=tmp_path))
    jm.sweep(Study(1, job_number=2), X, checkpoint_dir=tmp_path)
    assert len(redone) == len(X)


@pytest.mark.parametrize("lookup", [dict.__getitem__, dict.get])
@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: lambda x: f(x)])
def test_a_callable_dictionary_of_attributes(tmp_path, lookup, wrap):
    class Model(dict):
        __getattr__ = lookup

        def __call__(self, x):
            return self.scale * x

    def call(scale):
        return jm.sweep(wrap(Model(scale=scale)), X, checkpoint_dir=tmp_path)

    np.testing.assert_array_equal(call(2.0), 2 * X)
    refused(tmp_path, r"\['scale'\].* was 2\.0 and is now 3\.0", lambda: call(3.0))


def test_huge_integers_are_told_apart(tmp_path, monkeypatch):
    def call(modulus):
        held = [modulus], {modulus: 1}, range(modulus), np.array([modulus])
        return jm.sweep(lambda x: x * (modulus and len(held)), X, checkpoint_dir=tmp_path / "a")

    def grid(n):
        return jm.sweep_grid(
            lambda key, n: n % 7, {"n": [n]}, seeds=1, static="n", checkpoint_dir=tmp_path / "b"
        )

    np.testing.assert_array_equal(call(10**5000), call(10**5000))
    assert grid(10**5000)["value"].tolist() == [pow(10, 5000, 7)]
    upgrade(monkeypatch)
    refused(tmp_path, "modulus was a huge number", lambda: call(10**5000 + 1))
    refused(tmp_path, "other values of n", lambda: grid(10**5000 + 1))


@pytest.mark.parametrize("path", ["gs://a/b", Path("gs://a/b"), Path("s3://a"), "logs:/a", "a/gs:"])
def test_urls_are_refused(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "orbax.checkpoint", None)  # nothing may try the address
    refused(tmp_path, "reads as a URL", lambda: jm.sweep(jnp.square, X, checkpoint_dir=path))
    refused(tmp_path, "reads as a URL", lambda: jm.load_sweep(path))


def library_function(x):
    """Stands for code in an installed package, whose source no checkpoint records."""
    return jax.random.normal(jax.random.key(x.astype(int)))


def uses_library(x):
    return jnp.library_function(x)


@pytest.mark.parametrize(
    ("release", "accepted"),
    [
        (lambda x: library_function(x) * (1 + 1e-6), True),
        (lambda x: library_function(x + 100), True),  # another path, as good as the first
        (lambda x: library_function(x) + 0.01, False),
        (lambda x: library_function(x) * 3, False),
        (lambda x: library_function(x) * np.nan, False),
    ],
)
def test_resuming_after_an_upgrade(tmp_path, monkeypatch, redone, release, accepted):
    def call():
        return jm.sweep(uses_library, X, batch_size=8, checkpoint_dir=tmp_path)

    monkeypatch.setattr(writer, "_PART_BYTES", 0)
    monkeypatch.setattr(jnp, "library_function", library_function, raising=False)
    first = call()
    shutil.rmtree(max(tmp_path.glob("runs-*")))
    monkeypatch.setattr(jnp, "library_function", release)
    refused(tmp_path, "fn has changed, or a function that it calls", call)
    upgrade(monkeypatch)
    if not accepted:
        return refused(tmp_path, "now gives another result in 3. of 32 saved runs", call)
    np.testing.assert_array_equal(call()[:32], first[:32])
    assert redone[40:] == list(range(32, 40))
    monkeypatch.setattr(jnp, "library_function", library_function)
    refused(tmp_path, "fn has changed, or a function that it calls", call)


@given(st.integers(0, 2**32 - 1), st.integers(1, 60), st.integers(0, 50))
def test_runs_from_one_distribution_show_no_shift(seed, runs, width):
    saved, new = np.random.default_rng(seed).poisson(3, (2, runs, width))
    assert not agreement.has_shifted(saved, new)
    assert agreement.unlike_runs(saved, new) == sum(
        a.tolist() != b.tolist() for a, b in zip(saved, new, strict=True)
    )


def test_a_changed_python_callback_is_refused(tmp_path):
    def call(operation):
        def fn(x):
            return jax.pure_callback(operation, jax.typeof(x), x, vmap_method="expand_dims")

        return jm.sweep(fn, X, checkpoint_dir=tmp_path)

    np.testing.assert_array_equal(call(np.floor), call(np.floor))
    refused(tmp_path, "now gives another result", lambda: call(np.negative))


def test_a_callback_that_changes_few_runs_is_refused(tmp_path):
    def call(cap, job_number, scratch):
        def capped(x):
            return np.minimum(x, cap) if scratch else x

        def fn(x):
            assert job_number
            return jax.pure_callback(capped, jax.typeof(x), x, vmap_method="expand_dims")

        return jm.sweep(fn, np.roll(X, 5), batch_size=2, checkpoint_dir=tmp_path)

    np.testing.assert_array_equal(call(38, 1, "a" * 20), call(38, 2, "b" * 20))
    refused(tmp_path, "cap in callback 1 was 38 and is now 39", lambda: call(39, 1, "a" * 20))


def test_a_layer_whose_problem_changes_few_runs_is_refused(tmp_path, monkeypatch, redone):
    cp = pytest.importorskip("cvxpy")
    from jaxopt_models.layers import ConvexLayer

    def capped(cap):
        x, point = cp.Variable(), cp.Parameter()
        return ConvexLayer(cp.Problem(cp.Minimize((x - point) ** 2), [x <= cap]), [point], [x])

    def call(layer):
        return jm.sweep(layer, [0.0, 9.0, 1.0, 2.0], batch_size=2, checkpoint_dir=tmp_path)

    # The problem itself is compared, so no run is redone.
    monkeypatch.delattr(chunks.Chunks, "compute")
    used = capped(5)
    for layer in used, used, capped(5):
        np.testing.assert_allclose(call(layer).values[0], [0, 5, 1, 2], atol=1e-6)
    assert len(redone) == 4
    refused(tmp_path, "fn has changed", lambda: call(capped(6)))


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


def largest_file(part):
    return max((f for f in part.rglob("*") if f.is_file()), key=lambda f: f.stat().st_size)


@pytest.mark.parametrize(
    "damage",
    [
        lambda part: flip_a_bit(largest_file(part)),
        lambda part: os.truncate(largest_file(part), 100),
        lambda part: largest_file(part).unlink(),
        lambda part: shutil.rmtree(part) or part.mkdir(),
    ],
)
def test_a_damaged_part_is_refused_and_can_be_redone(saved, expected, redone, damage):
    part = min(saved.glob("runs-*"))
    damage(part)
    refused(saved, f"damaged: {part.name}", lambda: job.run(saved, 26))
    refused(saved, f"damaged: {part.name}", lambda: jm.load_sweep(saved))
    shutil.rmtree(part)
    assert jm.load_sweep(saved).rows.tolist() == list(range(26, 50))
    chex.assert_trees_all_equal(job.run(saved, 26), expected)
    assert redone == list(range(26))


def test_parts_of_other_sweeps_or_runs_are_refused(saved, tmp_path):
    job.run(tmp_path / "other", 26, seed=1)
    part = min(saved.glob("runs-*"))
    shutil.rmtree(part)
    (tmp_path / "other" / part.name).rename(part)
    refused(saved, "fails its checksum", lambda: job.run(saved))
    part.rename(saved / "runs-0000000010-0000000036")
    refused(saved, "overlaps", lambda: job.run(saved))


def test_a_damaged_or_newer_manifest_is_refused(saved):
    file = saved / "sweep.json"
    text = file.read_text()
    for edited, message in [
        (text.replace('"runs": 50', '"runs": 51'), "damaged"),
        (text[:100], "damaged"),
        ("[]", "damaged"),
        (text.replace('"version": 1', '"version": 2'), "format version 2.*Upgrade"),
    ]:
        file.write_text(edited)
        refused(saved, message, lambda: job.run(saved))
    file.unlink()
    refused(saved, "no sweep.json", lambda: job.run(saved))


def test_a_foreign_folder_is_left_alone(tmp_path):
    refused(tmp_path, "holds no sweep", lambda: jm.load_sweep(tmp_path))
    (tmp_path / "thesis.tex").write_text("years of work")
    refused(tmp_path, "other files, such as thesis.tex", lambda: job.run(tmp_path))
    refused(tmp_path, "is a file", lambda: job.run(tmp_path / "thesis.tex"))


def test_unusual_folder_names(tmp_path, caplog):
    jm.sweep(jnp.square, X, checkpoint_dir=tmp_path / "plain")
    assert not caplog.records
    path = tmp_path / "l2=[0.1, 1] é*?#%20"
    jm.sweep(jnp.square, X, checkpoint_dir=path)
    moved = shutil.copytree(path, tmp_path / "moved"), (tmp_path / "plain").rename(tmp_path / "[1]")
    for place in path, *moved:
        np.testing.assert_array_equal(jm.load_sweep(place).results["result"], X**2)
    refused(tmp_path, "backslash", lambda: job.run(tmp_path / "runs\\first"))


def test_a_kill_before_the_manifest_is_whole(tmp_path):
    (tmp_path / "sweep.lock").touch()
    (tmp_path / "sweep.json.tmp").write_text('{"vers')
    assert jm.sweep(jnp.square, X, checkpoint_dir=tmp_path)[3] == 9


def test_one_writer_at_a_time(saved):
    with folder.locked(saved):
        refused(saved, "Another sweep is writing", lambda: job.run(saved))
        assert jm.load_sweep(saved).finished
    job.run(saved)


def stored_function(n):
    key = jax.random.wrap_key_data(jnp.stack([n, n]).astype(np.uint32))
    halves = (n * jnp.arange(3, dtype=n.dtype)).astype(np.float32) / 2
    return {"even": n % 2 == 0, "halves": halves, "key": key, "none": jnp.zeros(0, jnp.bfloat16)}


def test_format_version_1_still_opens(tmp_path, redone):
    """The stored folder, which lacks runs 4 to 7, must never be made anew."""
    shutil.copytree(ROOT / "tests/support/sweep_version_1", tmp_path / "copy")
    loaded = jm.load_sweep(tmp_path / "copy")
    assert loaded.rows.tolist() == [0, 1, 2, 3, 8, 9]
    assert loaded.results["result['halves']"][-1].tolist() == [0, 4.5, 9]
    assert repr(loaded).startswith("6 of 10 runs are saved\n  result['even']: bool[6]\n")
    result = jm.sweep(stored_function, range(10), checkpoint_dir=tmp_path / "copy")
    chex.assert_trees_all_equal(result, jax.jit(jax.vmap(stored_function))(np.arange(10)))
    assert redone == [4, 5, 6, 7]


@pytest.mark.parametrize(
    "space", [mj.Binary(6), mj.Categorical([2, 3]), mj.Permutation(4), mj.Box([0, 0], [1, 1])]
)
@pytest.mark.parametrize("size", [None, 20])
def test_every_kind_of_mimic_state_can_be_saved(tmp_path, space, size):
    shapes = jax.eval_shape(mj.MIMIC(space, size).init)
    rng = np.random.default_rng(0)
    state = jax.tree.map(
        lambda a: jax.device_put(rng.integers(0, 9, a.shape).astype(a.dtype)), shapes
    )
    like = jax.tree.map(lambda a: jax.device_put(np.zeros(a.shape, a.dtype)), shapes)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", state)
    chex.assert_trees_all_equal(
        ocp.StandardCheckpointer().restore(tmp_path / "state", like), state, strict=True
    )


def test_a_saved_mimic_state_continues_exactly(tmp_path):
    mimic = mj.MIMIC(mj.Binary(30), population_size=20)

    @jax.jit
    def generation(state):
        candidates = mimic.ask(jax.random.key(state.generations), state)
        return mimic.tell(candidates, candidates.sum(1), state)[0]

    state = generation(generation(mimic.init()))
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", state)
    restored = ocp.StandardCheckpointer().restore(tmp_path / "state", mimic.init())
    chex.assert_trees_all_equal(generation(restored), generation(state))
    assert generation(restored).evaluations == 60
