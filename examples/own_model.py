"""A model is any ``torch.nn.Module``."""

from torch import nn

import cflenv
from cflenv.experiments import evaluate


class NormedMlp(cflenv.TorchModel):
    width: int = 16

    def make(self, input_shape, num_outputs):
        first, last = nn.LazyLinear(self.width), nn.Linear(self.width, num_outputs)
        return nn.Sequential(nn.Flatten(), first, nn.LayerNorm(self.width), nn.GELU(), last)


scenario = cflenv.load_scenario("small", {"model": NormedMlp(), "learner.kind": "sgd"})

if __name__ == "__main__":
    print(evaluate("lowest_loss", scenario, seeds=range(4))[["seed", "return", "accuracy"]])
