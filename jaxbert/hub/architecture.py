"""How one kind of network is written down in `transformers`."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar

from jaxbert.hub.release import Release, Task
from jaxbert.hub.tensor_names import NameTable


class Architecture(abc.ABC):
    class_name: ClassVar[str]  # "Bert", as in BertModel
    prefix: ClassVar[str]  # of the encoder's tensors, in a model that has a head
    names: ClassVar[Mapping[str, str]]
    task_names: ClassVar[Mapping[str, Mapping[str, str]]]  # for each kind of task
    tied: ClassVar[Mapping[str, str]]  # a second name under which a release may hold a tensor, and the first

    @abc.abstractmethod
    def read_config(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Our `model` section from config.json. Raises a UserError for an option that we do not compute."""

    @abc.abstractmethod
    def write_config(self, release: Release) -> dict[str, Any]: ...

    def fit(self, release: Release) -> Release:
        """The same function, in a form that `transformers` can hold."""
        return release

    def table(self, task: Task | None) -> NameTable:
        return NameTable({**self.names, **(self.task_names[task.kind] if task else {})})
