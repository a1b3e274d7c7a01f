"""Scores an encoder without fine-tuning it, and says how sure a score is."""
