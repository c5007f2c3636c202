"""A reward gives named terms, ``[networks, agents]`` each. Results report every one."""

import cflenv
from cflenv.experiments import evaluate


class Frugal(cflenv.Reward):
    """Pays for the likelihood of validation data, and charges for energy."""

    price: float = 0.5

    def __call__(self, costs):
        likelihood = (-costs.loss).exp().nan_to_num(0)
        return {"likelihood": likelihood, "energy": -self.price * costs.energy.clamp(max=2)}


scenario = cflenv.load_scenario("small", {"reward": Frugal(price=0.2)})

if __name__ == "__main__":
    print(evaluate("lowest_loss", scenario, seeds=range(4))[["seed", "return", "accuracy"]])
