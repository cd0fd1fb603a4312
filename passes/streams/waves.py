"""Cutting a dependence graph into waves of independent branches, in about linear time.

XLA forks a region from the main stream and joins it there, so all synchronization is by waves. One
starts from every kernel that is ready. Each branch then takes whatever depends on it alone, up to
where it meets another. So a whole tower is one region, with one fork and one join.
"""

import collections
import dataclasses
import enum
import heapq
from collections.abc import Iterator, Sequence

from .costs import SYNC_SECONDS, Cost


class Kind(enum.Enum):
    PINNED = enum.auto()  # to the main stream
    LIGHT = enum.auto()  # goes along with its neighbours
    KERNEL = enum.auto()


@dataclasses.dataclass(frozen=True)
class Node:
    kind: Kind
    cost: Cost
    needs: frozenset[int]


@dataclasses.dataclass
class Branch:
    nodes: list[int] = dataclasses.field(default_factory=list)
    cost: Cost = dataclasses.field(default_factory=Cost)


def waves(nodes: Sequence[Node]) -> Iterator[list[Branch]]:
    """Each has two branches or more. What is in none has nothing to run beside."""
    users: list[list[int]] = [[] for _ in nodes]
    for index, node in enumerate(nodes):
        for need in node.needs:
            users[need].append(index)
    waiting = [len(node.needs) for node in nodes]
    ready = [index for index, count in enumerate(waiting) if not count]

    def finish(done: Sequence[int]) -> None:
        among = set(done)
        for user in (user for index in done for user in users[index] if user not in among):
            waiting[user] -= 1
            if not waiting[user]:
                ready.append(user)

    while ready:
        seeds = []
        while ready:
            if nodes[index := ready.pop()].kind is Kind.KERNEL:
                seeds.append(index)
            else:
                finish([index])
        if len(seeds) > 1:
            yield (branches := _grown(sorted(seeds), nodes, users, waiting))
            seeds = [index for branch in branches for index in branch.nodes]
        finish(seeds)


def _grown(
    seeds: list[int], nodes: Sequence[Node], users: list[list[int]], waiting: list[int]
) -> list[Branch]:
    """The shortest grows first. The last stops where it forks, which the next wave can use."""
    branches = [Branch() for _ in seeds]
    kernels = [[seed] for seed in seeds]  # that each could take next
    met: collections.Counter[tuple[int, int]] = collections.Counter()
    growing = [(0.0, number) for number in range(len(seeds))]
    longest = 0.0  # of those that have ended
    while growing:
        seconds, number = heapq.heappop(growing)
        branch = branches[number]
        if not growing and seconds >= longest and len(kernels[number]) > 1:
            break
        pending = [heapq.heappop(kernels[number])]
        while pending:
            branch.nodes.append(index := pending.pop())
            branch.cost += nodes[index].cost
            for user in users[index]:
                met[number, user] += 1
                if met[number, user] == waiting[user] and nodes[user].kind is Kind.LIGHT:
                    pending.append(user)
                elif met[number, user] == waiting[user] and nodes[user].kind is Kind.KERNEL:
                    heapq.heappush(kernels[number], user)
        if kernels[number]:
            heapq.heappush(growing, (branch.cost.seconds, number))
        else:
            longest = max(longest, branch.cost.seconds)
    return branches


def packed(branches: Sequence[Branch], streams: int) -> list[Branch]:
    """One for each stream that is used: the longest first, each to the shortest so far."""
    lanes = [Branch() for _ in range(min(streams, len(branches)))]
    loads = [(0.0, number) for number in range(len(lanes))]
    for branch in sorted(branches, key=lambda branch: -branch.cost.seconds):
        lane = lanes[number := loads[0][1]]
        lane.nodes += branch.nodes
        lane.cost += branch.cost
        heapq.heapreplace(loads, (lane.cost.seconds, number))
    return sorted(lanes, key=lambda lane: min(lane.nodes))


def seconds(lanes: Sequence[Branch]) -> tuple[float, float]:
    """In turn, and side by side."""
    total = sum((lane.cost for lane in lanes), Cost())
    longest = max(lane.cost.seconds for lane in lanes)
    return total.seconds, max(longest, total.busy) + SYNC_SECONDS * len(lanes)
