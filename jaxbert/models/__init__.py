"""Flax modules, mathematics only, and the networks by name."""

from jaxbert.models.albert import AlbertConfig
from jaxbert.models.bert import BertConfig
from jaxbert.models.bert_relatives import DistilBertConfig, RobertaConfig, XlmRobertaConfig
from jaxbert.models.electra import ElectraConfig
from jaxbert.models.modernbert import ModernBertConfig
from jaxbert.models.network import NetworkConfig
from jaxbert.models.xlnet import XLNetConfig

NETWORKS: dict[str, type[NetworkConfig]] = {
    "bert": BertConfig,
    "roberta": RobertaConfig,
    "xlm-roberta": XlmRobertaConfig,
    "distilbert": DistilBertConfig,
    "albert": AlbertConfig,
    "electra": ElectraConfig,
    "xlnet": XLNetConfig,
    "modernbert": ModernBertConfig,
}
