"""Training a graph policy with PPO, in a way that survives being killed."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat
from stable_baselines3.common.utils import ConstantSchedule

from cflenv.common.torch_settings import standard_settings
from cflenv.experiments.common.generators import borrowed_generators
from cflenv.experiments.common.output import claim, save_figure, save_table, versions
from cflenv.experiments.common.user_code import import_plugin
from cflenv.experiments.evaluation.figures import learning_curve_figure
from cflenv.experiments.training import run_folder
from cflenv.experiments.training.edge_env import EdgeTrainingEnv
from cflenv.experiments.training.methods import Method, Model, default_layer
from cflenv.experiments.training.progress import PROGRESS_NAME, Curve, Progress, Recipe
from cflenv.experiments.training.provenance import Provenance, Teacher
from cflenv.policies.baselines import Baseline
from cflenv.policies.checkpoints import SETTINGS_NAME, WEIGHTS_NAME, save_policy
from cflenv.policies.players import PRETRAINED, as_player
from cflenv.scenario import Scenario, ScenarioLike, load_scenario

_TESTED = ("accuracy", "loss")


@standard_settings()
@borrowed_generators()
def train(
    scenario: ScenarioLike,
    out: str | os.PathLike[str],
    *,
    steps: int = 1_000_000,
    seed: int = 0,
    num_networks: int = 16,
    layer: str | None = None,
    teacher: str | None = None,
    team: bool = False,
    within_budget: bool = False,
    ppo_settings: Mapping[str, Any] | None = None,
    torch_device: str = "cpu",
    plugins: Sequence[str | os.PathLike[str]] = (),
    overwrite: bool = False,
    tensorboard: bool = False,
    report: Callable[[dict[str, float]], None] | None = None,
) -> Model:
    """Train, saving to ``out`` after every episode; the same call again resumes from there.

    Each episode is seeded by ``seed`` and its own number, so a resumed run ends with the weights
    of one that was never stopped. The learning rate falls linearly to 0. A run is not resumed
    once a setting, a file that it has read, or the behavior of one of its parts has changed.

    Args:
        scenario: A scenario, a preset's name or a path.
        out: The folder, which is then a checkpoint.
        steps: Device-steps of PPO, rounded up to whole episodes.
        seed: For the weights, the exploration and the episodes.
        num_networks: Networks that play at once.
        layer: One of ``GNNPolicy``'s, ``"edge"`` or ``"recurrent"``. By default ``"rank"`` where
            actions are scores, and else ``"edge"``.
        teacher: A baseline, ``"pretrained"`` or a checkpoint's path, to imitate first.
        team: Train for the return of the whole network, on episodes that two networks share. An
            edge policy gets a share of its neighbors' rewards instead.
        within_budget: Say yes or no to each link, and never ask for more than the power allows.
        ppo_settings: Replaces arguments of PPO; plain JSON values only.
        torch_device: Where the simulation runs. The policy is small, and stays on the CPU.
        plugins: Python files that define kinds.
        overwrite: Start anew. A run that ``out`` holds moves to ``out/earlier``.
        tensorboard: Also log to ``out/tensorboard``.
        report: Called with each new row of the learning curve.
    """
    if steps < 1 or seed < 0:
        raise ValueError(f"steps must be positive and seed not negative, got {steps} and {seed}")
    if tensorboard and find_spec("tensorboard") is None:
        raise ModuleNotFoundError("TensorBoard is not installed: pip install tensorboard")
    modules = [import_plugin(Path(each)) for each in plugins]
    scenario, out = load_scenario(scenario), Path(out)
    recipe: Recipe = {
        "scenario": scenario.to_dict(),
        "steps": steps,
        "seed": seed,
        "num_networks": num_networks,
        "layer": layer or default_layer(scenario),
        "teacher": teacher and os.fspath(teacher),
        "team": team,
        "within_budget": within_budget,
    }
    method = Method.of(scenario, recipe)
    recipe["ppo_settings"] = settings = method.settings | dict(ppo_settings or {})
    tutor = as_player(teacher) if teacher else None
    provenance = Provenance.of(scenario, modules, _teachers_source(teacher, out))
    with provenance.read.watching():
        env = method.env(torch_device)
    n_steps = settings["n_steps"]
    episode_steps = env.num_envs * n_steps * math.ceil(scenario.num_rounds / n_steps)
    num_episodes = math.ceil(steps / episode_steps)

    with claim(out, reuse=overwrite or run_folder.holds_run(out)):
        resuming = (out / PROGRESS_NAME).exists() and not overwrite
        progress = Progress.read(out, recipe, provenance) if resuming else None
        model = method.model(env, progress)
        policy: Any = model.policy
        if progress:
            progress.restore(policy)
        curve = progress.curve if progress else []

        def save_progress() -> None:
            weights, moments = policy.state_dict(), policy.optimizer.state_dict()["state"]
            Progress(recipe, provenance, curve, policy.observations, weights, moments).write(out)
            run_folder.note_progress(out)

        if not progress:
            run_folder.begin_run(out, scenario, overwrite)
        elif progress.provenance:
            provenance.inherit(progress.provenance)
        if tutor and not progress:
            with provenance.read.watching():
                method.teach(policy, tutor, _seed(seed, num_episodes))
            save_policy(model, out / run_folder.IMITATION_NAME, _origin(recipe, 0))
            save_progress()
        model.set_logger(_logger(out, tensorboard))
        for episode in range(len(curve), num_episodes):
            share_left = 1 - episode / num_episodes
            model.num_timesteps = episode * episode_steps
            model.lr_schedule = ConstantSchedule(settings["learning_rate"] * share_left)
            if method.ends_sure:
                model.ent_coef = settings["ent_coef"] * share_left
            model.set_random_seed(_seed(seed, episode))
            model.set_env(env, force_reset=True)
            tally = _Tally(scenario.num_rounds)
            with provenance.read.watching():
                callbacks = [tally, *method.callbacks()]
                model.learn(episode_steps, callback=callbacks, reset_num_timesteps=False)
            curve.append({"steps": model.num_timesteps, **tally.means})
            save_progress()
            _publish(model, scenario, recipe, curve, out)
            if report:
                report(curve[-1])
        model.num_timesteps = num_episodes * episode_steps
        _publish(model, scenario, recipe, curve, out)
        save_figure(learning_curve_figure(pd.DataFrame(curve)), out / run_folder.FIGURE_NAME)
        model.logger.close()
    return method.playable(model)


def _teachers_source(teacher: str | None, out: Path) -> Teacher:
    if not teacher or teacher == PRETRAINED:
        return None
    if teacher in Baseline.kinds:
        return Baseline.kinds[teacher]
    path = Path(teacher).resolve()
    folder = path if path.is_dir() else path.parent
    if folder == out.resolve():
        raise ValueError(f"the run would replace its own teacher in {out}; choose another --out")
    return [folder / SETTINGS_NAME, folder / WEIGHTS_NAME]


def _seed(seed: int, episode: int) -> int:
    return int(np.random.SeedSequence([seed, episode]).generate_state(1)[0])


class _Tally(BaseCallback):
    """The mean return of one episode in all networks, and their test results.

    The log also gets the reward's terms, which add up to the return, and the rest of ``info``.
    """

    def __init__(self, num_rounds: int) -> None:
        super().__init__()
        self.num_rounds = num_rounds
        self.means = {"return": 0.0}
        self.by_round: dict[str, list[float]] = {}

    def _on_step(self) -> bool:
        infos = self.locals["infos"]
        if self.n_calls <= self.num_rounds:
            honest = [info.get("honest", 1) for info in infos]
            env, rewards = self.training_env, self.locals["rewards"]
            rewards = env.get_original_reward() if isinstance(env, EdgeTrainingEnv) else rewards
            self.means["return"] += float(np.average(rewards, weights=honest))
            # These means take time, and only a log shows them.
            for name, value in infos[0].items() if self.logger.output_formats else ():
                if isinstance(value, float) and name != "honest":
                    self.by_round.setdefault(name, []).append(_mean(infos, name))
        if self.n_calls == self.num_rounds:
            self.means |= {name: _mean(infos, name) for name in _TESTED if name in infos[0]}
            self._record()
        return True

    def _record(self) -> None:
        for name, value in self.means.items():
            self.logger.record(f"episode/{name}", value)
        for name, values in self.by_round.items():
            if name.startswith("reward_"):
                self.logger.record(name.replace("_", "/", 1), sum(values))
            elif name not in self.means:
                # Test results come with the last round alone.
                group = "round" if len(values) == self.num_rounds else "episode"
                self.logger.record(f"{group}/{name}", np.mean(values))


def _mean(infos: list[dict[str, Any]], name: str) -> float:
    return float(np.mean([info[name] for info in infos]))


def _logger(out: Path, tensorboard: bool) -> Logger:
    if not tensorboard:
        return Logger(None, [])
    return Logger(None, [TensorBoardOutputFormat(str(out / run_folder.LOG_NAME))])


def _origin(recipe: Recipe, steps_done: float) -> dict[str, Any]:
    return recipe | {"steps_done": steps_done, "versions": versions()}


def _publish(model: Model, scenario: Scenario, recipe: Recipe, curve: Curve, out: Path) -> None:
    save_policy(model, out, _origin(recipe, curve[-1]["steps"]))
    scenario.save(out / run_folder.SCENARIO_NAME)
    save_table(pd.DataFrame(curve), out / run_folder.CURVE_NAME)
