"""The public surface as docs/api.md lists it, and as the code has it. `python -m tests.surface` rewrites the lists.

The code is described in the page's own notation. The page decides only what its notation leaves to it: whether a class
can be called, and which members or last parameters stand behind a `...`.
"""

import ast
import dataclasses
import enum
import functools
import importlib
import inspect
import itertools
import pkgutil
import re
import tempfile
import textwrap
from pathlib import Path

import click

import opsmith
from opsmith import formats, ops
from opsmith.api import entry_points
from opsmith.backends.interface import ARM_NN_NAMES, BUILT_IN
from opsmith.cli.main import main
from opsmith.ir import registry
from opsmith.ir.functions import signature_of

PAGE = Path(__file__).resolve().parents[1] / "docs/api.md"
OPERATORS = "`opsmith.ops`"
OTHERS = "..."

_SECTION = re.compile(r"(?P<start>^#+ (?P<title>[^\n]+)\n(?:(?!^#|^```).)*```text\n)(?P<list>.*?)(?=^```)", re.M | re.S)
_WIDTH = 120
_WHOLE = {"break_long_words": False, "break_on_hyphens": False}
_PROTOCOLS = {"__call__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__", "__next__", "__setitem__"}
# Where the classes that have no public name are today.
_GIVEN = {
    "Capabilities": "nnapi.support",
    "Event": "trace.events",
    "Expr": "ir.dims",
    "Loss": "quantization.loss",
    "Options": "llm.model",
    "Outline": "trace.outline",
    "OutputShape": "nnapi.status",
    "Performance": "nnapi.support",
    "Quantized": "ops.quantized",
    "Result": "nnapi.prepared",
    "Row": "lang.loops",
    "Settings": "llm.config.settings",
    "Step": "trace.outline",
    "Support": "nnapi.support",
    "Target": "lang.targets",
    "Tensor": "trace.outline",
    "Timing": "nnapi.prepared",
}


def listed():
    """By section: each entry, with its members."""
    return {found["title"]: _parsed(found["list"]) for found in _SECTION.finditer(PAGE.read_text("utf-8"))}


def modules():
    return [title.strip("`") for title in listed() if title.startswith("`")]


def in_code(title, stated):
    """What a section would list today, given what it does list."""
    if title in DESCRIBERS:
        return DESCRIBERS[title](stated)
    module = importlib.import_module(title.strip("`"))
    objects = {name: getattr(module, name) for name in module.__all__}
    return _objects({name: it for name, it in objects.items() if not _is_listed_module(it)}, stated)


def lines(entries):
    """Each entry and each member, as a line that says where it belongs."""
    return {*entries, *(f"{it}  (under {name_of(head)})" for head, members in entries.items() for it in members)}


def _parsed(text):
    entries = {}
    for line in re.sub(r",\n +", ", ", text).splitlines():
        if line.startswith(" "):
            entries[next(reversed(entries))] += line.strip().split("; ")
        else:
            entries |= {entry: [] for entry in line.split("; ")}
    return entries


def _written(entries):
    """As many entries on a line as fit. Members are indented, and a long entry goes on after a comma."""
    rows = []
    for has_members, run in itertools.groupby(entries, lambda head: bool(entries[head])):
        if not has_members:
            rows += _packed(run, "")
            continue
        for head in run:
            rows += _packed([head], "") + _packed(entries[head], "    ")
    return "".join(f"{row}\n" for row in rows)


def _packed(entries, indent):
    rows, has_room = [], False
    for entry in entries:
        if has_room and len(joined := f"{rows[-1]}; {entry}") <= _WIDTH:
            rows[-1] = joined
            continue
        unbroken = re.sub(r"(?<!,) ", "\0", entry)
        parts = textwrap.wrap(unbroken, _WIDTH, initial_indent=indent, subsequent_indent=f"{indent}        ", **_WHOLE)
        rows += (part.replace("\0", " ") for part in parts)
        has_room = len(parts) == 1
    return rows


def name_of(entry):
    """Of a Python object, or the words of a command."""
    return re.match(r"(?:class |record )?(\[\w+\]|opsmith(?: [a-z]+)+|[\w.]*)", entry)[1] or entry


# Python


def _is_listed_module(item):
    return inspect.ismodule(item) and item.__name__ in modules()


def _is_function(item):
    return inspect.isfunction(inspect.unwrap(item)) or inspect.ismethod(item)


def _objects(objects, stated):
    heads = {name_of(head): head for head in stated}
    entries = {}
    for name, item in objects.items():
        head = heads.get(name, f"{name}()")
        if inspect.isclass(item):
            entries[_class(name, item, head)] = _members(item, head, stated.get(head, []))
        else:
            entries[name + (_parameters(inspect.signature(item), head) if _is_function(item) else "")] = []
    return entries


def _parameters(signature, stated=""):
    """With `...` for the last ones, where the page has that and they are optional."""
    parameters = [it for it in signature.parameters.values() if it.name not in ("self", "cls")]
    for count in range(len(parameters)):
        shortened = f"{_plain(parameters[:count])[:-1]}{', ' * bool(count)}{OTHERS})"
        if shortened in stated and all(it.default is not it.empty for it in parameters[count:]):
            return shortened
    return _plain(parameters)


