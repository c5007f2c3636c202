"""Passes over whole rows: the messages in a device's used slots, and the samples of a batch."""

from typing import Any

import numpy as np

from cflenv.kernels.prefetch import prefetch
from cflenv.kernels.switch import Kernel


@Kernel
def combine(own: Any, own_weight: Any, pool: Any, row: Any, weights: Any, result: Any) -> None:
    totals = result.reshape(own.shape)
    for network, device in np.ndindex(own.shape[:2]):
        total, mine = totals[network, device], own[network, device]
        weight = own_weight[network, device]
        for index in range(len(total)):
            total[index] = weight * mine[index]
        if weight == 0:
            total[:] = 0
        for slot, share in enumerate(weights[network, device]):
            if share != 0:
                message = pool[network, row[network, device, slot]]
                for index in range(len(total)):
                    total[index] += share * message[index]


@Kernel
def distances(point: Any, pool: Any, row: Any, valid: Any, result: Any) -> None:
    result[:], gaps = np.inf, result.reshape(row.shape)
    for network, device, slot in np.ndindex(row.shape):
        if valid[network, device, slot]:
            mine, message = point[network, device], pool[network, row[network, device, slot]]
            total = point.dtype.type(0)
            for index in range(len(mine)):
                total += (message[index] - mine[index]) ** 2
            gaps[network, device, slot] = np.sqrt(total)


@Kernel
def offset_sums(
    own: Any, update: Any, limit: Any, pool: Any, row: Any, valid: Any, result: Any
) -> None:
    result[:], sums = 0, result.reshape((*row.shape, 4))
    none = own.dtype.type(0)
    for network, device, slot in np.ndindex(row.shape):
        if valid[network, device, slot]:
            mine, step = own[network, device], update[network, device]
            message, least = pool[network, row[network, device, slot]], limit[network, device, 0]
            square = on_idle = along_update = along_own = none
            for index in range(len(mine)):
                gap = message[index] - mine[index]
                square += gap * gap
                on_idle += gap * gap if abs(step[index]) < least else none
                along_update += gap * step[index]
                along_own += gap * mine[index]
            sums[network, device, slot] = square, on_idle, along_update, along_own


@Kernel
def step_by_signs(own: Any, pool: Any, row: Any, valid: Any, step_size: float, result: Any) -> None:
    for index, value in enumerate(own.ravel()):
        result[index] = value
    totals, step, none = result.reshape(own.shape), own.dtype.type(step_size), own.dtype.type(0)
    for network, device, slot in np.ndindex(row.shape):
        if valid[network, device, slot]:
            total, mine = totals[network, device], own[network, device]
            message = pool[network, row[network, device, slot]]
            for index in range(len(total)):
                gap = message[index] - mine[index]
                total[index] += (step if gap > 0 else none) - (step if gap < 0 else none)


@Kernel
def look_up(table: Any, index: Any, result: Any) -> None:
    rows = result.reshape(len(index), table.shape[1])
    for place in range(len(index)):
        prefetch(table[index[min(place + 4, len(index) - 1)]])
        row = table[index[place]]
        for column in range(len(row)):
            rows[place, column] = row[column]
