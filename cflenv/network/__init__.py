"""Where devices are, who can reach whom, and what sending costs."""

from cflenv.network import channel, clock, clusters, events, links, mobility, power, replay, streets
