"""One round of collaborative federated learning, in many networks at once."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from cflenv.adversary import Adversary, Announcement
from cflenv.common.memory import Notebook
from cflenv.common.randomness import Random
from cflenv.common.tensors import Tree, choose
from cflenv.common.types import Exchange, Inbox, Update
from cflenv.devices import Devices
from cflenv.footprint import check_fits
from cflenv.ledger import Ledger, PhaseLog
from cflenv.network.air import Air
from cflenv.network.channel import Gains
from cflenv.network.clock import Dispatch
from cflenv.network.graph import Peers, nearest_neighbors
from cflenv.network.links import Phase, Scene
from cflenv.network.mobility import Motion
from cflenv.network.power import Transfer
from cflenv.network.quantization import payload_bits, quantize
from cflenv.network.roster import Attendance, Roster
from cflenv.observation import Reports, Surroundings
from cflenv.privacy import Evidence
from cflenv.protocol import public_protocol
from cflenv.receivers import Receivers
from cflenv.scenario import Scenario


@dataclass(frozen=True)
class State:
    """All that changes. Every tensor has one row per network."""

    random: Random
    device_id: Tensor  # [networks, devices], the public ids: a fresh shuffle each episode
    motion: Motion
    attendance: Attendance
    neighbors: Peers
    gains: Gains  # to the neighbors
    holdings: Tree  # the data of each device
    update: Update  # the last local training, whose messages are about to be sent
    announcement: Announcement
    reports: Reports
    own_loss: Tensor  # [networks, honest], what the last reward was taken on; 0 at the start
    mail: Tree  # messages that are still under way
    notebook: Notebook
    known: Tree  # what receivers have learned about their senders


@dataclass(frozen=True)
class Result:
    """How a round went for each honest device, ``[networks, honest]``."""

    reward: Tensor
    info: dict[str, Tensor]
    evidence: Evidence


class Simulation:
    """A scenario's dynamics. It holds no state: its methods map states to new ones."""

    def __init__(self, scenario: Scenario, torch_device: torch.device, num_networks: int) -> None:
        self.scenario = scenario
        self.torch_device = torch_device
        network, radio, clock = scenario.network, scenario.radio, scenario.clock
        rows = torch.arange(network.num_devices, device=torch_device)
        self.byzantine = rows >= network.num_honest
        self.devices = Devices(scenario, torch_device)
        check_fits(self.devices, num_networks, torch_device)
        self.adversary = Adversary(self.devices, self.byzantine)
        self.num_slots = scenario.links.num_slots(network)
        inbox_width = clock.inbox_width(self.num_slots, network.num_devices)
        self.receivers = Receivers(self.devices, inbox_width)
        self.protocol = public_protocol(self.devices, inbox_width)
        scenario.privacy.check(self.protocol)
        self.payload_bits = payload_bits(self.devices.num_values, radio.bits_per_value)
        self.timing = clock.timing(network.round_s, radio.max_delay_s)
        self.air = Air(
            scenario.channel,
            radio,
            scenario.power,
            self.payload_bits,
            network.round_s,
            self.byzantine,
        )
        self.roster = Roster(network, scenario.mobility, scenario.power, clock, self.timing)
        self.ledger = Ledger(scenario, self.roster)

    def start(self, keys: list[int]) -> State:
        """New episodes, each after its first local training."""
        scenario, devices, network = self.scenario, self.devices, self.scenario.network
        key = torch.tensor(keys, device=self.torch_device)
        random = Random(key, torch.zeros_like(key))
        device_id = random.uniform("ids", network.num_devices).argsort(stable=True)
        motion = scenario.mobility.start(network, random)
        attendance = self.roster.start(motion.present, random)
        neighbors, gains = self._surroundings(motion, attendance.active, device_id, random)
        holdings = devices.task.deal(scenario.partition, network.num_devices, random)
        initial = devices.initial_message(random)
        models = initial[:, None].repeat(1, devices.num_learners, 1)
        update = self._train(models, holdings, attendance.active, random)
        announcement = self.adversary.announce(update, holdings, attendance.active, random)
        return State(
            random=random,
            device_id=device_id,
            motion=motion,
            attendance=attendance,
            neighbors=neighbors,
            gains=gains,
            holdings=holdings,
            update=update,
            announcement=announcement,
            reports=Reports.first(neighbors, announcement.loss, network.num_honest),
            own_loss=models.new_zeros(len(keys), network.num_honest),
            mail=scenario.clock.no_mail(initial, network.num_devices, self.num_slots),
            notebook=self.receivers.blank_notebook(models),
            known=scenario.privacy.start(self.protocol, initial, random),
        )

    def step(self, state: State, scores: Tensor) -> tuple[State, Result]:
        """Play one round, given each honest device's scores ``[networks, honest, k]``."""
        scenario, devices, random = self.scenario, self.devices, state.random
        attendance = state.attendance

        # Links form, power and delay follow, messages arrive, and each device aggregates.
        scene = Scene(
            state.neighbors, scores, attendance.active, state.device_id, self.byzantine, random
        )
        models, mail, notebook = state.update.message, state.mail, state.notebook
        logs = []
        for index, phase in enumerate(scenario.links(scene)):
            transfer = self._transmit(state, phase)
            pool = self.adversary.outgoing(models, state.announcement, random)
            pool = quantize(pool, scenario.radio.bits_per_value, random)
            dispatch = Dispatch(
                index, pool, phase.peers, transfer, attendance.ready_s, attendance.listening
            )
            delivery, mail = scenario.clock(mail, dispatch, self.timing)
            exchange, notebook = self._aggregate(state, phase, delivery.inbox, models, notebook)
            models = exchange.outcome.model
            logs.append(PhaseLog(transfer, delivery, exchange))

        # Leakage is scored, and the reward is taken.
        evidence = Evidence(state.update, [log.exchange for log in logs], random)
        leakage, known = scenario.privacy(self.protocol, state.known, evidence)
        weights = devices.honest_weights(models)
        loss = devices.rewarded_loss(weights, state.holdings, random)
        reward, info = self.ledger.settle(logs, leakage, loss, attendance)

        # Devices move, come and go, and train, ready for the next round.
        holdings = devices.task.advance(state.holdings, devices.objective, weights, random)
        random = Random(random.key, random.round + 1)
        motion = scenario.mobility.move(state.motion, scenario.network, random)
        duration_s = self.timing.duration_s(len(logs))
        attendance = self.roster.advance(
            attendance, motion.present, info["energy_j"], duration_s, random
        )
        neighbors, gains = self._surroundings(motion, attendance.active, state.device_id, random)
        update = self._train(models, holdings, attendance.active, random)
        announcement = self.adversary.announce(update, holdings, attendance.active, random)
        next_state = State(
            random=random,
            device_id=state.device_id,
            motion=motion,
            attendance=attendance,
            neighbors=neighbors,
            gains=gains,
            holdings=holdings,
            update=update,
            announcement=announcement,
            reports=state.reports.then(neighbors, announcement.loss),
            own_loss=loss,
            mail=mail,
            notebook=notebook,
            known=known,
        )
        return next_state, Result(reward, info, evidence)

    def observe(self, state: State) -> dict[str, Tensor]:
        """Each honest device's observation, ``[networks, honest, ...]``."""
        scenario, network = self.scenario, self.scenario.network
        gain = state.gains.estimate[:, : network.num_honest]
        surroundings = Surroundings(
            num_honest=network.num_honest,
            neighbors=state.neighbors,
            device_id=state.device_id,
            position_m=state.motion.position_m,
            present=state.attendance.active,
            reported_loss=state.announcement.loss,
            usual_loss=state.reports.usual_loss,
            own_loss=state.own_loss,
            gain=gain,
            budget_share=self.air.budget_share(gain, network.num_top_half),
            charge=state.attendance.charge,
            notebook=state.notebook,
            round=state.random.round,
            num_rounds=scenario.num_rounds,
        )
        return scenario.observation(surroundings)

    def test(self, state: State) -> dict[str, Tensor]:
        """Test results of the honest models as they were after the last aggregation."""
        return self.devices.test(state.update.start, state.holdings, state.random)

    def _surroundings(
        self, motion: Motion, active: Tensor, device_id: Tensor, random: Random
    ) -> tuple[Peers, Gains]:
        k = self.scenario.network.num_neighbors
        neighbors = nearest_neighbors(motion.position_m, active, device_id, k)
        return neighbors, self.air.gains(neighbors.device, motion.position_m, random)

    def _train(self, models: Tensor, holdings: Tree, active: Tensor, random: Random) -> Update:
        batch = self.adversary.poison(self.devices.draw(holdings, random), random)
        update = self.devices.train(models, batch, random)
        update = self.scenario.privacy.protect(self.protocol, update, random)
        if self.roster.is_always_full:
            return update
        trained = active[:, : self.devices.num_learners]
        return replace(update, message=choose(trained, update.message, update.start))

    def _transmit(self, state: State, phase: Phase) -> Transfer:
        gains, position_m = state.gains, state.motion.position_m
        if phase.peers is not state.neighbors:
            gains = self.air.gains(phase.peers.device, position_m, state.random)
        return self.air.transmit(phase, gains, position_m, state.random)

    def _aggregate(
        self, state: State, phase: Phase, inbox: Inbox, models: Tensor, notebook: Notebook
    ) -> tuple[Exchange, Notebook]:
        receivers, random, active = self.receivers, state.random, state.attendance.active
        context = receivers.context(state.update, state.holdings, random)
        memory = notebook.read(inbox.sender[:, : self.devices.num_learners])
        rule = partial(receivers.aggregate, models, context, memory, phase.adopt_from)
        received = self.adversary.tamper(inbox, rule, state.update, active, random, state.holdings)
        outcome = rule(received)
        notes = receivers.notes(memory, models, received, outcome, random)
        notebook = notebook.write(received.sender, received.valid, notes)
        return Exchange(models, inbox, received, outcome), notebook
