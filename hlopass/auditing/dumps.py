"""Reads XLA's dumps: its thunks, which are what would run, their CUDA graphs, and the HLO."""

import dataclasses
import functools
import re
from collections.abc import Iterator

from ..ir.raw import STREAM_ANNOTATION

_THUNK = re.compile(r"( *)(\d+): (k\w+) *(?:\[[^\]]*\])? ?(.*)")
_LABEL = re.compile(r" *([\w ]+): *")
_NAMED = re.compile(r'profile_annotation: "(.*)"\s+thunk_id: (\d+)')
_GRAPH = re.compile(r"CreateCommandOperations(.*?)ExecutionGraph: (\d+) nodes.*?\n(.*?)\n\n", re.S)
_COMMAND = re.compile(r"command_executor\.cc:\d+\] (.*?) resources=\[", re.DOTALL)
_COMPUTATION = re.compile(r"(?:ENTRY )?%(\S+) .*\{")
_INSTRUCTION = re.compile(r" +(?:ROOT )?%(\S+) = .*? ([a-z][\w-]*)\((.*)")
# These launch nothing, and XLA names them after whatever is near.
_PLUMBING = ("parameter", "tuple", "get-tuple-element", "bitcast", "constant", "broadcast", "copy")


@dataclasses.dataclass(eq=False)
class Thunk:
    """`name` is its HLO instruction's. `bodies` has the thunks inside it, under each label."""

    kind: str
    name: str
    text: str
    is_marked: bool = False  # XLA forks streams of its own accord too
    bodies: list[tuple[str, list["Thunk"]]] = dataclasses.field(default_factory=list)

    @property
    def children(self) -> list["Thunk"]:
        return [thunk for _, body in self.bodies for thunk in body]


def thunks(sequence: str, metadata: str, hlo: "Hlo") -> list[Thunk]:
    names = {int(number): name for name, number in _NAMED.findall(metadata)}
    root, label = Thunk("", "", ""), None
    open_thunks = [(-1, root)]
    for line in sequence.splitlines():
        if found := _THUNK.fullmatch(line):
            indent, number, kind, text = len(found[1]), int(found[2]), found[3], found[4]
            while open_thunks[-1][0] >= indent:
                open_thunks.pop()
            parent, thunk = open_thunks[-1][1], Thunk(kind, names.get(number) or kind, text.strip())
            thunk.is_marked = (
                thunk.name in hlo.instructions and hlo.instructions[thunk.name].is_marked
            )
            if label is not None or not parent.bodies:
                parent.bodies.append((label or "", []))
            parent.bodies[-1][1].append(thunk)
            open_thunks.append((indent, thunk))
            label = None
        elif found := _LABEL.fullmatch(line):
            label = found[1].replace("_", " ")
    return root.children


@dataclasses.dataclass(eq=False)
class Graph:
    """For each node of a CUDA graph, its command's text and the nodes that it waits for."""

    commands: list[str]
    needs: list[list[int]]


def graphs(log: str) -> list[Graph]:
    found = []
    for commands, count, nodes in _GRAPH.findall(log):
        edges = re.findall(r"in=\[(.*?)\]", nodes)
        needs = [list(map(int, re.findall(r"id: (\d+)", text))) for text in edges]
        texts = [text.strip() for text in _COMMAND.findall(commands)]
        found += [Graph(texts, needs)] * (len(needs) == int(count))
    return found


@dataclasses.dataclass(frozen=True)
class Instruction:
    opcode: str
    op_name: str
    refers_to: list[str]  # operands and computations
    is_marked: bool


class Hlo:
    def __init__(self, text: str) -> None:
        self.computations: dict[str, list[str]] = {}
        self.instructions: dict[str, Instruction] = {}
        current: list[str] = []
        for line in text.splitlines():
            if found := _COMPUTATION.match(line):
                current = self.computations.setdefault(found[1], [])
            elif found := _INSTRUCTION.match(line):
                name, opcode, rest = found.groups()
                op_name = re.search(r'op_name="((?:\\.|[^"\\])*)"', rest)
                refers_to = re.findall(r"%([\w.-]+)", rest.partition(", metadata=")[0])
                self.instructions[name] = Instruction(
                    opcode, op_name[1] if op_name else "", refers_to, STREAM_ANNOTATION in rest
                )
                current.append(name)

    def op_names(self, name: str) -> Iterator[str]:
        """Those of the JAX operations that a kernel computes."""
        instruction = self.instructions.get(name)
        if instruction is not None and instruction.opcode == "fusion":
            for computation in instruction.refers_to:
                for inner in self.computations.get(computation, ()):
                    yield from self.op_names(inner)
        elif instruction is not None and instruction.opcode not in _PLUMBING:
            yield instruction.op_name

    @functools.cached_property
    def depths(self) -> dict[str, int]:
        """For each instruction, the most regions on a path that leads to it. So of two regions at
        one depth, neither needs the other."""
        found: dict[str, int] = {}
        for name, instruction in self.instructions.items():
            earlier = (found[other] for other in instruction.refers_to if other in found)
            found[name] = max(earlier, default=0) + (instruction.opcode == "async-done")
        return found
