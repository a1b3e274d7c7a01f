"""Flax modules, mathematics only, and the networks by name."""

from jaxbert.models.bert import BertConfig, RobertaConfig
from jaxbert.models.network import NetworkConfig

NETWORKS: dict[str, type[NetworkConfig]] = {"bert": BertConfig, "roberta": RobertaConfig}
