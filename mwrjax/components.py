"""Components and their config keys.

A component is a frozen dataclass, a Flax module or a function, listed in a `Registry`. Each of its fields, or its
arguments with a default, is a config key: the annotation gives the key's type and checks, and the docstring's `Args`
its help. A config is a tree of frozen dataclasses that are read in the same way, with a `Choice` for each component.
"""

import ast
import dataclasses
import functools
import inspect
import math
import re
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from mwrjax.messages import UserError, unknown

T = TypeVar("T")
Maker = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Rule:
    """A check of a key's value, for `Annotated`. `wording` completes "must be", and `test` says whether it holds."""

    wording: str
    test: Callable[[Any], object]


def between(low: float, high: float) -> Rule:
    """The rule that a value lies from `low` to `high`, both included."""
    return Rule(f"from {low:,} to {high:,}", lambda value: low <= value <= high)


NOT_EMPTY = Rule("one value or more", len)
Count = Annotated[int, between(0, 2**31 - 1)]
Depth = Annotated[int, between(0, 256)]
Size = Annotated[int, between(1, 65_536)]
Sizes = Annotated[tuple[Size, ...], NOT_EMPTY]
Positive = Annotated[float, Rule("above zero", lambda value: value > 0)]
NonNegative = Annotated[float, Rule("zero or more", lambda value: value >= 0)]
Share = Annotated[float, Rule("at least 0 and below 1", lambda value: 0 <= value < 1)]
Fraction = Annotated[float, Rule("above 0 and at most 1", lambda value: 0 < value <= 1)]


@dataclasses.dataclass
class Entry:
    maker: Maker
    options: dict[str, Any]
    source: str = ""  # the SHA-256 of the user's file that registered it


REGISTRIES: dict[str, "Registry"] = {}


class Registry(dict[str, Entry]):
    """The components of one kind, by name. The first is the default. In `Annotated`, it checks a name.

    Args:
        kind: What messages call them.
        facts: The arguments that the caller supplies, which are no config keys.
        elsewhere: Finds a component that is not registered, such as one of a library's.
    """

    def __init__(
        self, kind: str, facts: tuple[str, ...] = (), elsewhere: Callable[[str], Maker | None] = lambda _: None
    ) -> None:
        self.kind, self.facts, self.elsewhere = kind, facts, elsewhere
        REGISTRIES[kind] = self

    def add(self, name: str, maker: Maker, **options: Any) -> None:
        self[name] = Entry(maker, options)

    def __missing__(self, name: str) -> Entry:
        if maker := self.elsewhere(name):
            return Entry(maker, {})
        raise UserError(f"{unknown(self.kind, name, self)} Your own needs --plugin=FILE.py.")

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.kind)

    def keys_of(self, name: str) -> dict[str, "Key"]:
        return {key: found for key, found in keys_of(self[name].maker).items() if key not in self.facts}


@dataclasses.dataclass(frozen=True)
class Slot:
    """Annotates a `Choice`: `key` names an entry of `registry`, whose own keys start with `prefix`."""

    registry: Registry
    key: str
    prefix: str = ""  # {name} stands for the entry's name


@dataclasses.dataclass(frozen=True)
class Table:
    """Annotates a tuple of pairs: a number for each entry of `registry`, by default its registered `option`."""

    registry: Registry
    option: str


@dataclasses.dataclass(frozen=True)
class _Bound:
    """`functools.partial` that compares by value, so that equal components share their compiled code."""

    function: Maker
    keywords: tuple[tuple[str, Any], ...]

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments, **dict(self.keywords))


