import numpy as np

from benchmarks.matrix.__main__ import fastest_rival, table_row
from benchmarks.matrix.cells import FEATURES, Cell, measure_cell


def figures(interface, seconds, peer=None, dtype="float64", answer=1.0):
    cell = Cell("predict", 0, dtype, interface, peer)._asdict()
    return cell | {"seconds_per_unit": seconds, "answer": np.array([answer])}


def test_every_interface_gives_the_peers_answer():
    cells = [Cell("predict", 0, "float32", way) for way in ("plain", "jit", "vmap", "sweep")]
    cells.append(Cell("predict", 0, "float32", "plain", "NumPy"))
    measured = [cell._asdict() | measure_cell(cell, 0.005, 0) for cell in cells]
    for cell in measured[:-1]:
        np.testing.assert_allclose(cell["answer"][:4], measured[-1]["answer"], atol=1e-5)
    assert float(table_row(FEATURES["predict"], 0, measured)[-1]) < 1e-5


def test_the_rival_is_the_fastest_peer_that_does_the_same_work():
    peers = [
        figures("plain", 5, "loop"),
        figures("plain", 1, "narrow", "float32"),
        figures("plain", 0.1, "failed", answer=np.nan),
        figures("vmap", 2, "batched"),
        figures("grad", 9, "differentiated"),
    ]
    ways = "plain", "jit", "vmap", "sweep", "grad"
    rivals = [fastest_rival(figures(way, 1), peers)["peer"] for way in ways]
    assert rivals == ["loop", "loop", "batched", "batched", "differentiated"]
    assert fastest_rival(figures("jit", 1, dtype="float32"), peers)["peer"] == "narrow"
