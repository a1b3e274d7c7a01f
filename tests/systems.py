"""Every system, at a size for tests."""

from typing import NamedTuple

import jaxbert
from tests.releases import save_release
from tests.tiny import NO_DROPOUT, TINY, tiny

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


class Student(System):
    """Its teacher is a random BERT of three layers."""

    def train(self, store, out, overrides):
        if not (teacher := store.path.with_name(f"teacher-{store.path.name}")).exists():
            save_release(teacher, "BertForMaskedLM", store.tokenizer.for_segments(2), num_hidden_layers=3)
        run = {key: value for key, value in TINY.items() if not key.startswith("model.")}
        return jaxbert.distill(
            self.recipe, teacher, out, run | NO_DROPOUT | self.overrides | overrides, data=store.path
        )


PRETRAINED = {
    "bert": System("bert/smoke", UNEVEN, "BertForPreTraining"),
    "roberta": System("roberta/smoke", {}, "RobertaForMaskedLM"),
    "albert": System(
        "albert/smoke", UNEVEN | {"model.embedding_size": 16, "model.sharing": "attention"}, "AlbertForPreTraining"
    ),
    "electra": System("electra/smoke", UNEVEN, "ElectraForPreTraining"),
    "xlnet": System("xlnet/smoke", {}, "XLNetLMHeadModel"),
    "modernbert": System("modernbert/smoke", {"model.window": 8}, "ModernBertForMaskedLM"),
}
SYSTEMS = PRETRAINED | {
    "tinybert": Student("tinybert/smoke", {"rows.pack": True, "rows.short_probability": 0.5}, "BertModel"),
    "distilbert": Student("distilbert/smoke", {"rows.pack": True, "model.num_layers": 2}, "DistilBertForMaskedLM"),
}
