"""``python -m cflenv.experiments.tuning PRESET...`` prints entries of pretrained/baselines.json."""

import json
import sys

from cflenv.experiments.tuning.search import tune_preset

if __name__ == "__main__":
    print(json.dumps({name: tune_preset(name) for name in sys.argv[1:]}, indent=2))
