"""Every system, at a size for tests."""

from typing import NamedTuple

import jaxbert
from tests.tiny import NO_DROPOUT, tiny

# Packed rows of mixed lengths and whole words make every micro-batch's counts differ.
UNEVEN = {"rows.pack": True, "masking.unit": "word", "rows.short_probability": 0.5}


class System(NamedTuple):
    recipe: str
    overrides: dict
    exports_as: str

    def train(self, store, out, overrides):
        return jaxbert.pretrain(
            self.recipe, store.path, out, tiny(self.recipe) | NO_DROPOUT | self.overrides | overrides
        )


SYSTEMS = {
    "bert": System("bert/smoke", UNEVEN, "BertForPreTraining"),
    "roberta": System("roberta/smoke", {}, "RobertaForMaskedLM"),
    "albert": System(
        "albert/smoke", UNEVEN | {"model.embedding_size": 16, "model.sharing": "attention"}, "AlbertForPreTraining"
    ),
    "electra": System("electra/smoke", UNEVEN, "ElectraForPreTraining"),
    "xlnet": System("xlnet/smoke", {}, "XLNetLMHeadModel"),
}
