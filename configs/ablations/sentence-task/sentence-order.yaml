# ALBERT's sentence task.
extends: ablations/base
objective.name: sentence_order
rows.layout: ordered_pairs
