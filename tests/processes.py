"""Real jaxbert processes, on loopback."""

import os
import socket
import subprocess
import sys
import time

PATIENCE = 400  # seconds; only a hang should ever reach it


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, *running):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        for process in running:
            assert process.poll() is None or condition(), process.err
        time.sleep(0.02)


class Process(subprocess.Popen):
    def __init__(self, command, log, environment):
        self._logs = log.with_suffix(".out"), log.with_suffix(".err")
        with self._logs[0].open("w") as out, self._logs[1].open("w") as err:
            super().__init__(list(map(str, command)), stdout=out, stderr=err, env=os.environ | environment)

    @property
    def out(self):
        return self._logs[0].read_text()

    @property
    def err(self):
        return self._logs[1].read_text()

    def ends_with(self, code):
        assert self.wait(PATIENCE) == code, self.err[-4000:]
        return self


class Processes:
    def __init__(self, folder):
        self._folder, self._started = folder, []

    def start(self, *command, **environment):
        self._started.append(Process(command, self._folder / f"process-{len(self._started)}", environment))
        return self._started[-1]

    def jaxbert(self, *arguments, **environment):
        return self.start(sys.executable, "-m", "jaxbert", *arguments, **{"JAX_NUM_CPU_DEVICES": "2"} | environment)

    def hosts(self, *commands, **environment):
        """One host of two devices for each command."""
        cluster = ["--coordinator", f"127.0.0.1:{free_port()}", "--num-processes", len(commands), "--process-id"]
        return [self.jaxbert(*command, *cluster, number, **environment) for number, command in enumerate(commands)]

    def end_all(self):
        for process in self._started:
            process.kill()
            process.wait()