@dataclasses.dataclass(frozen=True)
class Choice:
    """The component `name` of a `kind`, and its `settings`. It holds no code, so a run opens without its plugins."""

    kind: str
    name: str
    settings: tuple[tuple[str, Any], ...] = ()

    @property
    def entry(self) -> Entry:
        return REGISTRIES[self.kind][self.name]

    def takes(self, argument: str) -> bool:
        return argument in inspect.signature(self.entry.maker).parameters

    def build(self, **facts: Any) -> Any:
        """An instance of a class, or a function with its keys bound. It gets those `facts` that it has a name for."""
        maker = self.entry.maker
        values = {name: value for name, value in (dict(self.settings) | facts).items() if self.takes(name)}
        return maker(**values) if inspect.isclass(maker) else _Bound(maker, tuple(values.items()))


class Key(NamedTuple):
    kind: Any
    default: Any
    help: str


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, int | float | str | None)


@functools.cache
def _keys_of(maker: Any) -> dict[str, Key]:
    """The arguments of `maker` that a flag can set. Those of a function that have no default are its inputs."""
    is_class, keys = inspect.isclass(maker), {}
    docstring = "\n".join(inspect.getdoc(owner) or "" for owner in (inspect.getmro(maker) if is_class else [maker]))
    for name, argument in inspect.signature(maker, eval_str=is_class).parameters.items():
        required = argument.default is argument.empty
        variadic = argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
        if name not in ("name", "parent") and not variadic and (is_class if required else _is_plain(argument.default)):
            found = re.search(rf"^( +){name}: (.*(?:\n\1 +\S.*)*)", docstring, re.MULTILINE)
            keys[name] = Key(argument.annotation, argument.default, " ".join(found[2].split()) if found else "")
    return keys


keys_of: Callable[[Any], dict[str, Key]] = _keys_of


def _literal(value: Any) -> Any:
    """A flag's text as the Python value that it spells, if it spells one."""
    if not isinstance(value, str):
        return value.tolist() if hasattr(value, "tolist") else value
    try:
        return ast.literal_eval(value.capitalize() if value.lower() in ("true", "false", "none") else value)
    except (ValueError, SyntaxError):
        return value


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def typed(name: str, given: Any, kind: Any, default: Any = None) -> Any:
    """`given`, a flag's text or a Python value, checked as the type `kind`.

    Args:
        name: What a refusal calls the value.
        given: The value.
        kind: Its annotation.
        default: Shows the type where the annotation is missing, or is none that a flag can spell.
    """
    origin, arguments, value = get_origin(kind) or kind, get_args(kind), _literal(given)
    if origin is Annotated:
        value = typed(name, given, arguments[0], default)
        for check in arguments[1:]:
            if isinstance(check, Registry):
                check[value]
            elif isinstance(check, Rule) and not check.test(value):
                raise UserError(f"{name} must be {check.wording}, not {value!r}.")
        return value
    if origin in (Union, types.UnionType):
        others = [argument for argument in arguments if argument is not types.NoneType]
        optional = value is None and len(others) < len(arguments)
        return None if optional else typed(name, given, others[0] if len(others) == 1 else Any, default)
    if origin is Literal:
        if given not in arguments and value not in arguments:
            raise unknown(name, given, map(str, arguments))
        return given if given in arguments else value
    if origin is tuple:
        items = re.findall(r"[^\s,()\[\]]+", value) if isinstance(value, str) else value
        each = arguments[0] if arguments[1:] == (...,) else Any
        return tuple(typed(name, item, each) for item in (items if isinstance(items, list | tuple) else [items]))
    if origin not in (int, float, bool, str):
        return typed(name, given, type(default)) if default is not None and _is_plain(default) else _frozen(value)
    if origin is str and isinstance(given, str):
        return str(given)
    is_number = isinstance(value, int | float) and abs(value) < math.inf and origin is not str
    if is_number and (origin is float or origin(value) == value):
        return origin(value)
    wanted = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}[origin]
    raise UserError(f"{name} must be {wanted}, not {given!r}.")


def _role(key: Key) -> Slot | Table | None:
    return next((each for each in get_args(key.kind) if isinstance(each, Slot | Table)), None)


