"""Keeps Google's TPU library from looking for a cloud on a machine that has no TPU."""

import importlib.util
import os
from pathlib import Path

# Without the first, libtpu asks a cloud's metadata server. The others silence its errors.
WITHOUT_A_TPU = {"TPU_SKIP_MDS_QUERY": "1", "TPU_ACCELERATOR_TYPE": "v5litepod-8", "TPU_WORKER_HOSTNAMES": "localhost"}


def is_installed() -> bool:
    return importlib.util.find_spec("libtpu") is not None


def has_chips() -> bool:
    """By the device files through which it reaches them."""
    return any(any(Path("/dev").glob(pattern)) for pattern in ("accel[0-9]*", "vfio/[0-9]*"))


def keep_offline() -> None:
    """`plan` needs the library on laptops too, and there JAX loads it for every command."""
    if is_installed() and not has_chips():
        os.environ.update(WITHOUT_A_TPU | os.environ)
