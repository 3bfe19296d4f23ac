"""Values against CVXPY with Clarabel or closed forms, and derivatives against differences."""

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from jaxopt_models import Status
from jaxopt_models.layers import ConvexLayer

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


def problems():
    """Every kind of cone, parameter and output: the objective, constraints, arguments, outputs."""
    rng = np.random.default_rng(0)
    x, S, W = cp.Variable(4), cp.Variable((3, 3), PSD=True), cp.Variable((6, 4))
    p, A, b = cp.Parameter(4), cp.Parameter((6, 4)), cp.Parameter(6)
    weight, M = cp.Parameter(nonneg=True), cp.Parameter((3, 3), symmetric=True)
    Q, root, mixed = (
        cp.Parameter((4, 4), PSD=True),
        rng.normal(size=(4, 4)),
        rng.normal(size=(3, 3)),
    )
    point, rows = {p: rng.normal(size=4)}, {A: rng.normal(size=(6, 4)), b: rng.uniform(size=6)}
    distance, simplex = cp.sum_squares(x - p), [x >= 0, cp.sum(x) == 1]
    duals = [constraint.dual_variables[0] for constraint in simplex]
    yield "simplex", distance, simplex, point, [x, *duals, 2 * x[:2] + 1]
    yield "unconstrained", cp.sum_squares(x) + p @ x, [], point, [x]
    yield (
        "redundant",
        distance,
        [cp.sum(x) == 1, 2 * cp.sum(x) == 2, x[0] >= 2, x[0] >= 2],
        point,
        [x],
    )
    yield "linear", p @ x, [A @ x <= b, cp.abs(x) <= 3], point | rows, [x]
    lasso = cp.sum_squares(A @ x - b) + weight * cp.norm1(x)
    yield "lasso", lasso, [], {weight: 1.0} | rows, [x]
    yield "lasso at 0", lasso, [], rows | {weight: 0.0}, [x]
    yield (
        "quadratic",
        cp.quad_form(x, Q) + p @ x,
        [x >= -0.1],
        {Q: root @ root.T + np.eye(4)} | point,
        [x],
    )
    yield "matrix", cp.sum_squares(W - A), [W >= 0, cp.sum(W, 1) == 1], {A: rows[A]}, [W]
    D = cp.Variable((4, 4), diag=True)
    yield "diagonal", cp.sum_squares(D - A[:4]), [], {A: rows[A]}, [D]
    groups = 9 * cp.norm(x[:2]) + cp.norm(x[2:])
    yield "groups", distance + groups, [cp.norm(x) <= 9], {p: np.array([0.1, 0.2, 1, 2])}, [x]
    yield "semidefinite", cp.sum_squares(S - M), [cp.trace(S) == 2], {M: mixed + mixed.T}, [S]
    floor = S >> 0.1 * np.eye(3)
    yield "its dual", cp.sum_squares(S - M), [floor], {M: mixed + mixed.T}, floor.dual_variables
    curved = cp.pnorm(x - p, 3, approx=False) - cp.geo_mean(x, [1, 2, 3, 1.5], approx=False)
    curved += cp.norm(x) + cp.lambda_max(cp.diag(x) + 1) - cp.log(x[0])
    yield "all cones", curved, [cp.sum(x) <= 1], point, [x]
    u, price, power = cp.Variable(2, pos=True), cp.Parameter(pos=True), cp.Parameter()
    budget = [price * (u[0] + u[1]) <= 2, u[0] ** power + u[1] <= 1.5]
    yield "geometric", 1 / (u[0] * u[1]), budget, {price: 1.1, power: 2.0}, [u]


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("case", list(problems()), ids=lambda case: case[0])
def test_values_and_derivatives_agree_with_cvxpy(case):
    _, objective, constraints, arguments, outputs = case
    problem, rng = cp.Problem(cp.Minimize(objective), constraints), np.random.default_rng(1)
    layer, arrays = ConvexLayer(problem, list(arguments), outputs), list(arguments.values())
    directions = [rng.uniform(size=parameter.shape) for parameter in arguments]
    directions = [d + d.T if d.ndim == 2 and len(d) == len(d.T) else d for d in directions]

    def reference(step):
        for (parameter, array), direction in zip(arguments.items(), directions, strict=True):
            parameter.value = array + step * direction
        tolerances = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-12)
        problem.solve("CLARABEL", gp=not problem.is_dcp(), **tolerances)
        values = (output.value for output in outputs)
        return np.concatenate([np.ravel(v.toarray() if sparse.issparse(v) else v) for v in values])

    def solution(*arrays):
        return jnp.concatenate([value.ravel() for value in layer(*arrays).values])

    @jax.jit
    def both_modes(arrays, cotangent):
        value, change = jax.jvp(solution, arrays, directions)
        return value, change, jax.vjp(solution, *arrays)[1](cotangent)

    expected = reference(0)
    cotangent = rng.normal(size=expected.shape)
    value, change, gradients = both_modes(list(map(np.asarray, arrays)), cotangent)
    np.testing.assert_allclose(value, expected, atol=2e-5)
    difference = (4 * reference(2e-3) - 3 * expected - reference(4e-3)) / 4e-3
    np.testing.assert_allclose(change, difference, atol=3e-3)
    transposed = sum(np.vdot(g, d) for g, d in zip(gradients, directions, strict=True))
    np.testing.assert_allclose(transposed, cotangent @ change, atol=1e-5)


