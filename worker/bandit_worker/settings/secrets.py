"""Values that are kept in files, as Docker and Kubernetes mount secrets."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import PlainValidator

from bandit_worker.errors import BanditError

# librdkafka's own names, whose files it reads by itself.
_PROPERTIES_THAT_END_IN_FILE = {
    "sasl.oauthbearer.assertion.file",
    "sasl.oauthbearer.assertion.jwt.template.file",
    "sasl.oauthbearer.assertion.private.key.file",
}


@dataclass(frozen=True)
class SecretFile:
    file: str

    def read(self, setting: str) -> str:
        try:
            return Path(self.file).read_bytes().decode("utf-8-sig").rstrip("\r\n")
        except OSError as error:
            cause = error.strerror
        except UnicodeDecodeError:  # its own text quotes the secret
            cause = "it is not UTF-8 text"
        raise BanditError(f"cannot read {setting} from {self.file}: {cause}")


def text_of(value: str | SecretFile, setting: str) -> str:
    return value.read(setting) if isinstance(value, SecretFile) else value


def read_files(properties: Mapping[str, object]) -> dict[str, object]:
    """`NAME.file` gives `NAME`. The later of the two wins, and an overridden file is not read."""
    chosen = dict(_name_and_source(name, value) for name, value in properties.items())
    return {
        name: value.read(name) if isinstance(value, SecretFile) else value
        for name, value in chosen.items()
    }


def _name_and_source(name: str, value: object) -> tuple[str, object]:
    stem = name.removesuffix(".file")
    if stem == name or name in _PROPERTIES_THAT_END_IN_FILE:
        return name, value
    if stem.endswith(".location"):  # a client's errors may quote a path, which would be the key
        raise ValueError(f"{stem} takes the path itself")
    if not isinstance(value, str):
        raise ValueError(f"{name} must be a path")
    return stem, SecretFile(value)


def _text_or_file(value: object) -> str | SecretFile:
    match value:
        case str() | SecretFile():
            return value
        case {"file": str(path), **others} if not others:
            return SecretFile(path)
    raise ValueError('must be text, or { file = "/path" }')


# Left for its user to read, so that a process with no use for it needs no such file.
TextOrFile = Annotated[str | SecretFile, PlainValidator(_text_or_file)]
