"""Recipes: TOML files that fill a flat dataclass of settings.

A recipe lists only the keys that differ from the dataclass's defaults, or from the
recipe that its `extends` key names.
"""

import json
import tomllib
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import (
    Annotated,
    Any,
    Literal,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import (
    BeforeValidator,
    ConfigDict,
    TypeAdapter,
    ValidationError,
    create_model,
)

from posekit.errors import PosekitError, unknown_name
from posekit.io.paths import is_file
from posekit.io.text import read_text

Recipe = TypeVar("Recipe")

_STRICT = ConfigDict(strict=True, allow_inf_nan=False, extra="forbid")
# What a key takes, by the type of pydantic's complaint.
_WANTED = {
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a number",
    "bool_type": "true or false",
    "string_type": "text",
    "tuple_type": "a list in brackets",
}


def shipped_recipes(prefix: str = "") -> dict[str, Path]:
    """The recipes that come with posekit, by name."""
    paths = Path(str(files("posekit.recipes"))).rglob(f"{prefix}*.toml")
    return {path.stem: path for path in sorted(paths)}


def load_recipe(
    kind: type[Recipe],
    name: str | Path | Mapping[str, Any],
    /,
    assignments: Iterable[str] = (),
    *,
    prefix: str = "",
    defaults: Mapping[str, Any] | None = None,
    **overrides: Any,
) -> Recipe:
    """Read a recipe by name or path, or from the values that a run stored.

    Args:
        kind: The dataclass to fill.
        assignments: KEY=VALUE strings, as `--set` takes them.
        prefix: What the names of this model's shipped recipes start with.
        defaults: Values that depend on the data, for keys that the recipe leaves out.
        overrides: Values of dedicated flags. They win; None means not given.
    """
    values = dict(defaults or {}) | (
        dict(name)
        if isinstance(name, Mapping)
        else _read(kind, str(name), prefix, Path(), seen=())
    )
    values |= parse_assignments(kind, assignments)
    values |= {key: value for key, value in overrides.items() if value is not None}
    return build_recipe(kind, values)


def parse_assignments(kind: type, assignments: Iterable[str]) -> dict[str, Any]:
    hints = get_type_hints(kind)
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise PosekitError(f"--set takes KEY=VALUE, but got '{assignment}'.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            value = {"true": True, "false": False}.get(text.lower(), text)
        values[key] = (
            text if hints.get(key) is str and not isinstance(value, str) else value
        )
    return values


def build_recipe(kind: type[Recipe], values: Mapping[str, Any]) -> Recipe:
    """Fill `kind` from plain values, refusing unknown keys and wrong types."""
    return kind(**_checked(kind, values))


def require_at_least(recipe: object, least: float, *keys: str) -> None:
    """Refuse a recipe in which any of `keys` is below `least`."""
    for key in keys:
        if (value := getattr(recipe, key)) < least:
            raise PosekitError(f"'{key}' must be at least {least}, but is {value}.")


def _read(
    kind: type, name: str, prefix: str, folder: Path, seen: tuple[Path, ...]
) -> dict[str, Any]:
    shipped = shipped_recipes(prefix)
    path = shipped.get(name, folder / name)
    if not is_file(path):
        if path.suffix == ".toml":
            raise PosekitError(f"The recipe file {path} does not exist.")
        raise unknown_name("recipe", name, shipped)
    if path.resolve() in seen:
        raise PosekitError(f"The recipe {path} extends itself.")
    try:
        values = tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise PosekitError(f"{path} is not valid TOML: {error}.") from error
    try:
        inherited = {}
        if "extends" in values:
            if not isinstance(parent := values.pop("extends"), str):
                raise PosekitError(f"'extends' takes text, but got {parent!r}.")
            inherited = _read(
                kind, parent, prefix, path.parent, (*seen, path.resolve())
            )
        return inherited | _checked(kind, values)
    except PosekitError as error:
        raise PosekitError(f"{path}: {error}") from error


def _checked(kind: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values in the types of `kind`'s keys, any of which may be absent."""
    hints = get_type_hints(kind)
    fields: dict[str, Any] = {key: (_exact(hint), None) for key, hint in hints.items()}
    schema = create_model("Recipe", __config__=_STRICT, **fields)
    try:
        # From JSON, pydantic takes a list for the tuple that a frozen recipe needs.
        checked = schema.model_validate_json(json.dumps(values, default=str))
    except ValidationError as error:
        fault = error.errors()[0]
    else:
        return {key: getattr(checked, key) for key in values}
    key, given = "".join(map(str, fault["loc"][:1])), fault["input"]
    if key not in hints and isinstance(given, dict):
        raise PosekitError(f"Recipes have no sections. Remove the heading [{key}].")
    if key not in hints:
        raise unknown_name("recipe key", key, hints)
    if fault["type"] == "literal_error":
        raise unknown_name(key, str(given), map(str, get_args(hints[key])))
    wanted = _WANTED.get(fault["type"], "another value")
    raise PosekitError(f"'{key}' takes {wanted}, but got {given!r}.")


def _exact(hint: Any) -> Any:
    """Check a choice's type first, since True and 1.0 both equal the choice 1."""
    if get_origin(hint) is not Literal:
        return hint
    own_type = TypeAdapter(type(get_args(hint)[0]), config=_STRICT)
    return Annotated[hint, BeforeValidator(own_type.validate_python)]
