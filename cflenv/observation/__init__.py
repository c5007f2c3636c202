"""What a device may know when it chooses its links."""

from cflenv.observation.kinds import Bare, Full, Observation, Yang
from cflenv.observation.relayed import EDGE
from cflenv.observation.reports import no_reports, note_reports
from cflenv.observation.scales import MAX_OFFSET, box, missed_rounds, scaled_loss, unscaled_power
from cflenv.observation.surroundings import Sketches, Spectrum, Surroundings

__all__ = [
    "EDGE",
    "MAX_OFFSET",
    "Bare",
    "Full",
    "Observation",
    "Sketches",
    "Spectrum",
    "Surroundings",
    "Yang",
    "box",
    "missed_rounds",
    "no_reports",
    "note_reports",
    "scaled_loss",
    "unscaled_power",
]
