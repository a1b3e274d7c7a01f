"""Acts as `gcloud compute tpus`. A slice is a folder in $CLOUD, and its workers are shells with homes in it."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

CLOUD = Path(os.environ["CLOUD"])
WORKERS = 2
NEXT_STATE = {"WAITING_FOR_RESOURCES": "PROVISIONING", "PROVISIONING": "ACTIVE"}


def shell(home, command, port):
    # What libtpu would tell a real worker.
    cluster = {"COORDINATOR": f"127.0.0.1:{port}", "NUM_PROCESSES": str(WORKERS), "PROCESS_ID": home.name}
    environment = os.environ | {"HOME": str(home)} | {f"JAXBERT_{name}": value for name, value in cluster.items()}
    return subprocess.run(["bash", "-c", command], cwd=home, env=environment).returncode


def main(words):
    if words[0] == "config":
        return print(os.environ.get("ACCOUNT", "ours@example.org"))
    with (CLOUD / "calls.jsonl").open("a") as calls:
        calls.write(json.dumps(words) + "\n")
    _, _, group, verb, *names = (word for word in words if not word.startswith("--"))
    flags = dict(word[2:].partition("=")[::2] for word in words if word.startswith("--"))
    folder = CLOUD / names[-1].rstrip(":")
    state, homes = folder / "state", [folder / str(number) for number in range(WORKERS)]
    if verb == "create":
        folder.mkdir()
        for home in homes:
            home.mkdir()
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            (folder / "port").write_text(str(probe.getsockname()[1]))
        (folder / "labels").write_text(json.dumps(dict(pair.split("=") for pair in flags["labels"].split(","))))
        state.write_text(os.environ.get("FIRST_STATE", "WAITING_FOR_RESOURCES"))
    elif not folder.exists():
        sys.exit("ERROR: NOT_FOUND")
    elif (group, verb) == ("queued-resources", "describe"):
        now, node = state.read_text(), {"labels": json.loads((folder / "labels").read_text())}
        now, _, initiator = now.partition(" by ")
        print(json.dumps({"state": {"state": now, "stateInitiator": initiator}, "tpu": {"nodeSpec": [{"node": node}]}}))
        if now in NEXT_STATE:
            state.write_text(NEXT_STATE[now])
    elif verb == "delete":
        state.write_text("SUSPENDING by USER")
        time.sleep(float(os.environ.get("DELETING_SECONDS", 0)))
        shutil.rmtree(folder.rename(CLOUD / "deleted"))
    elif verb == "describe":
        node = "PREEMPTED" if (folder / "preempted").exists() else "READY"
        print(json.dumps({"state": node, "networkEndpoints": [{}] * WORKERS}))
    elif state.read_text() != "ACTIVE" or (folder / "preempted").exists() or (CLOUD / "no-ssh").exists():
        sys.exit("ERROR: the node cannot be reached")
    elif verb == "scp":
        for home in homes:
            shutil.copy(names[0], home)
    else:
        sys.exit(max(shell(home, flags["command"], (folder / "port").read_text()) for home in homes))


main(sys.argv[1:])
