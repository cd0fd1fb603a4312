"""Compiles a training step for an H100 that need not be there, under jax.jit and under hlopass.

python tools/footprints.py [--pipeline PASSES]
"""

import argparse
import itertools

import jax
from jax.sharding import AxisType
from workloads import training

import hlopass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pipeline", default="outline-attention,outline-gemms")
    pipeline = parser.parse_args().pipeline
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    mesh = jax.make_mesh((2, 2), ("data", "model"), axis_types=(AxisType.Auto,) * 2)
    for scanned, layout in itertools.product((False, True), ("one device", "tensor", "fully")):
        step, args = training.train_step(scanned=scanned)
        options = (
            {} if layout == "one device" else training.shardings(args, mesh, layout == "fully")
        )
        ours = hlopass.jit(
            step, pipeline=pipeline, target="sm_90", donate_argnums=(0, 1), **options
        )
        left = [r for r in hlopass.explain(ours, *args).declined if r.rule == "gemm-to-cutile"]
        print(
            f"{'scanned' if scanned else 'plain'}, {layout}: {len(left)} products are left to XLA"
        )
        print(hlopass.audit(ours, *args), flush=True)


if __name__ == "__main__":
    main()
