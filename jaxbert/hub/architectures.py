"""The architectures by name: `model_type` there, `model.architecture` here."""

from jaxbert.hub.albert import Albert
from jaxbert.hub.architecture import Architecture
from jaxbert.hub.bert import Bert, DistilBert, Roberta, XlmRoberta
from jaxbert.hub.electra import Electra
from jaxbert.hub.modernbert import ModernBert
from jaxbert.hub.xlnet import XLNet

ARCHITECTURES: dict[str, Architecture] = {
    "bert": Bert(),
    "roberta": Roberta(),
    "xlm-roberta": XlmRoberta(),
    "distilbert": DistilBert(),
    "albert": Albert(),
    "electra": Electra(),
    "xlnet": XLNet(),
    "modernbert": ModernBert(),
}
