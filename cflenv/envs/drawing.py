"""A network's map beside its accuracy and leakage so far."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from cflenv.envs.recording import Picture
from cflenv.scenario import Scenario

HONEST, CURIOUS, BYZANTINE, LINK, DROPPED = "#0072b2", "#e69f00", "#c4162a", "#4f9d84", "#777777"
INKS = "#000000", HONEST, CURIOUS, BYZANTINE, LINK, DROPPED
# 800 by 432 pixels: video encoders want multiples of 16.
_FIGURE: dict[str, Any] = {"figsize": (10, 5.4), "dpi": 80}
_ROLES = {"honest": (HONEST, "o"), "curious": (CURIOUS, "s"), "Byzantine": (BYZANTINE, "^")}
_LINKS: dict[str, dict[str, Any]] = {
    "link": {"color": LINK, "linestyle": "-"},
    "link to attacker": {"color": BYZANTINE, "linestyle": "-"},
    "dropped": {"color": DROPPED, "linestyle": ":"},
}
_LABELS = {
    "accuracy": "test accuracy",
    "loss": "test loss",
    "leakage": "leakage",
    "energy_j": "energy per device (J)",
}


class Canvas:
    """Builds the figure once. An image depends on its picture alone, not on earlier ones."""

    def __init__(self, scenario: Scenario, in_window: bool = False) -> None:
        self.scenario, self.in_window = scenario, in_window
        self.scores_leakage = all(each.privacy.kind != "none" for each in scenario.cases())
        if in_window:
            from matplotlib import pyplot

            self.figure = pyplot.figure(**_FIGURE)
            self.figure.show(warn=False)
        else:
            self.figure = Figure(**_FIGURE)
            FigureCanvasAgg(self.figure)
        self.map = self.figure.add_axes(
            (0.075, 0.19, 0.4, 0.74), aspect="equal", xlabel="x (m)", ylabel="y (m)"
        )
        self.panels = [self.figure.add_axes((0.57, low, 0.41, 0.31)) for low in (0.62, 0.19)]
        scale = min((12 / scenario.network.num_devices) ** 0.25, 1.0)
        self.devices = {
            role: self.map.plot(
                [],
                [],
                marker,
                color=color,
                markersize=10 * scale,
                markeredgecolor="white",
                markeredgewidth=scale / 1.5,
            )[0]
            for role, (color, marker) in _ROLES.items()
        }
        self.links = {
            name: LineCollection([], linewidth=1.8 * scale, zorder=1, **look)
            for name, look in _LINKS.items()
        }
        for lines in self.links.values():
            self.map.add_collection(lines)
        self.curves = [
            axes.plot([], [], color=color)[0]
            for axes, color in zip(self.panels, (HONEST, CURIOUS), strict=True)
        ]
        self._decorate()

    def image(self, picture: Picture) -> np.ndarray:
        self._draw(picture)
        canvas: Any = self.figure.canvas
        canvas.draw()
        return np.array(canvas.buffer_rgba())[..., :3].copy()

    def show(self, picture: Picture, pause_s: float) -> None:
        self._draw(picture)
        self.figure.canvas.draw_idle()
        self.figure.canvas.start_event_loop(pause_s)

    def close(self) -> None:
        if self.in_window:
            from matplotlib import pyplot

            pyplot.close(self.figure)

    def _decorate(self) -> None:
        for axes in self.panels:
            axes.set_xlim(0, self.scenario.num_rounds)
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(color="#e8e8e8")
        self.panels[-1].set_xlabel("round")
        self.map.locator_params(nbins=5)
        handles = [
            *(
                Line2D([], [], color=color, marker=marker, linestyle="", markersize=8)
                for color, marker in _ROLES.values()
            ),
            *(Line2D([], [], linewidth=1.8, **look) for look in _LINKS.values()),
        ]
        self.figure.legend(
            handles, [*_ROLES, *_LINKS], loc="lower center", ncols=6, frameon=False, fontsize=11
        )

    def _draw(self, picture: Picture) -> None:
        position_m, num_honest = picture.position_m, self.scenario.network.num_honest
        roles = {
            "honest": slice(picture.num_curious, num_honest),
            "curious": slice(picture.num_curious),
            "Byzantine": slice(num_honest, None),
        }
        for role, rows in roles.items():
            self.devices[role].set_data(*position_m[rows][picture.active[rows]].T)
        delivered, dropped = picture.delivered, picture.dropped
        num_attackers = (delivered >= num_honest).sum(1)
        # What attackers tell one another is of no account.
        ends = (
            delivered[num_attackers == 0],
            delivered[num_attackers == 1],
            dropped[dropped.min(1) < num_honest],
        )
        for lines, links in zip(self.links.values(), ends, strict=True):
            lines.set_segments(list(position_m[np.unique(np.sort(links), axis=0)]))
        edge_m = 1.05 * _round_up(picture.reach_m)
        self.map.set(xlim=(-edge_m, edge_m), ylim=(-edge_m, edge_m))
        _entitle(self.map, f"round {picture.round} of {self.scenario.num_rounds}")

        quality = "accuracy" if "accuracy" in picture.curves else "loss"
        cost = "leakage" if self.scores_leakage else "energy_j"
        for axes, curve, name in zip(self.panels, self.curves, (quality, cost), strict=True):
            values = picture.curves.get(name, np.full(1, np.nan))
            curve.set_data(np.arange(len(values)), values)
            top = 1.0 if name in ("accuracy", "leakage") else _round_up(np.nan_to_num(values).max())
            axes.set_ylim(0, top)
            axes.yaxis.set_major_formatter("{x:.1f}" if top == 1 else "{x:.3g}")
            latest = (
                "" if np.isnan(values[-1]) else f": {values[-1]:{'.2f' if top == 1 else '.3g'}}"
            )
            _entitle(axes, _LABELS[name] + latest)


def _entitle(axes: Axes, title: str) -> None:
    # A given height spares Matplotlib its slow search for one.
    axes.set_title(title, loc="left", y=1.0)


def _round_up(value: float) -> float:
    """To the next of a few round numbers, so that an axis seldom moves.

    >>> _round_up(930), _round_up(1000), _round_up(1001), _round_up(0)
    (1000.0, 1000.0, 1500.0, 1.0)
    """
    if not 0 < value < np.inf:
        return 1.0
    marks = 10 ** np.floor(np.log10(value)) * np.array([1, 1.5, 2, 3, 4, 5, 6, 8, 10])
    return float(marks[marks >= value * (1 - 1e-6)][0])
