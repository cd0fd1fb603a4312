"""The GPU that stands for each architecture, from NVIDIA's data sheets."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Gpu:
    name: str
    multiprocessors: int
    flops: float  # a second, on tensor cores, in 16 bits
    bandwidth: float  # bytes a second
    clock_ghz: float
    memory_gib: int
    l2_mib: int
    shared_kib: int  # in a multiprocessor
    threads: int = 2048  # in a multiprocessor
    lanes: int = 128  # float32 units in a multiprocessor


_GPUS = {
    "sm_70": Gpu("V100", 80, 125e12, 0.9e12, 1.53, 32, 6, 96, lanes=64),
    "sm_75": Gpu("T4", 40, 65e12, 0.32e12, 1.59, 16, 4, 64, threads=1024, lanes=64),
    "sm_80": Gpu("A100", 108, 312e12, 2.04e12, 1.41, 80, 40, 164, lanes=64),
    "sm_86": Gpu("A10", 72, 125e12, 0.6e12, 1.7, 24, 6, 100, threads=1536),
    "sm_87": Gpu("Jetson AGX Orin", 16, 43e12, 0.2e12, 1.3, 64, 4, 164, threads=1536),
    # No data sheet describes one, so this has Orin's speed and sm_86's smaller shared memory.
    "sm_88": Gpu("sm_88", 16, 43e12, 0.2e12, 1.3, 16, 4, 100, threads=1536),
    "sm_89": Gpu("L40S", 142, 362e12, 0.86e12, 2.52, 48, 96, 100, threads=1536),
    "sm_90": Gpu("H100", 132, 989e12, 3.35e12, 1.98, 80, 50, 228),
    "sm_100": Gpu("B200", 148, 2250e12, 8e12, 1.97, 180, 126, 228),
    "sm_103": Gpu("B300", 148, 2250e12, 8e12, 2.03, 288, 126, 228),
    # As announced; the clock and the caches are B300's.
    "sm_107": Gpu("Rubin", 224, 4000e12, 22e12, 2.03, 288, 126, 228),
    "sm_110": Gpu("Jetson Thor", 20, 258e12, 0.27e12, 1.57, 128, 32, 228, threads=1536),
    "sm_120": Gpu("RTX 5090", 170, 210e12, 1.79e12, 2.41, 32, 96, 100, threads=1536),
    "sm_121": Gpu("GB10", 48, 125e12, 0.27e12, 2.42, 128, 24, 100, threads=1536),
}


def capability(architecture: str) -> int:
    """86 for `sm_86`."""
    return int(architecture.removeprefix("sm_"))


def gpu(architecture: str | None) -> Gpu:
    """An unknown architecture is taken for the last one before it, and none at all for an H100."""
    own = capability(architecture or "sm_90")
    return _GPUS[max((a for a in _GPUS if capability(a) <= own), key=capability, default="sm_70")]


def target_config(architecture: str) -> str:
    """What XLA must know to compile with no device, as the text of a `GpuTargetConfigProto`."""
    it, (major, minor) = gpu(architecture), divmod(capability(architecture), 10)
    extension = "ACCELERATED_FEATURES" if major >= 9 else "NONE"
    return f"""
        platform_name: "CUDA"
        device_description_str: "NVIDIA {it.name}"
        dnn_version_info {{ major: 9 minor: 10 }}
        gpu_device_info {{
          cuda_compute_capability {{ major: {major} minor: {minor} feature_extension: {extension} }}
          core_count: {it.multiprocessors}  fpus_per_core: {it.lanes}
          clock_rate_ghz: {it.clock_ghz}
          threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: {it.threads}
          registers_per_block_limit: 65536  registers_per_core_limit: 65536
          shared_memory_per_block: 49152  shared_memory_per_core: {it.shared_kib * 1024}
          shared_memory_per_block_optin: {(it.shared_kib - 1) * 1024}
          block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
          l2_cache_size: {it.l2_mib * 2**20}  device_memory_size: {it.memory_gib * 2**30}
          memory_bandwidth: {it.bandwidth:.0f}
        }}
    """