@pytest.fixture(scope="module")
def projection():
    x, point, total = cp.Variable(5), cp.Parameter(5), cp.Parameter()
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - point)), [x >= 0, cp.sum(x) == total])
    layer = ConvexLayer(problem, [point, total], [x])
    return jax.jit(jax.jacrev(lambda *arrays: layer(*arrays).values * 2, has_aux=True))


@pytest.mark.usefixtures("x64")
@given(seed=st.integers(0, 1000), exponent=st.integers(-12, 6))
def test_a_projection_is_right_in_any_units(projection, seed, exponent):
    point, unit = np.random.default_rng(seed).normal(size=5), 10.0**exponent
    shift = max((np.sort(point)[::-1].cumsum() - 1) / np.arange(1, 6))
    free = point > shift
    jacobian, x = projection(unit * point, np.float64(unit))
    np.testing.assert_allclose(x / unit, np.maximum(point - shift, 0), atol=1e-7)
    np.testing.assert_allclose(
        jacobian, np.diag(free) - np.outer(free, free) / sum(free), atol=1e-4
    )


@pytest.mark.parametrize("large", [1e3, 1e6, 1e9])
def test_one_large_entry_costs_the_others_no_digits(projection, large):
    jacobian, x = projection(np.array([-large, 0.7, 0.5, -1, -1], np.float32), np.float32(1))
    np.testing.assert_allclose(x, [0, 0.6, 0.4, 0, 0], atol=1e-6)
    np.testing.assert_allclose(np.diag(jacobian), [0, 0.5, 0.5, 0, 0], atol=1e-6)


def test_a_cost_of_zero_beside_prohibitive_ones():
    x, costs = cp.Variable(5), cp.Parameter(5, nonneg=True)
    problem = cp.Problem(cp.Minimize(costs @ x + cp.sum_squares(x)), [x >= 0, cp.sum(x) == 1])
    layer = ConvexLayer(problem, [costs], [x])
    gradient = jax.grad(lambda costs: layer(costs).values[0][0])(jnp.array([0, 0.5, 1e9, 1e9, 1e9]))
    np.testing.assert_allclose(gradient, [-0.25, 0.25, 0, 0, 0], atol=1e-5)


def test_a_huge_bound_is_no_bound():
    x, upper = cp.Variable(3), cp.Parameter()
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - [1, -1, 0.01])), [x >= 0, x <= upper])
    [found] = ConvexLayer(problem, [upper], [x])([1e6, 1e11, 1e20, 1e30]).values
    np.testing.assert_allclose(found, [[1, 0, 0.01]] * 4, atol=1e-6)


def test_redundant_equalities_may_differ_by_float32_rounding():
    plan, supply, demand = cp.Variable((3, 3)), cp.Parameter(3), cp.Parameter(3)
    balance = [plan.sum(1) == supply, plan.sum(0) == demand]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(plan)), balance)
    a, b = np.random.default_rng(0).dirichlet(np.ones(3), (2, 20)).astype(np.float32)
    b[0, 0] += 1e-3
    out = ConvexLayer(problem, [supply, demand], [plan])(a, b)
    assert out.ok.tolist() == [False] + [True] * 19
    expected = (a[:, :, None] + b[:, None]) / 3 - 1 / 9
    np.testing.assert_allclose(out.values[0][1:], expected[1:], atol=1e-6)


def test_a_panic_in_the_solver_is_kept_to_its_member():
    x, A, b = cp.Variable(4), cp.Parameter((6, 4)), cp.Parameter(6)
    bounded = [cp.sigma_max(cp.reshape(x, (2, 2), order="C")) <= 0.5]
    layer = ConvexLayer(cp.Problem(cp.Minimize(cp.sum_squares(A @ x - b)), bounded), [A, b], [x])
    data = np.random.default_rng(0).normal(size=(100, 6, 5))
    usual, large = (layer(s * data[..., :4], s * data[..., 4]) for s in (1, 1e4))
    assert usual.ok.all()
    assert large.ok.mean() > 0.9
    np.testing.assert_allclose(large.values[0][large.ok], usual.values[0][large.ok], atol=1e-3)


