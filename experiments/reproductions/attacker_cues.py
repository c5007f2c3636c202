"""A classifier that sees all about a neighbor but its message's weights and the rule's verdict."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy.stats import mannwhitneyu
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cosine_similarity

from cflenv.action import as_scores
from cflenv.common.tensors import take
from cflenv.common.torch_settings import standard_settings
from cflenv.envs.batched import BatchedEnv, Observations
from cflenv.envs.conversion import Arrays, to_rows
from cflenv.policies.baselines.baseline import first_hop
from cflenv.policies.baselines.simple import Random
from cflenv.policies.players import PolicyLike, as_player
from cflenv.scenario import Scenario

_PER_LINK = (
    "mutual",
    "neighbor_id",
    "gain",
    "power",
    "usual_loss",
    "linked",
    "recency",
    "familiarity",
    "age",
)

# The first two columns set a message's precisions against the receiver's, which are what its rule
# made of earlier messages. The last one takes other rows.
_CUES = {"own row": slice(2, -1), "all rows": slice(2, None), "and the rule's result": slice(None)}


def one_end_asks(observations: Arrays) -> np.ndarray:
    """A convention under which no link forms, unless the other end does not keep to it."""
    east = first_hop(observations, "position")[..., 0] > 0
    return np.where(east == (observations["progress"] < 0.5), 1.0, -1.0)


POLICIES: dict[str, PolicyLike] = {
    "random": Random(),
    "one end asks": one_end_asks,
    # Whom it has linked to lately repeats the rule's verdicts, so this is no fair cue.
    "trust": "trust",
}


@standard_settings()
def detection_auc(policy: PolicyLike, scenario: Scenario, num_episodes: int) -> dict[str, float]:
    """The area under the ROC curve on unseen episodes, for each set of cues."""
    (training, labels), (test, is_attacker) = (
        map(
            torch.cat,
            zip(*_samples(policy, scenario, range(num_episodes), evaluation), strict=True),
        )
        for evaluation in (False, True)
    )
    aucs = {}
    for name, columns in _CUES.items():
        suspicion = _classify(training[:, columns], labels, test[:, columns])
        attackers, others = suspicion[is_attacker], suspicion[~is_attacker]
        aucs[name] = float(mannwhitneyu(attackers, others).statistic) / (
            len(attackers) * len(others)
        )
    return aucs


def _samples(
    policy: PolicyLike, scenario: Scenario, seeds: Sequence[int], evaluation: bool
) -> Iterator[tuple[Tensor, Tensor]]:
    """Per round, the cues on each honest device's mutual neighbors, and which of these attack."""
    env = BatchedEnv(scenario, len(seeds), evaluation=evaluation)
    act, observations = as_player(policy).begin(env), env.reset(seeds)
    honest = slice(env.num_honest)
    while not env.finished.any():
        rows, neighbor = env.simulation.agent_rows(env.world), env.world.neighbors.device[:, honest]
        scores = as_scores(
            act(to_rows(observations)), (len(seeds) * env.num_agents, neighbor.shape[-1])
        )
        scores = scores.unflatten(0, (len(seeds), -1))
        observed = rows.to_devices(_observed(observations, scores))[:, honest]
        is_mutual = env.world.neighbors.mutual[:, honest]
        observations = env.step(scores).observations
        yield (
            torch.cat([_received(env), observed], -1)[is_mutual],
            neighbor[is_mutual] >= env.num_honest,
        )


def _observed(seen: Observations, scores: Tensor) -> Tensor:
    """The last column alone takes other rows: whether one of them reports the neighbor's loss."""
    neighbors = slice(1, 1 + scores.shape[-1])
    own_loss, loss, usual = seen["loss"][..., :1], seen["loss"][..., neighbors], seen["usual_loss"]
    columns = torch.broadcast_tensors(
        *(seen[key].float() for key in _PER_LINK),
        *seen["position"][:, :, neighbors].unbind(-1),
        seen["adjacency"][..., neighbors].sum(-2),
        loss,
        loss - own_loss,
        usual - usual.mean(-1, keepdim=True),
        seen["progress"],
        scores,
        (loss[..., None] == own_loss[:, None, None, :, 0]).any(-1).float(),
    )
    return torch.stack(columns, -1)


def _received(env: BatchedEnv) -> Tensor:
    """Whether a message came, and how its precisions compare with the receiver's."""
    assert env.evidence is not None
    (exchange,) = env.evidence.exchanges
    inbox = exchange.received.of(slice(env.num_honest))
    own = exchange.own[:, : env.num_honest, None].chunk(2, -1)[1]
    theirs = take(inbox.pool.chunk(2, -1)[1], inbox.row)
    size, gap = theirs.norm(dim=-1), (theirs - own).norm(dim=-1)
    own_size = own.norm(dim=-1)
    related = [gap / own_size, cosine_similarity(theirs, own, -1)]
    columns = [*related, inbox.valid, gap == 0, size.log(), (size / own_size).log()]
    return torch.where(inbox.valid[..., None], torch.stack(columns, -1), 0)


def _classify(training: Tensor, labels: Tensor, test: Tensor) -> Tensor:
    mean, deviation = training.mean(0), training.std(0).clamp(min=1e-6)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = nn.Sequential(
            nn.Linear(len(mean), 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)
        )
        optimizer = torch.optim.Adam(network.parameters(), 2e-3)
        # About eight passes.
        for rows in torch.randint(len(labels), (len(labels) // 64 + 1, 512)):
            optimizer.zero_grad()
            logits = network((training[rows] - mean) / deviation)[:, 0]
            binary_cross_entropy_with_logits(logits, labels[rows].float()).backward()
            optimizer.step()
    return network((test - mean) / deviation)[:, 0].detach().double()
