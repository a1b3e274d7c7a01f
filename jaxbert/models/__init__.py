"""Flax modules, mathematics only, and the networks by name."""

from jaxbert.models.bert import BertConfig
from jaxbert.models.bert_relatives import DistilBertConfig, RobertaConfig, XlmRobertaConfig
from jaxbert.models.network import NetworkConfig

NETWORKS: dict[str, type[NetworkConfig]] = {
    "bert": BertConfig,
    "roberta": RobertaConfig,
    "xlm-roberta": XlmRobertaConfig,
    "distilbert": DistilBertConfig,
}
