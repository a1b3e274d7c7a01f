"""`jaxbert pretrain`: starts a run, or resumes it."""

from typing import Any

from jaxbert.config.recipes import Overrides
from jaxbert.data.mixture import DataArgument
from jaxbert.hardware import hosts
from jaxbert.jobs.resolve import resolve
from jaxbert.jobs.trainer import Trainer, last_lines
from jaxbert.runs.run_folder import RunFolder
from jaxbert.storage import PathLike, any_path


def pretrain(
    config: PathLike,
    data: DataArgument,
    out: PathLike,
    overrides: Overrides = (),
    *,
    init: PathLike | None = None,
    branch_from: PathLike | None = None,
    profile: bool = False,
    new_vocabulary: bool = False,
) -> dict[str, Any]:
    """Pretrains a model. If `out` already holds this run, it resumes from the latest checkpoint.

    Args:
        config: A recipe's name, such as "roberta/base", or a YAML file.
        data: A folder that `prepare` wrote, a list of them, or a mapping from folders to their weights.
        out: The run folder.
        overrides: Changes to the config, as "key=value" strings or as a mapping.
        init: A MODEL to continue from. It also decides the network's shape.
        branch_from: A RUN@STEP to go on from, with its optimizer's state.
        profile: Whether to trace a few steps into the run's folder `profile`.
        new_vocabulary: Whether to move `init` to the data's tokenizer, by starting each token from its old pieces.

    Returns:
        The last `step`, and the last `train`, `heldout` and any `probes` lines of metrics.jsonl.
    """
    hosts.join()
    run = RunFolder(any_path(out))
    job = resolve(
        config, overrides, data=data, init=init, branch_from=branch_from, run=run, new_vocabulary=new_vocabulary
    )
    Trainer().train(job, run, profile)
    return last_lines(job, run)
