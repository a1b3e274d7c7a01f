"""The run folder, and what a MODEL argument opens."""