def _plain(parameters):
    return str(inspect.Signature([it.replace(annotation=it.empty, default=_default(it)) for it in parameters]))


class _Text(str):
    __repr__ = str.__str__


def _default(parameter):
    default = parameter.default
    if isinstance(default, enum.Enum):
        return _Text(f"{type(default).__name__}.{default.name}")
    if type(default) is object:
        return _Text("<required>")
    return _Text("<function>") if inspect.isroutine(default) else default


@functools.cache
def _public_classes():
    homes = (importlib.import_module(name) for name in modules() if name != "opsmith.ops")
    return {it for home in homes for name in home.__all__ if inspect.isclass(it := getattr(home, name))}


def _base(cls):
    """The nearest that a user can name, and would."""
    plain = (Exception, UserWarning, enum.IntEnum, enum.Enum, tuple)
    return next((it for it in cls.__mro__[1:] if it in _public_classes() or it in plain), object)


def _fields(cls, head):
    """Those of a record, which are both its parameters and its attributes."""
    if "(" not in head or issubclass(cls, enum.Enum):
        return []
    return [it.name for it in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else getattr(cls, "_fields", [])


def _class(name, cls, head):
    is_called = "(" in head and not issubclass(cls, enum.Enum)
    kind = "record" if _fields(cls, head) else "class"
    parameters = _parameters(inspect.signature(cls if kind == "record" else cls.__init__), head) if is_called else ""
    base = _base(cls)
    is_worth_saying = base is not object and (base is not tuple or kind == "record")
    return f"{kind} {name}{parameters}" + f" extends {base.__name__}" * is_worth_saying


def _own_names(cls):
    """What its body defines or declares, and what its methods set on `self`."""
    return [*inspect.get_annotations(cls), *_set_on_self(cls), *vars(cls)]


@functools.cache
def _set_on_self(cls):
    return [
        node.attr
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls))))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
    ]


def _names(cls):
    return [name for it in cls.__mro__ if registry.is_built_in(it) for name in _own_names(it)]


def _members(cls, head, stated):
    if issubclass(cls, enum.Enum):
        return list(cls.__members__)
    stated, present = {name_of(it): it for it in stated}, _names(cls)
    names = [name for name in stated if name in present]
    if OTHERS not in stated:
        elsewhere = {*_names(_base(cls)), *_fields(cls, head)}
        names += [it for it in present if it not in elsewhere and (it in _PROTOCOLS or not it.startswith("_"))]
    members = [_member(cls, name, stated.get(name, "")) for name in dict.fromkeys(names)]
    return members + [OTHERS] * (OTHERS in stated)


def _member(cls, name, stated):
    item = getattr(cls, name, None)
    is_syntax = name.startswith("__") and name not in ("__call__", "__init_subclass__")
    return name + (_parameters(inspect.signature(item), stated) if _is_function(item) and not is_syntax else "")


def _given(stated):
    return _objects({name: pkgutil.resolve_name(f"opsmith.{home}:{name}") for name, home in _GIVEN.items()}, stated)


def _operators(_):
    def entry(name, cls):
        *parameters, out = signature_of(cls).parameters.values()
        assert str(out) == "out=None"
        is_regular = cls.__name__ == name.title().replace("_", "")
        return name + _plain(parameters) + ("" if is_regular else f" as {cls.__name__}")

    return {entry(name, cls): [] for name, cls in sorted(registry.built_in.items())}


# Commands


def _commands(stated):
    """A `[group]` stands for its options, in each command that has them all."""
    groups = {head: members for head, members in stated.items() if head.startswith("[")}
    entries = {}

    def add(words, command):
        arguments = [it.make_metavar(click.Context(command)) for it in command.params if isinstance(it, click.Argument)]
        options = [_option(it) for it in command.params if isinstance(it, click.Option)]
        for group, members in groups.items():
            if set(members) <= set(options):
                options = [*(it for it in options if it not in members), group]
        if options or not isinstance(command, click.Group):
            entries[" ".join([*words, *arguments])] = options
        for name, subcommand in sorted(getattr(command, "commands", {}).items()):
            add([*words, name], subcommand)

    main.make_context("opsmith", ["demo"])  # which gives every command its --plugin
    add(["opsmith"], main)
    for head, options in entries.items():
        options.remove("--plugin FILE...")
        entries[head] = sorted(options, key=groups.__contains__)
    return groups | {head: options for head, options in entries.items() if options or head.count(" ") > 1}


def _option(option):
    text = "/".join([*option.opts, *option.secondary_opts])
    if not option.is_flag:
        is_choice = isinstance(option.type, click.Choice)
        text += f" {'|'.join(option.type.choices) if is_choice else option.metavar or 'TEXT'}{'...' * option.multiple}"
    if isinstance(option.default, str | int | float) and option.default is not False:
        text += f" ({option.opts[0] if option.default is True else option.default})"
    return text + " (required)" * option.required


