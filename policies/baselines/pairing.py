"""Heuristics for devices that can afford one partner a round."""

from functools import cache
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from cflenv.common.bounds import Fraction, NonNegative, Positive, Real, WholeNumber
from cflenv.common.tensors import take
from cflenv.envs.batched import BatchedEnv
from cflenv.envs.conversion import Arrays
from cflenv.network.graph import Peers
from cflenv.observation import EDGE, missed_rounds, unscaled_power
from cflenv.policies.baselines.baseline import (
    Act,
    Baseline,
    has_one_partner,
    with_full_observations,
)
from cflenv.policies.baselines.matching import best_slot, greedy_matching
from cflenv.policies.baselines.rates import Rates, inverting_level, one_partner, rates_in
from cflenv.scenario import Scenario

Links = dict[str, Tensor]
"""Each feature of each node's links, ``[rows, nodes, k]``. Node 0 is the device."""

# A link gains nothing from more SINR than this many times what the most bits need.
_AMPLE = 4.0


class Pairing(Baseline):
    """Asks the neighbor with the most distant model that seems sound, reachable and free.

    It reads its own links, and how many neighbors could answer each of its own.
    """

    grid: ClassVar[dict[str, tuple[Any, ...]]] = {
        "degree_weight": (0.0, 0.1, 0.3, 1.0),
        "recency_weight": (0.0, 0.3, 1.0, 3.0),
        "gain_weight": (0.0, 1.0, 3.0, 10.0),
        "period": (0, 2, 4, 8),
        "max_distance": (0.25, 0.3, 0.37, 0.45, 1.0),
        "max_ratio": (1.5, 2.0, 3.0, 100.0),
        "stranger_weight": (0.25, 0.5, 1.0),
        "active_share": (0.8, 0.9, 1.0),
        "margin_db": (-3.0, 0.0, 3.0, 6.0, 10.0, 15.0),
        "min_headroom_db": (-30.0, -9.0, -4.0, 0.0, 4.0),
        "headroom_weight": (0.0, 0.1, 0.3, 1.0),
        "inversion": (0.0, 0.25, 0.5, 0.75),
    }

    degree_weight: NonNegative = 0.1
    """What each neighbor that could answer a partner takes from its merit, a log distance."""
    recency_weight: Real = 0.3
    """What the observed `recency` takes from it."""
    gain_weight: NonNegative = 0.0
    """What the observed `gain`, which both ends see alike, adds to it."""
    period: WholeNumber = 0
    """It first asks its partner of this many rounds ago, as that one will. 0: never."""
    max_distance: Fraction = 1.0
    """It shuns a neighbor whose last message was farther than this, or mostly refused."""
    max_ratio: Positive = 100.0
    """And one whose last message was this many times as far as those that it knows of."""
    stranger_weight: Fraction = 1.0
    """Where it chooses weights, that of a neighbor on which it knows of no record."""
    active_share: Fraction = 1.0
    """After this share of the episode it asks nobody, which foils attackers that strike late."""
    margin_db: Real = 0.0
    """On shared bands, it sends the most bits that fit this far below the SINR that it expects."""
    min_headroom_db: Real = 0.0
    """It passes over a link whose expected SINR is not this far above the least for any bits."""
    headroom_weight: NonNegative = 0.3
    """What the logarithm of the expected SINR adds to a link's merit."""
    inversion: Fraction = 0.0
    """The share of a link's path loss, in dB, that its power makes up for. 0 sends at p_max."""

    @classmethod
    def suits(cls, scenario: Scenario) -> bool:
        seen = scenario.observation
        return has_one_partner(scenario) and bool(seen.sketch_size and seen.num_hops)

    def grid_for(self, scenario: Scenario) -> dict[str, tuple[Any, ...]]:
        idle = [] if scenario.network.num_byzantine else ["max_distance", "max_ratio"]
        idle += [] if scenario.radio.num_bands else ["min_headroom_db", "headroom_weight"]
        idle += [] if scenario.attack.has_moves else ["active_share"]
        idle += [] if "weights" in scenario.action.controls else ["stranger_weight"]
        idle += [] if "bits" in scenario.action.controls else ["margin_db"]
        idle += [] if "power" in scenario.action.controls else ["inversion"]
        return {name: values for name, values in self.grid.items() if name not in idle}

    def overrides(self, scenario: Scenario) -> dict[str, Any]:
        return with_full_observations(scenario)

    def begin(self, env: BatchedEnv) -> Act:
        if not self.suits(scenario := env.scenario):
            raise ValueError(
                f'{self.kind} needs action.kind = "choice", and observation.sketch_size and '
                "observation.num_hops above 0"
            )
        # The episodes, and so their radios, are yet to be drawn.
        rates = cache(lambda: rates_in(env))

        def act(observations: Arrays) -> Tensor:
            seen = {
                key.removeprefix(EDGE): torch.tensor(each, device=env.torch_device)
                for key, each in observations.items()
                if key.startswith(EDGE) or key in ("node_id", "progress")
            }
            ids, progress, links = seen.pop("node_id"), seen.pop("progress"), seen
            asks, sinr = self.choose(links, ids, rates())
            asks &= progress < self.active_share
            needed = unscaled_power(links["power"][:, 0])
            levels = {
                "weights": torch.where(self._is_known(links), 1, self.stranger_weight),
                "power": inverting_level(scenario, needed, self.inversion),
                "bits": rates().best_level(sinr / 10 ** (self.margin_db / 10))[:, 0],
            }
            return one_partner(scenario, asks, levels).cpu()

        return act

    def choose(self, links: Links, ids: Tensor, rates: Rates) -> tuple[Tensor, Tensor]:
        """Whom it asks, ``[rows, k]``, and the SINR that it expects, ``[rows, 1, k]``."""
        slots = slice(1, 1 + links["mutual"].shape[-1])
        own = {name: each[:, :1] for name, each in links.items()}
        sinr, degree = _expected_sinr(own, rates), links["mutual"][:, None, slots].sum(-1)
        merit = self._merit(own, self._is_suspect(own), degree, sinr, rates)
        return best_slot(merit[:, 0], ids[:, slots]), sinr

    def _is_known(self, links: Links) -> Tensor:
        """Of its own neighbors, ``[rows, k]``."""
        return links["familiarity"][:, 0] > 0

    def _is_suspect(self, links: Links) -> Tensor:
        distance, is_known = links["distance"], links["familiarity"] > 0
        usual = distance.sum((1, 2), True) / is_known.sum((1, 2), True)
        is_far = (distance > self.max_distance) | (distance > self.max_ratio * usual)
        # A verdict is at most the weight that the message was given.
        return is_known & (is_far | (links["acceptance"] < self.stranger_weight / 2))

    def _merit(
        self, links: Links, is_suspect: Tensor, degree: Tensor, sinr: Tensor, rates: Rates
    ) -> Tensor:
        merit = links["sketch_distance"].logit(1e-6) + self.gain_weight * links["gain"]
        merit -= self.degree_weight * degree + self.recency_weight * links["recency"]
        if self.period:
            merit += 100 * (missed_rounds(links["recency"]) == self.period - 1)
        is_usable = (links["mutual"] > 0) & (links["power"] <= 0) & ~is_suspect
        if "interference" in links:
            merit += self.headroom_weight * sinr.minimum(_AMPLE * rates.sinr[..., -1]).log()
            is_usable &= sinr >= rates.sinr[..., 0] * 10 ** (self.min_headroom_db / 10)
        return torch.where(is_usable, merit, -torch.inf)


