"""The architectures by name: `model_type` there, `model.architecture` here."""

from jaxbert.hub.architecture import Architecture
from jaxbert.hub.bert import Bert, DistilBert, Roberta, XlmRoberta

ARCHITECTURES: dict[str, Architecture] = {
    "bert": Bert(),
    "roberta": Roberta(),
    "xlm-roberta": XlmRoberta(),
    "distilbert": DistilBert(),
}
