"""Reads recipes and overrides into sections of plain values, which are validated later."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from jaxbert.config.yaml_reader import parse_yaml
from jaxbert.errors import UserError, suggestion
from jaxbert.runs.run_folder import RunFolder, Sections
from jaxbert.storage import PathLike, local_path

Overrides = Mapping[str, Any] | Sequence[str]
TASK_STAGE = "task_stage"  # the section of a distillation recipe that holds its settings for --task
BY_TASK = "by_task"  # the section that holds the changes for particular tasks
# A branch works these out as it begins. From then on the run's own record gives them, and no recipe does.
_SET_BY_A_BRANCH = ("train.short_steps", "optimizer.rewarm_step", "optimizer.rewarm_rate")
# The keys that built-in recipes have gained since the first release. An older run records their defaults when it
# first resumes, and must keep those.
_GAINED_BY_RECIPES = ("optimizer.long_phase_factor",)

_PACKAGE = Path(__file__).parents[1]
# The recipes are inside the package in a wheel, and beside it in a checkout.
RECIPES = _PACKAGE / "recipes" if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parent / "configs"
# A run records the edition of the recipes that it began with, and resumes with that. To change a released recipe, copy
# it into earlier/N for the present edition N, and count the edition up.
EDITION = 2
_EARLIER = RECIPES / "earlier"


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Holds a recipe's settings and the user's overrides apart, since an override may not be ignored or adjusted."""

    name: str
    sections: Sections
    overrides: Sections
    edition: int = EDITION

    @classmethod
    def read(cls, config: PathLike, overrides: Overrides = ()) -> Self:
        """Reads a built-in recipe by its name, or a YAML file."""
        return cls(str(config), read_config(config), read_overrides(overrides))

    @property
    def text_sections(self) -> Sections:
        """The recipe's sections for training on plain text, without the overrides."""
        return {name: section for name, section in self.sections.items() if name not in (TASK_STAGE, BY_TASK)}

    @property
    def is_for_finetuning(self) -> bool:
        """Whether the recipe has settings that only fine-tuning has."""
        return "task" in self.sections or "epochs" in self.sections.get("train", {})

    @property
    def names_a_network(self) -> bool:
        """Whether the recipe can be trained from nothing. `continue` cannot: its network comes from --init."""
        return any(key != "max_positions" and not key.endswith("dropout") for key in self.section("model"))

    def section(self, name: str) -> dict[str, Any]:
        """Returns one section with the overrides applied."""
        return self.sections.get(name, {}) | self.overrides.get(name, {})

    def as_begun_by(self, run: RunFolder) -> Self:
        """Returns the recipe as it was when `run` began, so that the same command resumes an older run.

        A built-in recipe may gain a key in a later release, and the key's default is then the old behaviour. What a
        user's own file sets is taken as it is.
        """
        if not (run.exists() and run.has_checkpoint()):
            return self
        recorded = run.config()

        def as_it_was(built_in: Sections) -> Sections:
            known = {
                name: {key: value for key, value in section.items() if name not in recorded or key in recorded[name]}
                for name, section in built_in.items()
            }
            return merged(known, _only(_GAINED_BY_RECIPES, recorded))

        edition = edition_for(run)
        sections = read_config(self.name, adapt_built_in=as_it_was, edition=edition)
        recipe = dataclasses.replace(self, sections=sections, edition=edition)
        return recipe.with_settings(_only(_SET_BY_A_BRANCH, recorded)) if run.manifest().get("branch") else recipe

    def with_settings(self, sections: Sections) -> Self:
        """Returns the recipe with these settings in place of its own. The user's overrides still win."""
        return dataclasses.replace(self, sections=merged(self.sections, sections))


def _only(keys: Collection[str], sections: Sections) -> Sections:
    """Returns those of the `section.key`s that `sections` has."""
    values = {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}
    return _sections({key: values[key] for key in keys if key in values})


def edition_for(run: RunFolder | None) -> int:
    """Returns the edition of the recipes that a run under way began with, or the present one for a new run."""
    return run.manifest().get("edition", 1) if run and run.exists() and run.has_checkpoint() else EDITION


def recipe_files(edition: int = EDITION) -> dict[str, Path]:
    """Returns the file of each built-in recipe as it was in that edition, by the recipe's name."""
    files: dict[str, Path] = {}
    for folder in (RECIPES, *(_EARLIER / str(number) for number in reversed(range(edition, EDITION)))):
        found = (file for file in sorted(folder.rglob("*.yaml")) if not file.is_relative_to(folder / _EARLIER.name))
        files |= {file.relative_to(folder).with_suffix("").as_posix(): file for file in found}
    return files


def read_config(
    config: PathLike,
    beside: Path = Path(),
    children: tuple[Path, ...] = (),
    adapt_built_in: Callable[[Sections], Sections] = dict,
    edition: int = EDITION,
) -> Sections:
    """Reads a recipe or a YAML file, on top of whatever it extends. An existing path wins over a recipe's name.

    The settings of each built-in recipe among them are those of `edition`, passed through `adapt_built_in`.
    """
    file = beside / local_path(config)
    if not file.is_file():
        recipes = recipe_files(edition)
        if str(config) not in recipes:
            raise UserError(f"{config} is neither a file nor a config's name. {suggestion(str(config), recipes)}")
        file = recipes[str(config)]
    if file.resolve() in children:
        raise UserError(f"{file} extends itself. Mend its `extends:` line.")
    values = parse_yaml(file.read_bytes(), str(file))
    if not isinstance(values, dict):
        raise UserError(f"{file} holds no settings. See the form of one with `jaxbert configs roberta/smoke`.")
    parent = values.pop("extends", None)
    lineage = (*children, file.resolve())
    inherited = read_config(str(parent), file.parent, lineage, adapt_built_in, edition) if parent else {}
    own = _sections(values)
    return merged(inherited, adapt_built_in(own) if file.is_relative_to(RECIPES) else own)


def read_overrides(overrides: Overrides) -> Sections:
    """Reads `key=value` strings, or a mapping from keys to values, into sections."""
    if isinstance(overrides, Mapping):
        return _sections(overrides)
    values = {}
    for override in overrides.split() if isinstance(overrides, str) else overrides:
        key, _, text = override.partition("=")
        if not text:
            raise UserError(f"{override!r} is not an override. Write key=value, as in train.steps=100.")
        values[key] = parse_yaml(text, override)
    return _sections(values)


def merged(*layers: Sections) -> Sections:
    """Returns the sections of all layers together. Where several set a key, the last one wins."""
    sections: Sections = {}
    for layer in layers:
        for name, section in layer.items():
            sections[name] = sections.get(name, {}) | section
    return sections


def _sections(values: Mapping[str, Any]) -> Sections:
    """Accepts both `train: {steps: 5}` and `train.steps: 5`."""
    sections: Sections = {}
    for name, value in values.items():
        section, dot, key = str(name).partition(".")
        if dot:
            keys = {key: value}
        elif value is None or isinstance(value, Mapping):
            keys = {str(key): item for key, item in (value or {}).items()}
        else:  # a key without a section, which validation refuses with a suggestion
            section, keys = "", {section: value}
        sections = merged(sections, {section: keys})
    return sections
