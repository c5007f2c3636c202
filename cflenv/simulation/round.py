"""One round of collaborative federated learning, in many networks at once."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from cflenv.action.controls import NO_CONTROLS, Controls
from cflenv.attacks.moves import Moves
from cflenv.common.neighbor_table import NeighborTable
from cflenv.common.randomness import Random
from cflenv.common.tensors import Tree
from cflenv.common.types import Exchange, Inbox, Update
from cflenv.network.clock import Outbox
from cflenv.network.graph import nearest_neighbors
from cflenv.network.links import LinkContext, Phase
from cflenv.network.mobility import Mobility, Motion
from cflenv.network.participation import Availability, Participation
from cflenv.network.physical_layer import PhysicalLayer
from cflenv.network.population import NUM_BYZANTINE, Network
from cflenv.network.power import Transfer
from cflenv.network.quantization import payload_bits
from cflenv.observation import no_reports, note_reports
from cflenv.privacy import Evidence
from cflenv.privacy.noise import noised
from cflenv.scenario import Scenario
from cflenv.simulation.adversary import Adversary
from cflenv.simulation.agents import AgentRows
from cflenv.simulation.bandwidth import sized_radio
from cflenv.simulation.devices import Devices, only_of
from cflenv.simulation.espionage import with_own_moves
from cflenv.simulation.footprint import check_fits
from cflenv.simulation.metrics import Metrics, PhaseLog
from cflenv.simulation.protocol import public_protocol
from cflenv.simulation.receivers import Receivers
from cflenv.simulation.reception import Reception
from cflenv.simulation.senders import Senders, altered
from cflenv.simulation.state import Result, State
from cflenv.simulation.variation import Drawn, Variation, applied


class Simulation:
    """A scenario's dynamics. It holds no state: its methods map states to new ones."""

    def __init__(
        self,
        scenario: Scenario,
        torch_device: torch.device,
        num_networks: int,
        own_keys: Sequence[str] = (),
    ) -> None:
        """Each network has its own value of the ``own_keys``, in place of the scenario's."""
        self.scenario = scenario
        self.torch_device = torch_device
        network, radio, clock = scenario.network, scenario.radio, scenario.clock
        rows = torch.arange(network.num_devices, device=torch_device)
        self.byzantine = rows >= network.num_honest
        self.devices = Devices(scenario, torch_device)
        check_fits(self.devices, num_networks, torch_device)
        self.variation = Variation(self.devices, own_keys)
        self.num_slots = scenario.links.num_slots(network)
        inbox_width = clock.inbox_width(self.num_slots, network.num_devices)
        self.senders = Senders(self.devices)
        self.receivers = Receivers(self.devices, inbox_width)
        self.protocol = public_protocol(self.devices, inbox_width)
        scenario.privacy.check(self.protocol)
        self.adversary = Adversary(self.devices, self.protocol, self.byzantine)
        self.reception = Reception(self.devices, self.protocol.least_message)
        self.payload_bits = self.devices.payload_bits
        num_operations = self.devices.num_operations if clock.flops else 0
        self.timing = clock.timing(network.round_s, radio.max_delay_s, num_operations)
        self.physical_layer = PhysicalLayer(
            scenario.channel,
            sized_radio(scenario, self.devices.num_weights),
            scenario.power,
            self.payload_bits,
            network.round_s,
            unlimited=rows >= scenario.num_agents,
            reciprocal="power" in scenario.action.controls,
        )
        self.availability = Availability(
            network,
            scenario.num_agents,
            scenario.mobility,
            scenario.power,
            clock,
            self.timing,
            self.variation.has_absentees,
        )
        self.metrics = Metrics(scenario, self.availability)

    def start(self, keys: list[int], episodes: Sequence[Scenario] = ()) -> State:
        """New episodes, each after its first local training; ``episodes`` has their own keys."""
        scenario, devices, network = self.scenario, self.devices, self.scenario.network
        key = torch.tensor(keys, device=self.torch_device)
        random = Random(key, torch.zeros_like(key))
        drawn = self.variation.drawn(episodes, self.torch_device)
        mobility, area = self._movement(drawn)
        motion, initial = mobility.start(area, random), devices.initial_message(random)
        models = initial[:, None].repeat(1, devices.num_learners, 1)
        own_loss = models.new_zeros(len(keys), scenario.num_agents)
        return self._prepare(
            models,
            moments=None,
            last_poisoned=None,
            last_moves=None,
            random=random,
            drawn=drawn,
            device_id=random.uniform("ids", network.num_devices).argsort(stable=True),
            motion=motion,
            participation=self.availability.start(
                self.variation.present(motion.present, drawn), random
            ),
            device_data=self.variation.deal(episodes, random),
            reports=no_reports(own_loss, network.num_devices, network.num_neighbors),
            own_loss=own_loss,
            mail=scenario.clock.no_mail(initial, network.num_devices, self.num_slots),
            neighbor_table=self.receivers.blank_table(models),
            replicas=self.reception.first_replicas(initial),
            beliefs=scenario.privacy.start(self.protocol, initial, random),
        )

    def step(
        self, state: State, scores: Tensor, controls: Controls = NO_CONTROLS
    ) -> tuple[State, Result]:
        """Play one round, given each agent's scores ``[networks, agents, k]`` and controls."""
        scenario, devices, random = self.scenario, self.devices, state.random
        participation, rows = state.participation, self.agent_rows(state)
        controls = self.senders.by_device(controls, rows)
        bits = self.senders.bits(controls)

        # Links form, and power and delay follow.
        phases = self.phases(state, scores)
        transfers = [self._transmit(state, *each, controls) for each in enumerate(phases)]
        if controls.noise is not None:
            state = self._with_noise(state, self.senders.noise(controls.noise, transfers, random))

        # Messages arrive, and each device aggregates.
        models, mail, neighbor_table = state.update.message, state.mail, state.neighbor_table
        logs = []
        for index, (phase, transfer) in enumerate(zip(phases, transfers, strict=True)):
            pool = self.adversary.outgoing(models, state.announcement, bits, random)
            models = self.senders.kept(models, bits, transfer, random)
            outbox = Outbox(
                index, pool, phase.peers, transfer, participation.ready_s, participation.listening
            )
            delivery, mail = scenario.clock(mail, outbox, self.timing)
            exchange, neighbor_table = self._aggregate(
                state, phase, delivery.inbox, models, neighbor_table, controls
            )
            models = exchange.outcome.model
            logs.append(PhaseLog(phase, transfer, delivery, exchange))

        # Leakage is scored, and the reward is taken.
        update = altered(state.update, logs[0].exchange.own)
        evidence = Evidence(update, [log.exchange for log in logs], random)
        leakage, beliefs = scenario.privacy(self.protocol, state.beliefs, evidence)
        weights = devices.learner.weights(models[:, : devices.num_agents])
        loss = devices.rewarded_loss(weights, state.device_data, random)
        max_power_w = applied(scenario.radio, "radio", state.drawn, num_axes=2).max_power_w
        reward, info = self.metrics(logs, leakage, loss, participation, max_power_w)

        # Devices move, come and go, and train, ready for the next round.
        honest = weights[:, : devices.num_honest]
        device_data = devices.task.advance(state.device_data, devices.objective, honest, random)
        random = Random(random.key, random.round + 1)
        mobility, area = self._movement(state.drawn)
        motion = mobility.move(state.motion, area, random)
        present = self.variation.present(motion.present, state.drawn)
        duration_s = self.timing.duration_s(len(logs))
        participation = self.availability.advance(
            participation, present, info["energy_j"], duration_s, random
        )
        next_state = self._prepare(
            models,
            moments=state.update.moments,
            last_poisoned=self.adversary.poisoned_models(state.announcement, evidence.exchanges),
            last_moves=state.announcement.moves,
            random=random,
            drawn=state.drawn,
            device_id=state.device_id,
            motion=motion,
            participation=participation,
            device_data=device_data,
            reports=state.reports,
            own_loss=loss,
            mail=mail,
            neighbor_table=neighbor_table,
            replicas=state.replicas,
            beliefs=beliefs,
        )
        return next_state, Result(rows.from_devices(reward), rows.results(info), evidence)

    def phases(self, state: State, scores: Tensor) -> list[Phase]:
        """The exchanges that these scores lead to."""
        scores, active = self.agent_rows(state).to_devices(scores), state.participation.active
        asks = self.adversary.asks(state.announcement, state.random)
        return self.scenario.links(
            LinkContext(
                state.neighbors, scores, active, state.device_id, self.byzantine, state.random, asks
            )
        )

    def agent_rows(self, state: State) -> AgentRows:
        return AgentRows(state.device_id, self.devices.num_agents, self.devices.num_honest)

    def mutual(self, state: State) -> Tensor:
        """The neighbors that could answer each agent's request, ``[networks, agents, k]``."""
        mutual = state.neighbors.mutual[:, : self.devices.num_agents]
        return self.agent_rows(state).from_devices(mutual)

    def physical_layer_in(self, state: State) -> PhysicalLayer:
        """The radio and the channel of these episodes."""
        return self._physical_layer(state.drawn)

    def test(self, state: State) -> dict[str, Tensor]:
        """Test results of the honest models as they were after the last aggregation."""
        results = self.devices.test(state.update.start, state.device_data, state.random)
        return self.agent_rows(state).results(results)

    def _physical_layer(self, drawn: Drawn) -> PhysicalLayer:
        layer = self.physical_layer
        if not drawn:
            return layer
        return replace(
            layer,
            channel=applied(layer.channel, "channel", drawn, num_axes=3),
            radio=applied(layer.radio, "radio", drawn, num_axes=3),
        )

    def _movement(self, drawn: Drawn) -> tuple[Mobility, Network]:
        return (
            applied(self.scenario.mobility, "mobility", drawn, num_axes=2),
            applied(self.scenario.network, "network", drawn, num_axes=2),
        )

    def _prepare(
        self,
        models: Tensor,
        moments: Tree,
        last_poisoned: Update | None,
        last_moves: Moves | None,
        random: Random,
        drawn: Drawn,
        device_id: Tensor,
        motion: Motion,
        participation: Participation,
        device_data: Tree,
        reports: NeighborTable,
        **kept: Tree,
    ) -> State:
        """Devices find their neighbors, train and report. The agents act on what results."""
        active, k = participation.active, self.scenario.network.num_neighbors
        neighbors = nearest_neighbors(motion.position_m, active, device_id, k)
        if self.scenario.network.shuffle_neighbors:
            neighbors = neighbors.sorted_by(random.uniform("slots", *neighbors.device.shape[1:]))
        update = self._train(models, moments, device_data, active, random)
        announcement = self.adversary.announce(
            update,
            last_poisoned,
            device_data,
            active,
            random,
            drawn.get(NUM_BYZANTINE),
            last_moves,
        )
        of_agents = neighbors.device[:, : self.devices.num_agents]
        reports, usual_loss = note_reports(reports, of_agents, announcement.loss, random.round)
        state = State(
            random=random,
            drawn=drawn,
            device_id=device_id,
            motion=motion,
            participation=participation,
            neighbors=neighbors,
            gains=self._physical_layer(drawn).gains(neighbors.device, motion.position_m, random),
            device_data=device_data,
            update=update,
            announcement=announcement,
            reports=reports,
            usual_loss=usual_loss,
            **kept,
        )
        return with_own_moves(self.scenario, state)

    def _train(
        self, models: Tensor, moments: Tree, device_data: Tree, active: Tensor, random: Random
    ) -> Update:
        update = self.devices.trained(models, moments, device_data, random)
        update = self.scenario.privacy.protect(self.protocol, update, random)
        if self.availability.is_always_full:
            return update
        return only_of(active[:, : self.devices.num_learners], update, moments)

    def _transmit(self, state: State, index: int, phase: Phase, controls: Controls) -> Transfer:
        layer = self.physical_layer_in(state)
        gains, position_m = state.gains, state.motion.position_m
        if phase.peers is not state.neighbors:
            gains = layer.gains(phase.peers.device, position_m, state.random)
        num_values, bits = self.devices.num_sent, controls.bits
        payload = None if bits is None else payload_bits(num_values, bits)
        return layer.transmit(
            phase, gains, position_m, state.random, payload, controls.power, index
        )

    def _with_noise(self, state: State, noise: Tensor) -> State:
        return replace(
            state,
            update=altered(state.update, noised(self.protocol, state.update.message, noise)),
            announcement=self.adversary.with_noise(state.announcement, noise),
        )

    def _aggregate(
        self,
        state: State,
        phase: Phase,
        inbox: Inbox,
        models: Tensor,
        neighbor_table: NeighborTable,
        controls: Controls,
    ) -> tuple[Exchange, NeighborTable]:
        receivers, random, active = self.receivers, state.random, state.participation.active
        context = receivers.context(state.update, state.device_data, random)
        memory = neighbor_table.read(inbox.sender[:, : self.devices.num_learners])
        rule = partial(
            receivers.rule.run,
            models,
            context=context,
            memory=memory,
            well_formed=self.devices.learner.well_formed,
            after_rule=phase.after_rule,
            weights=receivers.weights(controls.weights, state.neighbors.device, inbox.sender),
        )
        decoded = partial(
            self.reception.decoded, own=models, replicas=state.replicas, random=random
        )
        sent = self.adversary.tamper(
            inbox,
            lambda tried: rule(decoded(tried, keep=False)),
            state.update,
            state.announcement,
            state.device_data,
            active,
            self.senders.bits(controls),
            random,
        )
        received = decoded(sent, keep=True)
        outcome = self.reception.with_own_statistics(rule(received), models)
        notes = receivers.notes(memory, models, received, outcome, random)
        neighbor_table = neighbor_table.write(received.sender, received.valid, notes)
        return Exchange(models, inbox, received, outcome), neighbor_table
