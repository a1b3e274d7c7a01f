#!/usr/bin/env python3
"""Runs a jaxbert command on Cloud TPU, through preemptions, and then deletes the slice. Needs only gcloud and git.

launch/tpu.py run NAME --zone ZONE --type v5e-256 --spot -- pretrain roberta/base --data gs://... --out gs://...
launch/tpu.py status|logs|delete NAME --zone ZONE
"""

import argparse
import contextlib
import itertools
import re
import signal
import sys

from job import WORKER, Job
from slices import OWNER_LABEL, GcloudError, LaunchError, Slices, say

_RUNTIMES = {
    "v4": "tpu-ubuntu2204-base",
    "v5litepod": "v2-alpha-tpuv5-lite",
    "v5p": "v2-alpha-tpuv5",
    "v6e": "v2-alpha-tpuv6e",
}
_TRAINING_COMMANDS = ("pretrain", "finetune", "distill", "glue")


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("name", help="of the queued resource")
    common.add_argument("--zone", required=True)
    common.add_argument("--project")
    common.add_argument("--dry-run", action="store_true", help="print the gcloud commands, and run none")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    verbs = parser.add_subparsers(dest="verb", required=True)
    run = verbs.add_parser("run", parents=[common], help="run what follows --, or take over watching it")
    run.add_argument("--type", required=True, help="such as v5e-256 or v4-64; 2xv5e-256 for two slices")
    run.add_argument("--spot", action="store_true", help="cheaper, and may be taken away")
    run.add_argument("--runtime-version", help="default: the usual one for the chip")
    run.add_argument("--create-flag", action="append", default=[], help="for gcloud, as in --create-flag=--reserved")
    run.add_argument("--env", action="append", default=[], metavar="NAME=VALUE", help="for the workers")
    run.add_argument("--retries", type=int, default=3, help="of crashes in a row; a preemption is not one (default: 3)")
    run.add_argument("--poll-seconds", type=float, default=60, help="between two looks at the run (default: 60)")
    run.add_argument("--keep", action="store_true", help="leave the slice there at the end")
    verbs.add_parser("status", parents=[common], help="of the slice and of each worker")
    verbs.add_parser("logs", parents=[common], help="the end of each worker's").add_argument(
        "--lines", type=int, default=40
    )
    verbs.add_parser("delete", parents=[common], help="let the run save, and delete the slice")
    return parser


def _job(slices: Slices, options: argparse.Namespace, arguments: list[str]) -> Job:
    """Checks all that it can, since the next chance is on a slice that is being paid for."""
    found = re.fullmatch(r"(?:([1-9]\d*)x)?(v\w+)-(\d+)", options.type.replace("v5e", "v5litepod"))
    runtime = options.runtime_version or (found and _RUNTIMES.get(found[2]))
    if not (found and runtime):
        raise LaunchError(
            f"Unknown --type {options.type}. Use v4, v5e, v5p or v6e, as in v5e-256; or --runtime-version."
        )
    if not re.fullmatch(r"[a-z]([-a-z0-9]{0,55}[a-z0-9])?", slices.name):
        raise LaunchError(f"{slices.name} cannot name a slice. Use small letters, digits and hyphens.")
    if wrong := [entry for entry in options.env if not re.match(r"[A-Za-z_]\w*=", entry)]:
        raise LaunchError(f"--env {wrong[0]} is not NAME=VALUE.")
    if not arguments or arguments[0] not in (*_TRAINING_COMMANDS, "evaluate", "predict"):
        raise LaunchError("End with -- and jaxbert's arguments, as in: -- pretrain roberta/base --data ... --out ...")
    flags = dict(itertools.pairwise(arguments)) | dict(word.partition("=")[::2] for word in arguments if "=" in word)
    if arguments[0] in _TRAINING_COMMANDS and not flags.get("--out", "").startswith("gs://"):
        raise LaunchError("--out must be in a bucket (gs://), since a worker's disk goes with its slice.")
    create = [f"--accelerator-type={found[2]}-{found[3]}", f"--runtime-version={runtime}", *["--spot"] * options.spot]
    watching = options.retries, options.poll_seconds, options.keep
    return Job(slices, int(found[1] or 1), create + options.create_flag, arguments, options.env, *watching)


def _look_or_delete(slices: Slices, options: argparse.Namespace) -> None:
    found = slices.describe()
    if not (found or slices.dry_run):
        raise LaunchError(f"There is no queued resource {slices.name} in {slices.zone}.")
    count, is_active = (found.slices, found.state == "ACTIVE") if found else (1, True)
    if options.verb == "delete":
        if found and found.labels.get(OWNER_LABEL) != slices.owner:
            raise LaunchError(f"{slices.name} was not created by this launcher for your account, so it is left alone.")
        if is_active:
            with contextlib.suppress(GcloudError):  # workers that are out of reach must not keep it alive
                slices.run(count, f"{WORKER} stop")
        slices.delete()
        return
    if found and (options.verb == "status" or not is_active):
        print(f"{slices.name} is {found.state}. {found.reason}".strip())
    if is_active:
        print(
            slices.run(count, f"{WORKER} {'status' if options.verb == 'status' else f'logs {options.lines}'}"), end=""
        )


def main(words: list[str]) -> int:
    end = words.index("--") if "--" in words else len(words)
    options = _parser().parse_args(words[:end])
    slices = Slices(options.name, options.zone, options.project, options.dry_run)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if options.verb == "run":
            return _job(slices, options, words[end + 1 :]).run()
        _look_or_delete(slices, options)
    except LaunchError as error:
        say(f"Error: {error}")
        return 2
    except KeyboardInterrupt:
        say(f"\nAny slice is still there, and paid for. Run this again to watch it, or `delete {slices.name}`.")
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
