"""Membership inference on an intercepted model, by the loss of each candidate sample.

The attack is that of Yeom et al., *Privacy Risk in Machine Learning*.
"""

import torch
from torch import Tensor

from cflenv.common.types import Batch
from cflenv.envs.batched import BatchedEnv
from cflenv.learning.dealing import Shares
from cflenv.privacy.wiretap import Tapped

_NUM_MEMBERS, _NUM_OUTSIDERS = 256, 512


def membership_auc(env: BatchedEnv, tapped: Tapped, links: Tensor) -> Tensor:
    """For each link, the chance that a sample of the victim's has a lower loss than a test sample.

    The two are of one class, and where clients have test data of their own, of one client.
    Otherwise the attack would be credited for merely telling classes or clients apart.
    """
    devices, shares = env.simulation.devices, env.world.device_data
    network, victim = links.nonzero()[:, 0], tapped.view.sender[links]
    if not (len(victim) and isinstance(shares, Shares)):
        return torch.full(victim.shape, torch.nan)
    task, random = devices.task, tapped.random
    drawn = task.draw(shares, random, "members", env.num_honest, _NUM_MEMBERS)
    members = Batch(drawn.inputs[network, victim], drawn.targets[network, victim])
    picks = random.uniform("outsiders", env.num_honest, _NUM_OUTSIDERS)[network, victim].double()
    if shares.test_rows is None or shares.test_count is None:
        rows, has_outsiders = (picks * len(task.test.inputs)).long(), torch.tensor(True)
    else:
        count = shares.test_count[network, victim, None]
        rows = shares.test_rows[network, victim].gather(-1, (picks * count).long())
        has_outsiders = count[:, 0] > 0
    outsiders = Batch(task.test.inputs[rows], task.test.targets[rows])
    weights = devices.learner.weights(tapped.own[network, victim])
    inside, outside = (
        task.losses(devices.objective.outputs(weights, each.inputs), each.targets)
        for each in (members, outsiders)
    )
    is_pair = members.targets @ outsiders.targets.mT
    is_lower = ((outside[:, None] - inside[..., None]).sign().nan_to_num(0) + 1) / 2
    auc = (is_lower * is_pair).sum((1, 2)) / is_pair.sum((1, 2))
    return auc.where(has_outsiders, torch.nan)
