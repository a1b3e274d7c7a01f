import pytest

import jaxbert
from jaxbert.training.loop import Loop


def pretrain_until(monkeypatch, step, *arguments, **options):
    """Stops as a crash would, just after logging `step`."""
    log = Loop._log

    def log_then_stop(self, window, done):
        log(self, window, done)
        if done == step:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "_log", log_then_stop)
        jaxbert.pretrain(*arguments, **options)
