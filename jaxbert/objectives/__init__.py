"""One file an objective, and the objectives by name."""

from jaxbert.objectives.base import ObjectiveConfig
from jaxbert.objectives.distilbert import DistilBertObjectiveConfig
from jaxbert.objectives.masked_lm import MaskedLMConfig
from jaxbert.objectives.permutation import PermutationConfig
from jaxbert.objectives.replaced_token import ReplacedTokenConfig
from jaxbert.objectives.sentence_pairs import NextSentenceConfig, SentenceOrderConfig
from jaxbert.objectives.tinybert import TinyBertConfig

OBJECTIVES: dict[str, type[ObjectiveConfig]] = {
    "masked_lm": MaskedLMConfig,
    "next_sentence": NextSentenceConfig,
    "sentence_order": SentenceOrderConfig,
    "replaced_token": ReplacedTokenConfig,
    "permutation": PermutationConfig,
    "tinybert": TinyBertConfig,
    "distilbert": DistilBertObjectiveConfig,
}
