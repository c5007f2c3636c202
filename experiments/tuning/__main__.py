"""``python -m cflenv.experiments.tuning PRESET...`` prints entries of pretrained/baselines.json."""

import json

import typer

from cflenv.experiments.tuning.search import tune_preset


def main(presets: list[str], torch_device: str = "cpu") -> None:
    entries = {name: tune_preset(name, torch_device=torch_device) for name in presets}
    print(json.dumps(entries, indent=2))


if __name__ == "__main__":
    typer.run(main)
