# RoBERTa's claim: rows from one document need no sentence task.
extends: ablations/base
rows.layout: halves
