"""Pretrain BERT-family encoders in JAX. The names in `__all__` are the whole public API."""

import importlib
from typing import Any

from jaxbert import libtpu

__version__ = "0.1.0"

# Imported on first use, so that `jaxbert --help` and `prepare` never wait for JAX.
_HOMES = {
    "Model": "jaxbert.runs.model",
    "UserError": "jaxbert.errors",
    "configs": "jaxbert.workflows.configs",
    "demo": "jaxbert.workflows.demo",
    "distill": "jaxbert.workflows.distill",
    "evaluate": "jaxbert.workflows.evaluate",
    "export": "jaxbert.workflows.export",
    "fill_mask": "jaxbert.workflows.load",
    "finetune": "jaxbert.workflows.finetune",
    "glue": "jaxbert.workflows.glue",
    "inspect": "jaxbert.workflows.inspect",
    "load": "jaxbert.workflows.load",
    "plan": "jaxbert.workflows.plan",
    "predict": "jaxbert.workflows.predict",
    "prepare": "jaxbert.workflows.prepare",
    "pretrain": "jaxbert.workflows.pretrain",
    "report": "jaxbert.workflows.report",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxbert' has no attribute {name!r}")
    libtpu.keep_offline()
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
