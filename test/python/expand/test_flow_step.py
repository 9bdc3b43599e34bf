"""The flow step's own draw, and the cases in which it departs from FastVideo's."""

import numpy as np
import pytest

from harness import philox
from harness.compare import assert_near
from harness.graph import layout, tensor_type
from harness.sampling import attribute

SHAPE = (3, 1001)
FIELD = tensor_type(SHAPE)
X, V, GIVEN = np.random.default_rng(0).standard_normal((3, *SHAPE)).astype(np.float32)


@pytest.fixture
def step(compile_ir):
    """Returns the next sample, its log-probability, its mean and the gradient."""

    def step(kind, timestep, given=None, sigmas=(1, 0.75, 0.5, 0), ranks=3):
        inputs = {"sigmas": np.float32(sigmas), "at": np.int64(timestep), "x": X, "v": V}
        at = tensor_type(np.shape(timestep), "i64")
        argument = operand = extra = ""
        if given is not None:
            inputs["given"] = given
            argument, operand, extra = f", %given: {FIELD}", "prev_sample %given", f", {FIELD}"
        types = f"{FIELD}, tensor<3xf32>, {FIELD}, {FIELD}"
        ir = f"""
          dist.mesh @mesh = <["h" = {ranks}]>
          func.func @main(%sigmas: tensor<4xf32>, %at: {at}, %v: {FIELD},
                          %x: {FIELD} {{dist.layout = {layout(". h")}}}{argument}) -> ({types}) {{
            %timesteps = arith.constant dense<[1000, 750, 500]> : tensor<3xi32>
            %r:11 = sampler.flow_step {kind} over %sigmas, %timesteps at %at from %x, %v {operand}
                : tensor<4xf32>, tensor<3xi32>, {at}, {FIELD}, {FIELD}{extra}
            return %r#0, %r#1, %r#2, %r#7 : {types}
          }}"""
        return compile_ir(ir).run(inputs, results=4, seed=4).outputs

    return step


@pytest.mark.parametrize(
    ("kind", "scale"), [("flow_sde", 0.35 * 3**0.5), ("flow_cps", 0.5 * np.sin(0.35 * np.pi))]
)
def test_a_drawn_step_scores_the_same_again_on_another_mesh(step, kind, scale):
    y, log_prob, mean, _ = step(attribute(kind), 750)
    assert_near(y - mean, scale * philox.normal(SHAPE, seed=4), 1e-6)
    again = step(attribute(kind), [750] * 3, given=y, ranks=2)
    np.testing.assert_array_equal(again[1], log_prob)


def test_a_step_with_no_noise_has_no_log_probability(step):
    _, log_prob, mean, gradient = step(attribute("flow_sde", noise_level=0), 750, given=GIVEN)
    assert_near(mean, X - 0.25 * V, 1e-6)
    assert not log_prob.any()
    assert not gradient.any()


def test_a_step_that_the_schedule_lacks_is_refused(step):
    with pytest.raises(AssertionError, match="the timestep 501 is not in the schedule"):
        step(attribute("flow_sde"), [1000, 750, 501])
    with pytest.raises(AssertionError, match=r"the sigmas are out of order: 0\.7 follows 0\.5"):
        step(attribute("flow_cps"), 1000, sigmas=(1, 0.5, 0.7, 0))
