import copy

import gymnasium
import matplotlib
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from PIL import Image
from scenarios import tiny

import cflenv
from cflenv.envs.drawing import BYZANTINE, Canvas
from cflenv.experiments import evaluate
from cflenv.experiments.evaluation.animation import pictures

ID = "cflenv/CFL-v0"
ASK_ALL = np.ones((8, 6), np.float32)


@pytest.mark.parametrize("policy", ["nearest", "clustered"])
def test_pictures_show_what_evaluate_counts(policy):
    scenario = tiny({"radio.bandwidth_hz": 4000, "num_rounds": 1})
    (picture,), (counted,) = pictures(policy, scenario, 3, 1), evaluate(policy, scenario, [3]).iloc
    heard = picture.delivered[picture.delivered[:, 1] < 8]
    assert len(heard) == 8 * counted["links"] > 0
    assert (heard[:, 0] >= 8).sum() == 8 * counted["byzantine_links"]
    assert picture.curves["accuracy"][-1] == pytest.approx(counted["accuracy"])
    if policy == "nearest":
        assert (picture.dropped[:, 0] < 8).sum() == 8 * counted["dropped_links"] > 0


def test_links_to_attackers_are_drawn_in_their_color():
    def amount_of_red(policy):
        (picture,) = pictures(policy, tiny(), 0, 4)
        red = np.round(np.multiply(matplotlib.colors.to_rgb(BYZANTINE), 255))
        return (canvas.image(picture) == red).all(-1).sum()

    canvas = Canvas(tiny())
    assert amount_of_red("oracle") == pytest.approx(amount_of_red("no_links"), abs=40)
    assert amount_of_red(lambda seen: seen["mutual"]) > amount_of_red("no_links") + 100


def test_all_adapters_draw_the_same_and_drawing_changes_nothing():
    options = {"scenario": tiny(), "render_mode": "rgb_array"}
    plain, single = gymnasium.make(ID, scenario=tiny()), gymnasium.make(ID, **options).unwrapped
    vector, rows = gymnasium.make_vec(ID, 2, **options), cflenv.sb3_env(num_networks=2, **options)
    team = cflenv.parallel_env(**options)
    with pytest.raises(ResetNeeded):
        single.render()
    plain.reset(seed=1), single.reset(seed=1), team.reset(seed=1), vector.reset(seed=0)
    rows.seed(0), rows.reset()
    first = single.render()
    assert single.step(ASK_ALL)[1] == plain.step(ASK_ALL)[1]
    team.step(dict(zip(team.agents, ASK_ALL, strict=True)))
    vector.step([ASK_ALL] * 2), rows.step(np.ones((16, 6)))
    image = single.render()
    assert (image.shape, image.dtype) == ((432, 800, 3), np.uint8)
    assert (image != first).any()
    for other in (team.render(), vector.render()[1], rows.render()[432:]):
        assert (other != image).mean() < 1e-3
    np.testing.assert_array_equal(copy.deepcopy(single).render(), image)
    single.reset(seed=1)
    np.testing.assert_array_equal(single.render(), first)


def test_human_mode_keeps_one_window_up_to_date():
    matplotlib.use("agg")
    from matplotlib import pyplot

    env = gymnasium.make(ID, scenario=tiny(), render_mode="human")
    env.reset(seed=0), env.step(ASK_ALL)
    assert pyplot.gcf().axes[0].get_title("left") == "round 1 of 4"
    assert env.render() is None
    env.close()
    assert not pyplot.get_fignums()
    with pytest.raises(ValueError, match="choose from human, rgb_array"):
        cflenv.parallel_env(tiny(), render_mode="rgb")


def test_render_writes_a_gif_and_replaces_none(command):
    line = "render --scenario tiny.toml --set privacy.kind=none --every 3 --fps 5 --out a/b.gif"
    assert command(line)[0] == 0
    with Image.open("a/b.gif") as gif:
        assert (gif.n_frames, gif.size, gif.info["duration"]) == (2, (800, 432), 200)
    assert "--overwrite" in command(line)[2]
    assert "must end in .gif" in command("render --out a.mp4")[2]
