# BERT's sentence task.
extends: ablations/base
objective.name: next_sentence
rows.layout: segment_pairs
