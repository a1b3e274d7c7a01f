"""One file an objective, and the objectives by name."""

from jaxbert.objectives.base import ObjectiveConfig
from jaxbert.objectives.masked_lm import MaskedLMConfig
from jaxbert.objectives.next_sentence import NextSentenceConfig

OBJECTIVES: dict[str, type[ObjectiveConfig]] = {"masked_lm": MaskedLMConfig, "next_sentence": NextSentenceConfig}
