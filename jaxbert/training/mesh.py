"""Where arrays live: a (data, fsdp, tensor) mesh, and the rules that map axis names onto it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from pydantic import PositiveInt

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.settings import Settings

BATCH_AXES = ("data", "fsdp")
RULES = {"embed": "fsdp", "heads": "tensor", "mlp": "tensor", "vocab": "tensor"}


class MeshConfig(Settings):
    data: PositiveInt | None = None  # all the devices that the other two leave
    fsdp: PositiveInt = 1
    tensor: PositiveInt = 1


class Mesh:
    def __init__(self, config: MeshConfig) -> None:
        devices = jax.devices()
        shape = (config.data or max(1, len(devices) // (config.fsdp * config.tensor)), config.fsdp, config.tensor)
        self.size = int(np.prod(shape))
        self._name = " x ".join(
            f"mesh.{axis}={size}" for axis, size in zip(MeshConfig.model_fields, shape, strict=True)
        )
        if self.size > len(devices):
            raise UserError(
                f"{self._name} needs {self.size} devices, and JAX finds {len(devices)} "
                f"({devices[0].device_kind}). Make the mesh smaller."
            )
        if self.size < len(devices):
            console.warn(f"{self._name} leaves {len(devices) - self.size} of {len(devices)} devices idle.")
        self._mesh = jax.make_mesh(shape, (*BATCH_AXES, "tensor"), (AxisType.Auto,) * 3, devices=devices[: self.size])
        self.device = devices[0]
        self.row_shards = shape[0] * shape[1]
        self.replicated = NamedSharding(self._mesh, PartitionSpec())
        self.rows = NamedSharding(self._mesh, PartitionSpec(BATCH_AXES))

    def __str__(self) -> str:
        return f"{self.size} x {self.device.device_kind}" + (f" ({self._name})" if self.size > 1 else "")

    def check_batch(self, batch_size: int, accumulation: int) -> None:
        unit = self.row_shards * accumulation
        if batch_size % unit:
            nearest = [size for size in (batch_size // unit * unit, (batch_size // unit + 1) * unit) if size]
            raise UserError(
                f"train.batch_size={batch_size} cannot be divided among {self.row_shards} devices "
                f"(mesh.data x mesh.fsdp) and train.accumulation={accumulation}. Use a multiple of {unit}, "
                f"such as {' or '.join(map(str, nearest))}, or change the mesh or the accumulation."
            )

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Makes the axis names on activations take effect. For use inside a jitted function."""
        with (
            jax.sharding.use_abstract_mesh(self._mesh.abstract_mesh),
            nn.logical_axis_rules([("batch", BATCH_AXES), *RULES.items()]),
        ):
            yield

    def shardings(self, boxed_params: Any) -> Any:
        """An axis that the mesh does not divide stays whole."""

        def sharding(box: nn.Partitioned) -> NamedSharding:
            axes = [RULES.get(name or "") for name in box.names]
            fitting = (
                axis if axis and size % self._mesh.shape[axis] == 0 else None
                for axis, size in zip(axes, box.value.shape, strict=True)
            )
            return NamedSharding(self._mesh, PartitionSpec(*fitting))

        return map_boxes(sharding, boxed_params)

    def put_rows(self, build: Callable[[np.ndarray], Any], batch_size: int) -> Any:
        """A global batch, of which this host builds only its own rows."""
        is_local = np.zeros(batch_size, bool)
        for index in self.rows.addressable_devices_indices_map((batch_size,)).values():
            is_local[index] = True

        def put(local: np.ndarray) -> jax.Array:
            return jax.make_array_from_process_local_data(self.rows, local, (batch_size, *local.shape[1:]))

        return jax.tree.map(put, build(np.flatnonzero(is_local)))

    def zero_rows(self, shapes: Any) -> Any:
        return jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype, device=self.rows), shapes)


def map_boxes(function: Callable[..., Any], boxed_params: Any, *trees: Any) -> Any:
    return jax.tree.map(function, boxed_params, *trees, is_leaf=lambda node: isinstance(node, nn.Partitioned))
