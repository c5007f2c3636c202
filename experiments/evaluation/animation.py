"""An episode as a GIF."""

import io
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor

from cflenv.common.files import write_atomically
from cflenv.envs.batched import BatchedEnv
from cflenv.envs.conversion import Arrays
from cflenv.envs.drawing import INKS, Canvas
from cflenv.envs.recording import EpisodeRecorder, Picture
from cflenv.experiments.common.output import taken
from cflenv.experiments.evaluation.episodes import chosen_scenario
from cflenv.experiments.evaluation.rollout import play
from cflenv.policies.baselines import Act
from cflenv.policies.players import Player, PolicyLike, as_player
from cflenv.scenario import Scenario, ScenarioLike

# Every frame stays in memory until the file is written, at about 0.7 MB.
MAX_FRAMES = 2_000
_NUM_SHADES = 8
_LAST_FRAME_MS = 1500


def animate(
    policy: PolicyLike,
    scenario: ScenarioLike | None = None,
    out: str | os.PathLike[str] = "episode.gif",
    *,
    seed: int = 0,
    every: int = 1,
    fps: float = 8,
    overwrite: bool = False,
    report: Callable[[int, int], None] | None = None,
) -> None:
    """Draw the episode that ``seed`` names in :func:`evaluate`.

    Args:
        policy: Anything that :func:`evaluate` takes.
        scenario: A scenario, a preset's name or a path; by default as in :func:`evaluate`.
        out: The file, which ends in ``.gif``.
        seed: Of the episode.
        every: Rounds per frame. The last round is always drawn.
        fps: Frames per second.
        overwrite: Replace the file if it exists.
        report: Called with the numbers of frames drawn and in all.
    """
    scenario, out = chosen_scenario(policy, scenario), Path(out)
    if out.suffix.lower() != ".gif":
        raise ValueError(f"the file's name must end in .gif, got {out}")
    if every < 1 or not 0 < fps <= 50:
        raise ValueError(f"every must be at least 1 and fps in (0, 50], got {every} and {fps}")
    if (least := math.ceil(scenario.num_rounds / MAX_FRAMES)) > every:
        raise ValueError(f"the limit is {MAX_FRAMES:,} frames; set --every to {least} or more")
    _check_free(out, overwrite)
    out.parent.mkdir(parents=True, exist_ok=True)

    shown = list(pictures(policy, scenario, seed, every))
    canvas, palette, frames = Canvas(scenario), _palette(), []
    for picture in shown:
        # With the last picture's reach, the map stands still.
        image = Image.fromarray(canvas.image(replace(picture, reach_m=shown[-1].reach_m)))
        frames.append(image.quantize(palette=palette, dither=Image.Dither.NONE))
        if report:
            report(len(frames), len(shown))
    durations_ms = [1000 / fps] * (len(frames) - 1) + [max(1000 / fps, _LAST_FRAME_MS)]
    gif = io.BytesIO()
    frames[0].save(
        gif, "GIF", save_all=True, append_images=frames[1:], duration=durations_ms, loop=0
    )
    # Another run may have taken the name while this one drew.
    _check_free(out, overwrite)
    write_atomically(out, gif.getvalue())


def _check_free(out: Path, overwrite: bool) -> None:
    if out.exists() and not overwrite:
        raise taken(f"{out} exists")


def pictures(policy: PolicyLike, scenario: Scenario, seed: int, every: int) -> Iterator[Picture]:
    watched = _Watched(as_player(policy, scenario))
    for round, (_, step) in enumerate(
        play(replace(watched.player, begin=watched.begin), scenario, [seed]), 1
    ):
        watched.recorder.record(watched.before, step)
        if round % every == 0 or round == scenario.num_rounds:
            yield watched.recorder.picture(0)


class _Watched:
    """A player that keeps the state in which it last acted."""

    def __init__(self, player: Player) -> None:
        self.player = player

    def begin(self, env: BatchedEnv) -> Act:
        act = self.player.begin(env)

        def watched(observations: Arrays) -> object:
            self.before = env.groups
            if not env.world.random.round.any():
                self.recorder = EpisodeRecorder(env)
            return act(observations)

        return watched


def _palette() -> Image.Image:
    """Each ink in steps towards white. One palette for all frames keeps the file small."""
    inks = np.array([ImageColor.getrgb(ink) for ink in INKS])
    steps = np.linspace(0, 1, _NUM_SHADES, endpoint=False)[:, None, None]
    palette = Image.new("P", (1, 1))
    palette.putpalette([255] * 3 + (inks + steps * (255 - inks)).astype(np.uint8).ravel().tolist())
    return palette
