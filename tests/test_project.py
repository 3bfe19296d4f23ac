"""The packages as a whole: imports, examples, docs and benchmarks."""

import importlib
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxopt_models as jm
import mimic_jax as mj
from examples import equal_blocks, own_model

ROOT = Path(__file__).parent.parent


def python(*arguments, **environment):
    command, environment = [sys.executable, *map(str, arguments)], os.environ | environment
    process = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize(
    ("package", "other"), [("jaxopt_models", "mimic_jax"), ("mimic_jax", "jaxopt_models")]
)
def test_importing_loads_nothing_heavy_and_changes_no_setting(package, other):
    output = python(
        "-c",
        f"import sys, jax; before = dict(jax.config.values); import {package}; "
        f"print(set(sys.modules) & {{'cvxpy', 'matplotlib', '{other}'}}, "
        "before.items() <= jax.config.values.items())",
    )
    assert output == "set() True\n"


def test_tour(tmp_path):
    output = python("-m", "examples.tour", tmp_path)
    assert "1000 of 1000: Solved" in output
    assert "log link: log-likelihood -62,419.6" in output  # as statsmodels gives
    plots = sorted(path.name for path in tmp_path.iterdir())
    assert plots == ["logistic_curve.png", "mimic_convergence.png", "preference_map.png"]


def test_well_chosen_questions_settle_more(tmp_path):
    """This one runs with the compiler's own defaults, as a user's program does."""
    output = python("-m", "examples.next_question", tmp_path / "regions.png", XLA_FLAGS="")
    chosen, unchosen = np.array(re.findall(r"([\d.]+)% +([\d.]+)%", output), float).T
    assert (np.diff(chosen) < 0).all()
    assert chosen[-1] < unchosen[-1]


def test_a_model_with_domain_knowledge_wins(capsys):
    own_model.main()
    *_, optimum, tree, own = map(int, re.findall(r"\d+", capsys.readouterr().out))
    assert tree < 0.97 * optimum < own <= optimum


def test_the_chain_holds_thousands_of_optima(capsys):
    equal_blocks.main()
    pairs, _, optimal, _, distinct = map(int, re.findall(r"\d+", capsys.readouterr().out))
    assert pairs == 50
    assert 2000 < distinct <= optimal


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_in_the_docs(page):
    for target in re.findall(r"\]\(([^:)#]+)[)#]", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()


@pytest.mark.parametrize(
    "name",
    [
        *("jaxopt_models", "jaxopt_models.layers", "jaxopt_models.plots"),
        *("mimic_jax", "mimic_jax.problems", "mimic_jax.plots"),
    ],
)
def test_the_reference_lists_every_public_name_with_real_arguments(name):
    if name.endswith("layers"):
        pytest.importorskip("cvxpy")
    module, page = importlib.import_module(name), (ROOT / "docs/api.md").read_text(encoding="utf-8")
    names = getattr(module, "__all__", None) or [n for n in vars(module) if n.startswith("plot_")]
    assert names
    for public in names:
        listed = re.findall(rf"`{public}(?:\((.*?)\))?`", page)
        assert listed, public
        if arguments := set(re.findall(r"\w+", listed[0])):
            assert arguments <= set(inspect.signature(getattr(module, public)).parameters), public


def test_every_status_is_explained():
    page = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8")
    names = [status.name for status in (*jm.Status, *mj.Status)]
    assert not [name for name in names if f"`{name}`" not in page and "INVALID_" not in name]


def test_benchmarks_compare_answers_and_write_json(tmp_path):
    report = tmp_path / "report.json"
    python("-m", "benchmarks", "poisson-identity", "--scale=0.002", "--seconds=0", "--json", report)
    ours, statsmodels, glum = json.loads(report.read_text())["results"]
    assert ours["ratio"] == 1
    assert float(statsmodels["agreement"].split()[1]) < 1e-3
    assert glum.get("skipped") == "not installed" or "ratio" in glum
