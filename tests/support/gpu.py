"""The real XLA:GPU compiler, for an H100 that is not there."""

import functools
import pathlib
import re
import tempfile

import jax
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

# NVIDIA's figures for the H100 SXM, as a GpuTargetConfigProto.
_H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472  l2_cache_size: 52428800
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  device_memory_size: 84942979072  memory_bandwidth: 3352320000000
}
"""


@functools.cache
def _sharding():
    jax.devices()  # loads the plugin
    topology = topologies.get_topology_desc(platform="cuda", target_config=_H100, topology="1x1x1")
    return NamedSharding(Mesh(topology.devices, ("gpu",)), PartitionSpec())


def on_h100(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=_sharding())


def streams_in_thunks(lowered):
    """The stream of each asynchronous region in what XLA would run. The annotation stays in the
    compiled text even when XLA ignores it, so only the thunks are evidence."""
    with tempfile.TemporaryDirectory() as folder:
        lowered.compile(compiler_options={"xla_dump_to": folder})
        thunks = min(pathlib.Path(folder).glob("*thunk_sequence*.txt")).read_text()
    return sorted(map(int, re.findall(r"kAsyncStart.*computation_stream\[(\d+)\]", thunks)))
