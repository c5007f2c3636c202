"""Benchmarks folders of train_mappo.py's or train_qmix.py's runs, each folder as one entry."""

from pathlib import Path

from link_learning import Saved, scenario_parser

from cflenv.experiments import benchmark


def runs(folder):
    if not (paths := sorted(Path(folder).glob("seed-*.safetensors"))):
        raise FileNotFoundError(f"{folder} holds no seed-*.safetensors")
    return [Saved(path) for path in paths]


if __name__ == "__main__":
    parser = scenario_parser(__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--baseline", action="append", default=[], help="repeatable; unset, all")
    parser.add_argument("--seeds", type=int, default=50, help="the number of unseen episodes")
    parser.add_argument("--out", type=Path, help="the folder for tables and figures")
    given = parser.parse_args()
    entries = {folder.name: runs(folder) for folder in given.folders}
    entries |= {name: name for name in given.baseline}
    results = benchmark(
        entries, given.scenario, seeds=range(given.seeds), overrides=dict(given.set), out=given.out
    )
    print(results.summary.filter(["policy", "num_runs", "return", "accuracy", "score"]))