def test_an_answer_beyond_float32_is_no_answer():
    x, cap = cp.Variable(), cp.Parameter()
    out = ConvexLayer(cp.Problem(cp.Maximize(x), [1e-3 * x <= cap]), [cap], [x])([1, 1e37])
    np.testing.assert_allclose(out.values[0], [1e3, np.nan], rtol=1e-6)


def test_an_infimum_that_is_not_attained_is_no_answer():
    x, slope = cp.Variable(), cp.Parameter(nonneg=True)
    for falling, optimum in (cp.inv_pos(x), 100), (cp.exp(-x), np.log(1e4)), (-cp.log(x), 1e4):
        out = ConvexLayer(cp.Problem(cp.Minimize(falling + slope * x)), [slope], [x])([0, 1e-4])
        assert out.ok.tolist() == [False, True]
        np.testing.assert_allclose(out.values[0], [np.nan, optimum], rtol=1e-3)


x, y = cp.Variable(2, name="x"), cp.Variable(2, name="y")
p, q = cp.Parameter(2, name="p"), cp.Parameter(nonneg=True, name="q")
DISTANCE = cp.Problem(cp.Minimize(cp.sum_squares(x - p)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            (cp.Problem(cp.Minimize(q * cp.norm(cp.multiply(p, x)))), [p, q], [x]),
            "not DPP.*q \\* P",
        ),
        ((cp.Problem(cp.Minimize(cp.sum_squares(x) / q)), [q], [x]), "(?s)not DPP.*pass 1 / p"),
        ((cp.Problem(cp.Minimize(p @ cp.exp(x))), [p], [x]), "not convex.*p @ exp.*nonneg=True"),
        ((cp.Problem(cp.Minimize(p @ cp.Variable(2, integer=True))), [p], [x]), "integer"),
        ((DISTANCE.objective, [p], [x]), "must be a cvxpy.Problem"),
        ((DISTANCE, [], [x]), "parameters lacks p"),
        ((DISTANCE, [p, q], [x]), "parameters lists q"),
        ((DISTANCE, [p, p], [x]), "twice"),
        ((DISTANCE, [x], [p]), "parameters must be a list of CVXPY Parameters"),
        ((DISTANCE, [p], []), "variables is empty"),
        ((DISTANCE, [p], [y]), "y, which is not part"),
        ((DISTANCE, [p], [cp.abs(x)]), "not affine"),
    ],
)
def test_a_problem_that_cannot_be_a_layer_is_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        ConvexLayer(*arguments)


@pytest.fixture(scope="module")
def quadratic():
    Q = cp.Parameter((2, 2), PSD=True, name="Q")
    problem = cp.Problem(cp.Minimize(cp.quad_form(x, Q) + p @ x + q * cp.norm1(x)))
    return ConvexLayer(problem, [Q, p, q], [x])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ((np.eye(2), [1, 2]), r"3 parameters \(Q, p, q\), but got 2"),
        ((np.eye(2), [[1], [2]], 1), r"\(p\) must have shape \(2,\), not \(2, 1\)"),
        ((np.eye(2), ["a", "b"], 1), r"\(p\) must hold real numbers"),
        ((np.eye(2), np.ones((3, 2)), [1, 2]), "batch shapes do not agree"),
        ((np.eye(2), [1, np.nan], 1), r"\(p\) must be finite"),
        ((np.eye(2), [1, 2], -1), r"\(q\) must be nonnegative"),
        (([[1, 1], [0, 1]], [1, 2], 1), r"\(Q\) must be symmetric"),
        (([[1, 2], [2, 1]], [1, 2], 1), r"\(Q\) must be positive semidefinite"),
    ],
)
def test_invalid_arrays_are_named(quadratic, arrays, message):
    with pytest.raises(ValueError, match=message):
        quadratic(*arrays)


def test_a_layer_and_its_results_print_readably(quadratic):
    assert repr(quadratic) == "ConvexLayer(Q: (2, 2), p: (2,), q: ()) -> values of shape (2,)"
    assert repr(quadratic(np.eye(2), [3, 0.5], 1)).replace("-0.", " 0.").splitlines() == [
        "LayerResult(values=(",
        "    [-1.  0.],",
        "))",
        str(Status.SOLVED),
    ]


def test_lists_integers_and_batches_are_accepted(quadratic):
    out = quadratic([[1, 0], [0, 1]], [[[3, -5]], [[0, True]]], [1, 0, 9])
    expected = [[[-1, 2], [-1.5, 2.5], [0, 0]], [[0, 0], [0, -0.5], [0, 0]]]
    np.testing.assert_allclose(out.values[0], expected, atol=1e-5)
    assert out[1, 2].status == Status.SOLVED
    assert quadratic(np.eye(2), np.zeros((0, 2)), 1).values[0].shape == (0, 2)
