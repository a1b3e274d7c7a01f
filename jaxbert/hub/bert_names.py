"""What `transformers` calls the tensors of BERT and its relatives."""


def _encoder(prefix: str) -> dict[str, str]:
    layer = f"{prefix}.encoder.layer.{{}}"
    return {
        "encoder/embeddings/tokens": f"{prefix}.embeddings.word_embeddings.weight",
        "encoder/embeddings/positions": f"{prefix}.embeddings.position_embeddings.weight",
        "encoder/embeddings/segments": f"{prefix}.embeddings.token_type_embeddings.weight",
        "encoder/embeddings/norm": f"{prefix}.embeddings.LayerNorm",
        "encoder/layers/query": f"{layer}.attention.self.query",
        "encoder/layers/key": f"{layer}.attention.self.key",
        "encoder/layers/value": f"{layer}.attention.self.value",
        "encoder/layers/attention_out": f"{layer}.attention.output.dense",
        "encoder/layers/attention_norm": f"{layer}.attention.output.LayerNorm",
        "encoder/layers/mlp_in": f"{layer}.intermediate.dense",
        "encoder/layers/mlp_out": f"{layer}.output.dense",
        "encoder/layers/mlp_norm": f"{layer}.output.LayerNorm",
        "pooler/dense": f"{prefix}.pooler.dense",
    }


BERT = _encoder("bert") | {
    "mlm_head/transform": "cls.predictions.transform.dense",
    "mlm_head/norm": "cls.predictions.transform.LayerNorm",
    "mlm_head/bias": "cls.predictions.bias",
    "pair_head/out": "cls.seq_relationship",
}

ROBERTA = _encoder("roberta") | {
    "mlm_head/transform": "lm_head.dense",
    "mlm_head/norm": "lm_head.layer_norm",
    "mlm_head/bias": "lm_head.bias",
}
