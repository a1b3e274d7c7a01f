"""Pretrain BERT-family encoders in JAX. The names in `__all__` are the whole public API."""

import importlib
from typing import Any

from jaxbert import libtpu

__version__ = "0.1.0"

# Imported on first use, so that `jaxbert --help` and `prepare` never wait for JAX.
_HOMES = {
    "Model": "jaxbert.model",
    "UserError": "jaxbert.errors",
    "compare": "jaxbert.commands.compare",
    "configs": "jaxbert.commands.configs",
    "demo": "jaxbert.commands.demo",
    "distill": "jaxbert.commands.distill",
    "embed": "jaxbert.commands.embed",
    "evaluate": "jaxbert.commands.evaluate",
    "export": "jaxbert.commands.export",
    "fill_mask": "jaxbert.commands.load",
    "finetune": "jaxbert.commands.finetune",
    "glue": "jaxbert.commands.glue",
    "inspect": "jaxbert.commands.inspect",
    "load": "jaxbert.commands.load",
    "plan": "jaxbert.commands.plan",
    "predict": "jaxbert.commands.predict",
    "prepare": "jaxbert.commands.prepare",
    "pretrain": "jaxbert.commands.pretrain",
    "report": "jaxbert.commands.report",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxbert' has no attribute {name!r}")
    libtpu.keep_offline()
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
