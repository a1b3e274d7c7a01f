"""The trainer. It knows no system by name."""
