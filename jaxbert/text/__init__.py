"""From files to tokens. No JAX."""
