"""A tour of all four systems. It prints their results and saves three plots."""

import argparse
import textwrap
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import randhie

import jaxopt_models as jm
import mimic_jax as mj
from jaxopt_models.plots import plot_fit, plot_verdicts
from mimic_jax.plots import plot_convergence


def poisson_counts(rng: np.random.Generator) -> None:
    print("1. Poisson counts")
    X, a, b = rng.uniform(size=(1000, 100, 10)), rng.uniform(size=10), rng.uniform()
    fits = jax.vmap(lambda X, y: jm.fit_poisson(X, y, link="identity"))(X, rng.poisson(X @ a + b))
    print(f"   Textbook experiments, 100 × 10, in one vmap. {fits.status}")
    print(f"   true a        {a}")
    print(f"   mean estimate {fits.coef.mean(axis=0)}")

    data = randhie.load_pandas()
    print(f"   Doctor visits in the RAND Health Insurance Experiment ({len(data.endog):,} rows):")
    for link in "identity", "log":
        fit = jm.fit_poisson(data.exog, data.endog, link=link)
        effect = fit.coef[data.exog.columns.get_loc("physlm")]
        print(
            f"   {link:>8} link: log-likelihood {fit.log_likelihood:,.1f}, "
            f"coefficient of physical limitation {effect:.3f}"
        )


def logistic_curve(rng: np.random.Generator) -> None:
    print("2. Logistic regression")
    u = rng.uniform(0, 10, size=100)
    y = rng.uniform(size=100) < 1 / (1 + np.exp(5 - u))
    fit = jm.fit_logistic(u, y)
    print(f"   a = {fit.coef[0]:.2f} (true 1), b = {fit.intercept:.2f} (true -5). {fit.status}")
    separated = f"With y = (u > 5) instead: {jm.fit_logistic(u, u > 5).status}"
    print(textwrap.indent(textwrap.fill(separated, 90), "   "))
    inference = jm.infer(fit, u, y)
    print(textwrap.indent(inference.summary(), "   "))
    plot_fit(inference, u, y).set_title("Logistic regression")


def preference_map(rng: np.random.Generator) -> None:
    print("3. Bounding a consumer's preference")
    baskets, reference = rng.uniform(size=(40, 2)), [0.5, 0.5]
    prefs = jm.Preferences.from_scores(baskets, np.sqrt(baskets) @ [1.1, 0.8])
    verdicts = jm.compare(prefs, baskets, reference).verdict
    print("   A full ranking implies, against the basket (0.5, 0.5):")
    for verdict in jm.Verdict.PREFERRED, jm.Verdict.REJECTED, jm.Verdict.UNDETERMINED:
        print(f"   {(verdicts == verdict).sum():2d} of 40 baskets {verdict.name.lower()}")
    bounds = jm.utility_bounds(prefs, [0.8, 0.4], reference, max_slope=1000)
    print(
        f"   With no slope above 1,000, u(0.8, 0.4) - u(0.5, 0.5) is between "
        f"{bounds.lower[0]:.1f} and {bounds.upper[0]:.1f}."
    )
    plot_verdicts(prefs, reference).set_title("What a ranking of 40 baskets implies")


def mimic_convergence(rng: np.random.Generator) -> None:
    print("4. MIMIC on 40-bit four peaks")
    problem = mj.problems.FourPeaks(40, threshold=4)
    keys = jax.random.split(jax.random.key(rng.integers(1000)), 32)
    ax = plt.subplots(layout="constrained")[1]
    for name, model in ("tree", mj.Tree()), ("chain", mj.Chain()):
        runs = jax.vmap(
            lambda key, model=model: mj.maximize(
                problem, problem.space, key, model=model, population_size=1000, max_generations=60
            )
        )(keys)
        solved = (runs.best_fitness == problem.optimum).sum()
        print(f"   {name:>5}: {solved} of {len(keys)} seeds reach the optimum, {problem.optimum}")
        plot_convergence(runs, label=name, ax=ax)
    ax.set_title("MIMIC over 32 seeds: median and 10% to 90%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default="plots", help="for the plots")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    plt.switch_backend("agg")
    np.set_printoptions(precision=2, suppress=True)

    rng = np.random.default_rng(0)
    poisson_counts(rng)
    for stop in logistic_curve, preference_map, mimic_convergence:
        print()
        stop(rng)
        path = folder / f"{stop.__name__}.png"
        plt.savefig(path, dpi=120)
        print(f"   Saved {path}")


if __name__ == "__main__":
    main()
