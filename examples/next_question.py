"""Ask a consumer the questions that settle most about which baskets beat a reference.

Each question is "this basket or the reference?". Both answers to several questions are tried in one
`vmap`, and the question whose worse answer leaves the least undetermined is asked.
"""

import argparse

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxopt_models as jm
from jaxopt_models.plots import plot_verdicts

QUESTIONS, SHORTLIST = 6, 8
REFERENCE = np.array([0.5, 0.5])
GRID = np.mgrid[0:1:40j, 0:1:40j].reshape(2, -1).T


def hidden_utility(basket: np.ndarray) -> float:
    return np.sqrt(basket) @ [1.1, 0.8]


def as_preferences(baskets: np.ndarray, pairs: np.ndarray, asked: int) -> jm.Preferences:
    """Row 0 is the reference. Rows still to come are masked, so that nothing compiles twice."""
    return jm.Preferences(baskets, pairs, basket_mask=np.arange(QUESTIONS + 1) <= asked)


@jax.jit
@jax.vmap
def undetermined(prefs: jm.Preferences) -> jax.Array:
    return jm.compare(prefs, GRID, REFERENCE).verdict == jm.Verdict.UNDETERMINED


def interview(choose_well: bool) -> tuple[list[jm.Preferences], list[float]]:
    """What is known after each answer, and the share of the grid that it leaves open."""
    rng = np.random.default_rng(0)
    baskets, pairs = np.tile(REFERENCE, (QUESTIONS + 1, 1)), np.full((QUESTIONS, 2), QUESTIONS)
    still_open = (GRID > REFERENCE).any(1) & (GRID < REFERENCE).any(1)
    history, shares = [as_preferences(baskets, pairs, 0)], [still_open.mean()]
    for asked in range(1, QUESTIONS + 1):
        shortlist, outcomes = rng.choice(GRID[still_open], SHORTLIST), []
        for basket in shortlist:
            for answer in (0, asked), (asked, 0):
                baskets[asked], pairs[asked - 1] = basket, answer
                outcomes.append(as_preferences(baskets, pairs, asked))
        regions = np.reshape(undetermined(jm.Preferences.stack(outcomes)), (SHORTLIST, 2, -1))
        choice = regions.sum(2).max(1).argmin() if choose_well else 0
        is_better = int(hidden_utility(shortlist[choice]) > hidden_utility(REFERENCE))
        history.append(outcomes[2 * choice + is_better])
        baskets, pairs = history[-1].baskets.copy(), history[-1].strict.copy()
        still_open = np.asarray(regions[choice, is_better])
        shares.append(still_open.mean())
    return history, shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="next_question.png")
    picture = parser.parse_args().picture
    (history, chosen), (_, unchosen) = interview(choose_well=True), interview(choose_well=False)
    print("Share of baskets still undetermined")
    print("answers  best questions  random open questions")
    for asked in range(QUESTIONS + 1):
        print(f"{asked:7d}  {chosen[asked]:14.1%}  {unchosen[asked]:21.1%}")

    plt.switch_backend("agg")
    figure, axes = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
    for ax, asked in zip(axes, (0, QUESTIONS // 3, QUESTIONS), strict=True):
        plot_verdicts(history[asked], REFERENCE, limits=[(0, 1), (0, 1)], ax=ax)
        ax.set_title(f"{asked} answers: {chosen[asked]:.0%} undetermined")
        ax.get_legend().set_visible(asked == QUESTIONS)
    figure.savefig(picture, dpi=120)
    print(f"Saved {picture}")


if __name__ == "__main__":
    main()
