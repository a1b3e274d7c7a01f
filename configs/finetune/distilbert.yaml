# What `finetune` uses for a DistilBERT: BERT's settings, since its paper gives none.
extends: finetune/bert
