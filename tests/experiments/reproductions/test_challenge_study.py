import json

import cflenv
from cflenv.experiments import CHALLENGE, evaluate
from cflenv.experiments.reproductions.challenge import METHODS, Timetable
from cflenv.policies.shipped import pretrained_folder


def test_each_task_ships_the_first_seed_of_its_studys_recipe():
    assert tuple(METHODS) == CHALLENGE
    for task, methods in METHODS.items():
        saved = pretrained_folder(cflenv.load_scenario(task)) / "policy.json"
        origin = json.loads(saved.read_text())["origin"]
        assert (methods["ppo"] | {"seed": 0}).items() <= origin.items()


def test_no_timetable_can_arrange_meetings():
    """With slots in a fixed order, asking the first would pair the nearest devices."""
    scenario = cflenv.load_scenario("matching", {"num_rounds": 10})
    ordered = scenario.override({"network.shuffle_neighbors": False})
    shuffled, fixed = (evaluate(Timetable(each, 1, 1.0), each, [0]) for each in (scenario, ordered))
    assert shuffled["links"][0] < 0.25  # One request in six is answered, by luck.
    assert fixed["links"][0] > 0.4
