# RoBERTa's claim: new masks in every epoch. For a corpus small enough to give many.
extends: ablations/base
masking.mode: dynamic
