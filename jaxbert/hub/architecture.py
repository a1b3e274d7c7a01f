"""How one kind of network is written down in `transformers`."""

from collections.abc import Mapping
from typing import Any, ClassVar

from jaxbert.errors import UserError
from jaxbert.hub.release import Release, TaskHead
from jaxbert.hub.tensor_names import NameTable

_ACTIVATIONS_OUT = {"gelu": "gelu", "gelu_tanh": "gelu_new", "relu": "relu"}
_ACTIVATIONS_IN = {theirs: ours for ours, theirs in _ACTIVATIONS_OUT.items()} | {
    "gelu_python": "gelu",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}
TOKEN_TASKS = {
    "TokenClassification": {"task_head/out": "classifier"},
    "QuestionAnswering": {"task_head/out": "qa_outputs"},
}


class Architecture:
    class_name: ClassVar[str]  # "Bert", as in BertModel
    prefix: ClassVar[str]  # of the encoder's tensors, in a model that has a head
    names: ClassVar[Mapping[str, str]]
    task_names: ClassVar[Mapping[str, Mapping[str, str]]]  # for each kind of task
    tied: ClassVar[Mapping[str, str]]  # a second name under which a release may hold a tensor, and the first
    keys: ClassVar[Mapping[str, tuple[str, Any]]]  # our key, and theirs with the default that it has there
    only_values: ClassVar[Mapping[str, Any]]  # options of which we compute one value
    companion: ClassVar[str | None] = None  # the subfolder of a second network

    def read_config(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Our `model` section from config.json. Raises a UserError for an option that we do not compute."""
        for key, value in self.only_values.items():
            if config.get(key) not in (None, value):
                raise UserError(f"{key}={config[key]} is not supported, only {value}.")
        values = {ours: config.get(theirs, default) for ours, (theirs, default) in self.keys.items()}
        if values["activation"] not in _ACTIVATIONS_IN:
            raise UserError(
                f"The activation {values['activation']} is not supported, only {', '.join(_ACTIVATIONS_IN)}."
            )
        return values | {"activation": _ACTIVATIONS_IN[values["activation"]]}

    def write_config(self, release: Release) -> dict[str, Any]:
        values = release.network.model_dump()
        values["activation"] = _ACTIVATIONS_OUT[values["activation"]]
        return {theirs: values[ours] for ours, (theirs, _) in self.keys.items()}

    def fit(self, release: Release) -> Release:
        """The same function, in a form that `transformers` can hold."""
        return release

    def split(self, release: Release) -> dict[str, Release]:
        """The networks to write, by subfolder."""
        return {"": release}

    def join(self, release: Release, companion: Release) -> Release:
        raise NotImplementedError

    def class_for(self, release: Release) -> str:
        if release.task:
            return self.task_class(release.task.kind)
        if "mlm_head" in release.params:
            return self.class_name + ("ForPreTraining" if "pair_head" in release.params else "ForMaskedLM")
        return self.class_name + ("ForNextSentencePrediction" if "pair_head" in release.params else "Model")

    def task_class(self, kind: str) -> str:
        return f"{self.class_name}For{kind}"

    def table(self, task: TaskHead | None) -> NameTable:
        return NameTable({**self.names, **(self.task_names[task.kind] if task else {})})
