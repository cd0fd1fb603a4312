"""The real XLA:GPU compiler, for an H100 that is not there."""

import functools
import pathlib
import re
import tempfile

import jax
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from hlopass.gpu import hardware


@functools.cache
def h100s(count=1):
    jax.devices()  # loads the plugin
    config, shape = hardware.target_config("sm_90"), f"1x1x{count}"
    topology = topologies.get_topology_desc(platform="cuda", target_config=config, topology=shape)
    return Mesh(topology.devices, ("gpu",))


def on_h100(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(h100s(), PartitionSpec()))


def streams_in_thunks(lowered):
    """The stream of each asynchronous region in what XLA would run. The annotation stays in the
    compiled text even when XLA ignores it, so only the thunks are evidence."""
    with tempfile.TemporaryDirectory() as folder:
        lowered.compile(compiler_options={"xla_dump_to": folder})
        thunks = min(pathlib.Path(folder).glob("*thunk_sequence*.txt")).read_text()
    return sorted(map(int, re.findall(r"kAsyncStart.*computation_stream\[(\d+)\]", thunks)))
