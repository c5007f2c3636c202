"""Figures of reconstructions, of the fast score, and of the defenses."""

from collections.abc import Mapping, Sequence

import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cflenv.experiments.evaluation.figures import tidy
from cflenv.experiments.leakage.calibration import MAX_SHORTFALL, PHASES, cells
from cflenv.experiments.leakage.tapping import Tap
from cflenv.privacy import Setup
from cflenv.privacy.inversion import Inversion, Reconstruction
from cflenv.privacy.quality import align

_SAMPLES_SHOWN = 4


def reconstruction_figure(
    tap: Tap, links: pd.DataFrame, attacks: Sequence[Inversion], found: Mapping[str, Reconstruction]
) -> Figure:
    """Yang's Fig. 3, for three links, each with the attack that did best on it."""
    iterations = {attack.kind: attack.frame_iterations for attack in attacks}
    stepwise = [kind for kind, steps in iterations.items() if len(steps) > 1] or list(iterations)
    ranked = links[links["attack"].isin(stepwise)].sort_values("leakage", ascending=False)
    ranked = ranked.drop_duplicates("link")
    places = {"Most exposed": 0, "Median": len(ranked) // 2, "Least exposed": len(ranked) - 1}

    figure = Figure(figsize=(10, 5.2), layout="constrained")
    for axes, (title, place) in zip(figure.subplots(1, 3), places.items(), strict=True):
        link = ranked.iloc[place]
        index, kind = int(link["link"]), link["attack"]
        count = int(tap.case.num_samples(tap.setup)[index])
        frames = found[kind].frames[index, :, :count].nan_to_num(0)
        truth = tap.case.truth.inputs[index, :count]
        frames = frames[:, align(frames[None, -1], truth[None])[0]]
        shown = torch.cat([frames, truth[None]])[:, -_SAMPLES_SHOWN:]
        _draw_grid(axes, _as_images(shown, tap.setup), [*iterations[kind], "original"])
        axes.set_title(
            f"{title} link, round {link['round']}\n{kind}, leakage {link['leakage']:.2f}",
            fontsize=10,
        )
        axes.set_xlabel(f"{shown.shape[1]} of {count} samples")
    figure.axes[0].set_ylabel("attack iteration")
    return figure


def _as_images(samples: torch.Tensor, setup: Setup) -> torch.Tensor:
    """A vector becomes a strip, whose grays span two deviations around each feature's mean."""
    if setup.has_images:
        return samples.unflatten(-1, setup.input_shape)
    assert setup.inputs is not None
    scores = (samples - setup.inputs.mean) / setup.inputs.variance.sqrt().clamp(min=1e-12)
    return (0.5 + scores / 4)[:, :, None, None].expand(
        -1, -1, 1, max(setup.num_features // 2, 1), -1
    )


def _draw_grid(axes: Axes, images: torch.Tensor, row_names: Sequence[object]) -> None:
    """``images`` is ``[rows, columns, channels, height, width]``."""
    rows, _, _, height, _ = images.shape
    framed = torch.nn.functional.pad(images.mean(2), (0, 1, 0, 1), value=1)
    sheet = framed.permute(0, 2, 1, 3).flatten(2).flatten(0, 1)
    axes.imshow(sheet.numpy(force=True), cmap="gray", vmin=0, vmax=1)
    axes.set_yticks([(row + 0.5) * (height + 1) for row in range(rows)], map(str, row_names))
    axes.set_xticks([])
    axes.spines[:].set_visible(False)


def agreement_figure(links: pd.DataFrame) -> Figure:
    """For each learner, its links above, and below the score's bias in each cell."""
    figure = Figure(figsize=(10, 6.4), layout="constrained")
    by_learner = links.groupby("learner")
    columns = figure.subplots(2, len(by_learner), sharey="row", squeeze=False).T
    for (above, below), (kind, rows) in zip(columns, by_learner, strict=True):
        above.plot([0, 1], [0, 1], color="gray", linewidth=0.8)
        above.scatter(rows["estimate"], rows["strongest"], s=6, alpha=0.3, color="0.2", lw=0)
        above.set(title=kind, xlabel="fast score")
        _draw_bias(below, cells(rows))
        tidy(above)
    columns[0][0].set_ylabel("strongest real attack")
    columns[0][1].set_ylabel("score − real, ± 1 standard error")
    figure.legend(
        *columns[0][1].get_legend_handles_labels(),
        frameon=False,
        loc="outside lower center",
        ncols=len(PHASES),
    )
    return figure


def _draw_bias(axes: Axes, table: pd.DataFrame) -> None:
    sizes = sorted(table["batch_size"].unique())
    axes.axhline(0, color="gray", linewidth=0.8)
    axes.axhline(-MAX_SHORTFALL, color="gray", linewidth=0.8, linestyle="--")
    for index, (phase, rows) in enumerate(table.groupby("phase", observed=True)):
        place = rows["batch_size"].map(sizes.index) + 0.13 * (index - (len(PHASES) - 1) / 2)
        axes.errorbar(place, rows["bias"], rows["bias_error"], fmt="o", ms=3, lw=0.8, label=phase)
    axes.set_xticks(range(len(sizes)), map(str, sizes))
    axes.set_xlabel("batch size")
    tidy(axes)


def defense_figure(defenses: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(8.5, 4.6), layout="constrained")
    axes = figure.subplots()
    for index, (family, rows) in enumerate(defenses.groupby("defense", sort=False)):
        offset, color = (6, 4 if index % 2 else -10), f"C{index}"
        axes.plot(rows["leakage_per_batch"], rows["accuracy"], "o", color=color, label=family)
        for _, row in rows.iterrows():
            place = row["leakage_per_batch"], row["accuracy"]
            axes.annotate(
                row["setting"], place, offset, textcoords="offset points", color=color, size=8
            )
    axes.margins(0.1)
    axes.set(xlabel="real leakage per batch", ylabel="test accuracy")
    tidy(axes)
    figure.legend(frameon=False, loc="outside right center")
    return figure