# Exported C


def _c(_):
    """From the headers of two models, which between them have everything that a header can."""
    growing = opsmith.GraphBuilder(capacity=4)
    growing.output("y", ops.neg(growing.append("rows", growing.input("x", "float32", ("batch", 2)))))
    small = opsmith.GraphBuilder()
    x = small.input("x", "int8", (2,), opsmith.Quantization((0.5, 0.25), (0, 0), axis=0))
    small.output("y", ops.quantize(ops.dequantize(x), "int8", opsmith.Quantization(0.5)))
    with tempfile.TemporaryDirectory() as folder:
        opsmith.export.export(growing.build(), "x86-64", folder, name="net", threads=2, self_test=True, trace="ctf")
        text = Path(folder, "net.h").read_text("utf-8")
        opsmith.export.export(small.build(), "cortex-m4", folder, name="net")
        text += Path(folder, "net.h").read_text("utf-8")
    text = re.sub(r"(?<![a-zA-Z])(net|NET)_", "NAME_", re.sub(r"(?s)/\*.*?\*/", "", text))
    text = re.sub(r"struct \{[^}]*\} own;|uint64_t opaque\[\d+\];", "", text)  # the object's own
    text = re.sub(r"_DIM\d+", "_DIMn", re.sub(r"_(IN|OUT)PUT\d+_", "_PORT_", text))

    def spaced(code):
        return " ".join(code.split()).replace("( ", "(")

    entries = {
        spaced(it): [] for it in re.findall(r"(?m)^(?:static inline )?((?:int|void|const char) [^(;]*\([^)]*\))", text)
    }
    for body, name in re.findall(r"typedef struct[^{]*\{([^}]*)\} (\w+);", text):
        fields = [re.sub(r"\[\d+\]", "[]", spaced(field)) for field in body.split(";")[:-1]]
        entries.setdefault(f"struct {name}", fields)
    entries |= dict.fromkeys(re.findall(r"(?m)^typedef \w+ (\w+);", text), ())
    statuses = {f"NAME_{it.name}" for it in opsmith.export.interface.Status}
    for name, value in re.findall(r"(?m)^#define ((?:NAME|OPSMITH)_\w+) +(\S+)", text):
        is_number = name in statuses or (name.startswith("OPSMITH_") and value.isdigit())
        entries[f"{name} = {value}" if is_number else name] = []
    return entries


# Names and numbers


def _variables(_):
    sources = (path.read_text("utf-8") for path in Path(opsmith.__file__).parent.rglob("*.py"))
    return {name: [] for name in sorted({it for text in sources for it in re.findall(r'"(OPSMITH_\w+)"', text)})}


def _groups(_):
    constants = [it for name, it in vars(entry_points).items() if name.isupper() and isinstance(it, str)]
    return {it: [] for it in constants if it.startswith("opsmith.")}


def _words(_):
    from opsmith.export import targets
    from opsmith.lang.targets import TARGETS, in_float16

    halves = [in_float16(it).name for it in TARGETS.values() if "fullfp16" in it.features]
    foreign = [it.__name__.rpartition(".")[2] for it in formats.every_format() if it.NAME != "opsmith"]
    return {
        "backends": [*BUILT_IN, *ARM_NN_NAMES],
        "targets of export": [*targets.names(), *halves],
        "targets of OPSMITH_TARGET": list(TARGETS),
        "formats of source_names and translates": [*foreign, "nnapi"],
        "suffixes of save": [suffix for it in formats.every_format() for suffix in getattr(it, "SUFFIXES", ())],
    }


def _stored(_):
    from opsmith.trace.events import Event, builtin

    versions = {
        ".osm and .json models": "formats.osm.schema:VERSION",
        "pickles of graphs and models": "api.pickling:VERSION",
        "OpenCL tuning files": "backends.opencl.tuning:_VERSION",
        "NNAPI cache files": "nnapi.caching:_VERSION",
    }
    events = [it for it in vars(builtin).values() if isinstance(it, Event)]
    return {f"{name}, version {int(pkgutil.resolve_name(f'opsmith.{it}'))}": [] for name, it in versions.items()} | {
        "trace events, as stream/id": [f"{it.name} {it.stream}/{it.id:#x}" for it in events if it.id is not None]
    }


DESCRIBERS = {
    OPERATORS: _operators,
    "Objects that you are given": _given,
    "Commands": _commands,
    "Environment variables": _variables,
    "Entry points": _groups,
    "Names": _words,
    "Exported C": _c,
    "Stored formats": _stored,
}

if __name__ == "__main__":

    def rewritten(found):
        stated = _parsed(found["list"])
        present = in_code(found["title"], stated)
        if gone := lines(stated) - lines(present):
            raise SystemExit("\n".join(["Programs rely on these. If one has only grown, edit it by hand:", *gone]))
        return found["start"] + _written(present)

    PAGE.write_text(_SECTION.sub(rewritten, PAGE.read_text("utf-8")), "utf-8", newline="\n")
