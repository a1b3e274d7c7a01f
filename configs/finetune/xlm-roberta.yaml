# What `finetune` uses for an XLM-RoBERTa: RoBERTa's settings.
extends: finetune/roberta