def parse(section: type[T], values: Mapping[str, Any], prefix: str = "", stored: bool = False) -> T:
    """A config, or a section of one, from dotted keys. A missing key gets its default, and others are passed over.

    Args:
        section: The dataclass to fill.
        values: Flags' texts or Python values, by key.
        prefix: What the section's keys start with.
        stored: The values are a run's. They are not checked again, and its components need not be registered.
    """

    def value_of(path: str, key: Key) -> Any:
        if path not in values and key.default is inspect.Parameter.empty and not stored:
            raise UserError(f"config.{path} has no default: give it a value.")
        if stored or path not in values:
            return _frozen(values.get(path, key.default))
        return typed(f"config.{path}", values[path], key.kind, key.default)

    def chosen(slot: Slot) -> Choice:
        name = str(values.get(prefix + slot.key, next(iter(slot.registry))))
        start = prefix + slot.prefix.format(name=name)
        if stored and name not in slot.registry:
            taken = {slot.key.removeprefix(slot.prefix), *(() if slot.prefix else keys_of(section))}
            keys = {key: Key(Any, None, "") for key in _children(values, start) if key not in taken}
        else:
            keys = slot.registry.keys_of(name)
        return Choice(slot.registry.kind, name, tuple((key, value_of(start + key, keys[key])) for key in sorted(keys)))

    def table(role: Table, start: str) -> tuple[tuple[str, float], ...]:
        defaults = {name: entry.options[role.option] for name, entry in role.registry.items()}
        names = sorted({*defaults, *(_children(values, start) if stored else ())})
        return tuple((name, value_of(start + name, Key(NonNegative, defaults.get(name), ""))) for name in names)

    fields: dict[str, Any] = {}
    for name, key in keys_of(section).items():
        if isinstance(role := _role(key), Slot):
            fields[name] = chosen(role)
        elif role:
            fields[name] = table(role, f"{prefix}{name}.")
        elif dataclasses.is_dataclass(key.kind):
            fields[name] = parse(key.kind, values, f"{prefix}{name}.", stored)  # type: ignore[arg-type]
        else:
            fields[name] = value_of(prefix + name, key)
    return section(**fields)


def _children(values: Mapping[str, Any], prefix: str) -> list[str]:
    return [key for path in values if path.startswith(prefix) and "." not in (key := path.removeprefix(prefix))]


class Setting(NamedTuple):
    path: str
    value: Any
    help: str
    choice: Choice | None = None  # that this key names
    owner: str = ""  # for a component's own key, the key that names the component
    alternatives: tuple[str, ...] = ()  # the keys that it would have with other components


def settings(config: Any, prefix: str = "") -> Iterator[Setting]:
    """Every key of a `config` from `parse`, with `prefix` before its path."""
    for name, key in keys_of(type(config)).items():
        value, role = getattr(config, name), _role(key)
        if isinstance(role, Slot):
            registry, path, start = role.registry, prefix + role.key, prefix + role.prefix
            others = tuple(start.format(name=each) + own for each in registry for own in registry.keys_of(each))
            yield Setting(path, value.name, f"{key.help} Registered: {', '.join(registry)}.", value, "", others)
            known = registry.keys_of(value.name) if value.name in registry else {}
            for own, setting in value.settings:
                text = known[own].help if own in known else ""
                yield Setting(start.format(name=value.name) + own, setting, text, owner=path)
        elif role:
            for each, number in value:
                text = (inspect.getdoc(role.registry[each].maker) or "") if each in role.registry else ""
                yield Setting(f"{prefix}{name}.{each}", number, (text or key.help).partition("\n")[0])
        elif dataclasses.is_dataclass(value):
            yield from settings(value, f"{prefix}{name}.")
        else:
            yield Setting(prefix + name, value, key.help)


def values_of(config: Any) -> dict[str, Any]:
    """The values of a `config` by dotted key, as `parse` takes them."""
    return {setting.path: setting.value for setting in settings(config)}


def flattened(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A `tree` of sections with dotted keys, each after `prefix`."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat
