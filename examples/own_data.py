"""A data set is four arrays: images or vectors, and their labels."""

import numpy as np

import cflenv
from cflenv.experiments import evaluate


class Blobs(cflenv.Labelled):
    """Ten noisy clusters of vectors."""

    num_features: int = 196

    def read(self):
        generator = np.random.default_rng(0)
        centers = generator.normal(0, 0.1, (10, self.num_features))
        labels = generator.integers(10, size=6000)
        samples = generator.normal(centers[labels], 0.4)
        return cflenv.Dataset(samples[:5000], labels[:5000], samples[5000:], labels[5000:])


scenario = cflenv.load_scenario("small", {"data": Blobs()})

if __name__ == "__main__":
    print(evaluate("lowest_loss", scenario, seeds=range(4))[["seed", "return", "accuracy"]])
