"""A queued resource of Cloud TPU slices, through gcloud."""

import functools
import json
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

OWNER_LABEL = "jaxbert-owner"
_PATIENCE_SECONDS = 1800


class LaunchError(Exception):
    """The user must act."""


class GcloudError(LaunchError):
    """It may work the next time."""


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Description:
    state: str
    labels: dict[str, str]
    slices: int
    reason: str
    is_users_wish: bool  # the state, which may be that of a deletion


@dataclass(frozen=True)
class Slices:
    name: str
    zone: str
    project: str | None
    dry_run: bool

    def describe(self) -> Description | None:
        try:
            found = json.loads(self._gcloud("queued-resources", "describe", self.name, "--format=json") or "null")
        except GcloudError as error:
            if "NOT_FOUND" in str(error):
                return None
            raise
        if not found:
            return None
        spec, state = found["tpu"]["nodeSpec"][0], found["state"]
        slices = spec.get("multisliceParams", {}).get("nodeCount", len(found["tpu"]["nodeSpec"]))
        reason = state.get("failedData", {}).get("error", {}).get("message", "")
        return Description(
            state["state"], spec["node"].get("labels", {}), slices, reason, state.get("stateInitiator") == "USER"
        )

    @functools.cached_property
    def owner(self) -> str:
        """Whom gcloud is logged in as, as a label can spell it."""
        account = self._call(["gcloud", "config", "get", "account"]).strip() or "ACCOUNT"
        return re.sub(r"[^a-z0-9_-]", "_", account.lower())[:63]

    def create(self, slices: int, labels: dict[str, str], flags: list[str]) -> None:
        nodes = [f"--node-id={self.name}"] if slices == 1 else [f"--node-count={slices}", f"--node-prefix={self.name}"]
        labelled = ",".join(f"{key}={value}" for key, value in labels.items())
        self._gcloud("queued-resources", "create", self.name, *nodes, f"--labels={labelled}", *flags)

    def delete(self) -> None:
        say(f"Deleting {self.name}.")
        self._gcloud("queued-resources", "delete", self.name, "--force")

    def describe_nodes(self, slices: int) -> list[dict[str, Any]]:
        described = (self._gcloud("tpu-vm", "describe", node, "--format=json") for node in self._nodes(slices))
        return [json.loads(text or "{}") for text in described]

    def copy(self, slices: int, file: str) -> None:
        """To every worker's home folder."""
        for node in self._nodes(slices):
            self._gcloud("tpu-vm", "scp", file, f"{node}:", "--worker=all")

    def run(self, slices: int, command: str) -> str:
        """What every worker prints."""
        return "".join(
            self._gcloud("tpu-vm", "ssh", node, "--worker=all", f"--command={command}") for node in self._nodes(slices)
        )

    def _nodes(self, slices: int) -> list[str]:
        return [self.name] if slices == 1 else [f"{self.name}-{number}" for number in range(slices)]

    def _gcloud(self, *words: str) -> str:
        project = [f"--project={self.project}"] if self.project else []
        return self._call(["gcloud", "compute", "tpus", *words, f"--zone={self.zone}", *project, "--quiet"])

    def _call(self, command: list[str]) -> str:
        if self.dry_run:
            print(shlex.join(command), flush=True)
            return ""
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_PATIENCE_SECONDS,
            )
        except FileNotFoundError:
            raise LaunchError("gcloud is not on the PATH. Install the Google Cloud CLI, or see --dry-run.") from None
        except subprocess.TimeoutExpired:
            raise GcloudError(f"`{' '.join(command[:5])}` gave no answer.") from None
        if done.returncode:
            raise GcloudError(f"`{' '.join(command[:5])}` failed:\n{done.stderr.strip()[-2000:]}")
        return done.stdout
