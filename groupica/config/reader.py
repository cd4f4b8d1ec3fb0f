"""From a YAML file or a dict to a Config, with every mistake named."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from groupica.config.schema import Config
from groupica.errors import GroupICAError, Problems, suggest
from groupica.io.files import read_bytes

ConfigLike = Config | Mapping[str, Any] | str | os.PathLike
Model = TypeVar("Model", bound=BaseModel)
MAX_CONFIG_BYTES = 10 * 2**20


class _TextLoader(yaml.BaseLoader):
    """Leaves scalars as text, as stock YAML would read the label 010 as 8. It refuses repeated keys."""

    def construct_scalar(self, node: Any) -> Any:
        return None if not node.style and node.value.lower() in ("", "~", "null") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                )
            seen.add(key.value if isinstance(key.value, str) else None)
        return super().construct_mapping(node, deep)


def read_config(source: ConfigLike) -> Config:
    """Paths in a file are relative to it, and those in a dict to the working folder."""
    if isinstance(source, Config):
        return source
    if isinstance(source, Mapping):
        return validate(Config, dict(source), Path.cwd(), "")
    path = Path(source).absolute()
    return validate(Config, read_settings(path), path.parent, f"{source}: ")


def read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = yaml.load(read_bytes(path, MAX_CONFIG_BYTES), _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        raise GroupICAError(f"{path}{line} is not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, RecursionError):
        raise GroupICAError(f"{path} is not YAML text. Save it again with the UTF-8 encoding.") from None
    if not isinstance(settings, dict):
        raise GroupICAError(f"{path} should hold settings, starting with `input:` and `output:`.")
    return settings


def validate(model: type[Model], settings: Mapping[str, Any], base: Path, prefix: str) -> Model:
    problems = Problems()
    try:
        return model.model_validate(settings, context={"base": base})
    except ValidationError as failure:
        for error in failure.errors():
            if error["type"] != "literal_error":  # the `false` of a section that can be switched off
                problems.add(prefix + _explain(error, model))
    problems.raise_any()
    raise AssertionError("a failed validation has an error")


def dump_config(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def _explain(error: Any, section: Any) -> str:
    # pydantic puts the names of a union's members among the keys.
    keys = [str(part) for part in error["loc"] if isinstance(part, str) and "[" not in part]
    for key in keys[:-1]:
        section = (
            _section(section.model_fields[key].annotation)
            if section and key in section.model_fields
            else section
        )
    name = ".".join(key for key in keys if not key[:1].isupper())
    if error["type"] == "extra_forbidden":
        return f"`{name}` is not a setting. {_elsewhere(keys[-1]) or suggest(keys[-1], section.model_fields)}"
    if error["type"] == "missing":
        return f"`{name}` is required."
    if error["type"] in ("model_type", "dict_type"):
        return f"`{name}` should be a group of `key: value` settings."
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "should").rstrip(".")
    return (f"`{name}`: " if name else "") + message + ("" if message.endswith("?") else ".")


def _section(annotation: Any) -> Any:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section, get_args(annotation))), None)


def _elsewhere(key: str) -> str:
    sections = {name: _section(field.annotation) for name, field in Config.model_fields.items()}
    homes = [
        f"`{name}.{key}`" for name, section in sections.items() if section and key in section.model_fields
    ]
    return f"Did you mean {' or '.join(homes)}?" if homes else ""
