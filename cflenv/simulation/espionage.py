"""What attackers that are agents see of a state, and how their moves get into it."""

from dataclasses import replace

from torch import Tensor

from cflenv.attacks.moves import Moves, View
from cflenv.common.tensors import map_tree, take
from cflenv.scenario import Scenario
from cflenv.simulation.state import State


def sights(scenario: Scenario, state: State) -> Tensor:
    """Each attacker's observation of each neighbor, ``[networks, byzantine, k, sights]``."""
    neighbors, round = state.neighbors, state.random.round[:, None, None]
    num_honest, device = scenario.network.num_honest, neighbors.device
    notes = state.neighbor_table.read(device)
    honest_links = ((notes["heard_round"] == round - 1) & (device < num_honest)).sum(-1)
    theirs = {
        name: neighbors.opposite(notes[name]) * neighbors.mutual
        for name in ("verdict", "acceptance")
    }
    of_all = View(
        round=(round / scenario.num_rounds).expand_as(device),
        accomplice=device >= num_honest,
        mutual=neighbors.mutual,
        loss=take(state.announcement.loss, device) / state.update.loss[..., None],
        notes={name: notes[name] for name in ("num_messages", "distance")},
        their_notes=theirs,
        honest_links=take(honest_links, device),
    )
    return scenario.attack.see(map_tree(lambda values: values[:, num_honest:], of_all))


def with_moves(state: State, parts: Tensor) -> State:
    """The state in which the attackers make the moves ``[networks, byzantine, k, parts]``."""
    num_honest = state.neighbors.device.shape[1] - parts.shape[1]
    neighbor = state.neighbors.device[:, num_honest:]
    moves = Moves(neighbor, neighbor < num_honest, parts.nan_to_num(0).clamp(-1, 1))
    return replace(state, announcement=replace(state.announcement, moves=moves))


def with_own_moves(scenario: Scenario, state: State) -> State:
    """The moves of the scenario's attack, if it has any. An environment may replace them."""
    if not (scenario.attack.has_moves and scenario.network.num_byzantine):
        return state
    return with_moves(state, scenario.attack.move(sights(scenario, state)))