class LocalMatching(Pairing):
    """Each device runs the greedy matching on all that beacons relay, and plays its own part.

    It also shuns whomever most of the relayed records find suspect.
    """

    grid: ClassVar[dict[str, tuple[Any, ...]]] = {
        name: values for name, values in Pairing.grid.items() if name != "period"
    }

    def choose(self, links: Links, ids: Tensor, rates: Rates) -> tuple[Tensor, Tensor]:
        target = links["target"]
        peers = Peers.of(target, target >= 0)
        votes = (2 * self._is_suspect(links) - 1) * (links["familiarity"] > 0) * peers.exists
        against = torch.zeros_like(ids).scatter_add(1, peers.device.flatten(1), votes.flatten(1))
        is_suspect = self._is_suspect(links) | take(pad(against[:, 1:], (1, 0)) > 0, peers.device)
        degree, heard = take(links["mutual"].sum(-1), peers.device), _expected_sinr(links, rates)
        sent = peers.opposite(heard)
        merit = self._merit(links, is_suspect, degree, heard.minimum(sent), rates)
        return greedy_matching(peers, merit)[:, 0], sent[:, :1]

    def _is_known(self, links: Links) -> Tensor:
        node = links["target"].long().flatten(1)
        records = pad(torch.zeros_like(links["familiarity"][..., 0]), (0, 1))
        records.scatter_add_(1, node + 1, links["familiarity"].flatten(1))
        return records.gather(1, node[:, : links["target"].shape[-1]] + 1) > 0


def _expected_sinr(links: Links, rates: Rates) -> Tensor:
    """Of each neighbor's message, if all devices sent at p_max."""
    noise = unscaled_power(links["power"]) / rates.usual_snr
    return 1 / (noise + (unscaled_power(links["interference"]) if "interference" in links else 0))
