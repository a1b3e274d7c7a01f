# Against it: the same masks in every epoch.
extends: ablations/base
masking.mode: static
masking.copies: 1
