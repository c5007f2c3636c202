"""What each kernel is worth to a whole step."""

from collections.abc import Iterator
from functools import partial

from cflenv.experiments.timing.steppers import crowd, stepper
from cflenv.experiments.timing.stopwatch import Row, Side, Stopwatch
from cflenv.kernels import KERNELS, disabled
from cflenv.scenario import Scenario, load_scenario


def _workloads() -> Iterator[tuple[str, Scenario, int, list[str]]]:
    """A label, a scenario, a number of networks, and the kernels that gain much there."""
    paper = load_scenario("paper")
    yield (
        "paper",
        paper,
        4,
        ["affine", "natural_step", "combine", "distances", "uniform", "to_normal"],
    )
    yield "paper", paper, 32, ["mean", "variance", "well_formed", "look_up"]
    linear = {"data.downsample": 1, "model": {"kind": "linear"}, "learner": {"kind": "sgd"}}
    yield "linear sgd", load_scenario("small", linear), 32, ["gradient_step"]
    yield "small", load_scenario("small"), 16, ["two_hop_graph"]
    yield "learned", load_scenario("small", {"aggregation.kind": "learned"}), 16, ["offset_sums"]
    yield "1,000 devices", crowd(1000), 1, ["nearest_neighbors"]
    for rule, name in [
        ("krum", "gram_matrix"),
        ("geometric_median", "weiszfeld"),
        ("median", "trim"),
        ("tv_norm", "step_by_signs"),
        ("block_centerpoint", "centerpoints"),
    ]:
        eager = {} if rule == "tv_norm" else {"too_few": "lower_b"}
        yield rule, load_scenario("small", {"aggregation": {"kind": rule, **eager}}), 1, [name]


def kernels(watch: Stopwatch) -> Iterator[Row]:
    """A step with one kernel off, against the same step with all."""
    for label, scenario, num_networks, names in _workloads():
        step = stepper(scenario, num_networks)
        for name in names:
            if KERNELS[name].enabled:
                ms, all_ms = watch.race(partial(_without, name, step), step)
                work = f"without {name}: {label}, {num_networks} networks"
                yield Row("kernels", work, ms, "all kernels", all_ms, ms / all_ms)


def _without(name: str, work: Side, seconds: float) -> float:
    with disabled(name):
        return work(seconds)
