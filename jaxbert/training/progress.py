"""The lines that a training run prints."""

import datetime
from collections.abc import Mapping

from jaxbert import console


def show_training(step: int, steps: int, values: Mapping[str, float], seconds_left: float) -> None:
    console.say(
        f"step {step:>{len(f'{steps:,}')},}/{steps:,}  loss {values['loss']:.3f}  "
        f"{values['tokens_per_second']:,.0f} tokens/s  {values['utilisation']:.0%} of peak  "
        f"epoch {values['epoch']:.2f}  {datetime.timedelta(seconds=round(seconds_left))} left"
    )


def show_heldout(step: int, values: Mapping[str, float]) -> None:
    shown = (f"{name} {value:.3f}" if isinstance(value, float) else f"{name} {value}" for name, value in values.items())
    console.say(f"held-out at step {step:,}:  " + "  ".join(shown))
