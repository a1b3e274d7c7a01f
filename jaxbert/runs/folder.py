"""A run folder. It stands alone, and can be moved."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from jaxbert.errors import UserError
from jaxbert.folders import read_manifest, write_json, write_whole
from jaxbert.text.tokenizer import Tokenizer

FORMAT = 1
MANIFEST = "run.json"

Sections = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def exists(self) -> bool:
        return (self.path / MANIFEST).is_file()

    def has_checkpoint(self) -> bool:
        return any(entry.name.isdigit() for entry in self.checkpoints.glob("*"))

    def write(self, notes: dict[str, Any], config: Sections, tokenizer: Tokenizer) -> None:
        write_json(self.path / MANIFEST, {"format": FORMAT} | notes)
        tokenizer.save(self.path / "tokenizer")
        self.write_config(config)

    def write_config(self, config: Sections) -> None:
        write_whole(self.path / "config.yaml", yaml.safe_dump(config, sort_keys=False))

    def manifest(self) -> dict[str, Any]:
        return read_manifest(self.path / MANIFEST, FORMAT)

    def config(self) -> Sections:
        self.manifest()
        try:
            return dict(yaml.safe_load((self.path / "config.yaml").read_bytes()))
        except (OSError, yaml.YAMLError, TypeError, ValueError) as error:
            raise UserError(f"{self.path / 'config.yaml'} cannot be read: {error}. Restore it from a copy.") from None

    def tokenizer(self) -> Tokenizer:
        self.manifest()
        return Tokenizer.load(self.path / "tokenizer")
