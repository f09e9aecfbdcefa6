"""Zephelin's events, those of Zephyr that it relies on, and opsmith's own."""

from typing import Any

from opsmith.trace.events.definition import Event, Types, define
from opsmith.trace.events.fields import encode

KERNEL, OPERATORS, FUNCTIONS, REBOOT, NAMES = range(5)
"""The streams. The last is opsmith's own, so Zephelin's schema reads the others."""

UNKNOWN = 0xFFFFFFFF
"""An arena figure that the runtime does not know."""


def shortened(name: str) -> str:
    """Cut to what surely fits a packet beside an event's other fields."""
    return encode(name, 8000).decode()


def _pair(name: str, fields: Types, id: int, flat_id: int | None = None, text: str = "", **rest: Any) -> list[Event]:
    """An entry and its exit, whose ids follow one another. `*` in the name and the text stands for either word."""
    return [
        define(
            name.replace("*", word),
            fields,
            id=id + later,
            flat_id=None if flat_id is None else flat_id + later,
            text=text.replace("*", word),
            **rest,
        )
        for later, word in enumerate(("enter", "exit"))
    ]


_CPU = {"cpu_id": "u8"}
_THREAD = {**_CPU, "thread_id": "u32"}
_TAG = {"tag_len": "u16", "tag": "char[tag_len]"}
_SCOPE = {"scope_name_len": "u16", "scope_name": "char[scope_name_len]"}
_NAME = {"name_len": "u16", "name": "char[name_len]"}

# Zephelin

TFLM_ENTER, TFLM_EXIT = _pair(
    "zpl_tflm_*",
    {**_THREAD, "subgraph_idx": "u16", "op_idx": "u16", **_TAG, "arena_used_bytes": "u32", "arena_tail_usage": "u32"},
    0x100,
    0xA0,
    "zpl_tflm_*_event: subgraph_idx={subgraph_idx} op_idx={op_idx} tag={tag} arena_used_bytes={arena_used_bytes} "
    "arena_tail_usage={arena_tail_usage}",
    stream=OPERATORS,
)
TVM_ENTER, TVM_EXIT = _pair(
    "zpl_tvm_*",
    {**_THREAD, "op_idx": "u8", **_TAG},
    0x102,
    0xB0,
    "zpl_tvm_*_event: op_idx={op_idx} tag={tag}",
    stream=OPERATORS,
)
INFERENCE_ENTER, INFERENCE_EXIT = _pair(
    "zpl_inference_*",
    {**_THREAD, "model_id": "u32"},
    0x104,
    0xD0,
    "zpl_inference_*: model_id=0x{model_id:x}",
    flat_fields={"thread_id": "u32"},
)
MEMORY = define(
    "zpl_memory",
    {
        "memory_region": ("ZPL_STACK", "ZPL_HEAP", "ZPL_K_HEAP", "ZPL_MEM_SLAB"),
        **dict.fromkeys(("memory_addr", "used", "unused", "for_thread_id"), "u32"),
    },
    id=0x106,
    flat_id=0xEE,
    text="zpl_memory_event {memory_region} (0x{memory_addr:x}) {used}B {unused}B 0x{for_thread_id:x}",
)
CPU_LOAD = define(
    "zpl_cpu_load_event",
    {**_CPU, "cpu_load": "u16"},
    id=0x107,
    flat_id=0xC0,
    text="zpl_cpu_load_event: cpu_load={cpu_load:tenths}%",
)
DIE_TEMP = define(
    "zpl_die_temp_event", {"sensor_count": "u16", "die_temp": "f32[sensor_count]"}, id=0x108, flat_id=0xC1
)
SCOPE_ENTER, SCOPE_EXIT = _pair(
    "zpl_scope_*",
    {**_THREAD, **_SCOPE, "cycles": "u64"},
    0x109,
    0xEF,
    "zpl_scope_* {timestamp} {scope_name} 0x{thread_id:x}",
    flat_fields={**_SCOPE, "cycles": "u32", "thread_id": "u32"},
)
REBOOTED = define("event_reboot", {"magic": "u64"}, id=1, stream=REBOOT)

# Zephyr's kernel

_NAMED_THREAD = {**_THREAD, "name": "char[20]"}
THREAD_OUT = define("thread_switched_out", _NAMED_THREAD, id=0x10, flat_id=0x10)
THREAD_IN = define("thread_switched_in", _NAMED_THREAD, id=0x11, flat_id=0x11)
THREAD_INFO = define("thread_info", {**_NAMED_THREAD, "stack_base": "u32", "stack_size": "u32"}, id=0x19, flat_id=0x19)
ISR_ENTER, ISR_EXIT = _pair("isr_*", _CPU, 0x1B, 0x1B)
IDLE = define("idle", _CPU, id=0x1E, flat_id=0x1E)
NAMED = define(
    "named_event",
    {**_CPU, "name": "char[20]", "arg0": "u32", "arg1": "u32"},
    id=0x62,
    flat_id=0x62,
    text="zpl_named_event: {name} ({arg0}; {arg1})",
)

# Zephyr's instrumentation. On a wire of its own, a record is a one-byte id and then `flat_payload`.

_CALL = {"callee": "u32", "caller": "u32"}
_CONTEXT = {"mode": "u3", "cpu": "u5", "thread_id": "u32"}
FUNCTION_ENTER, FUNCTION_EXIT, SCHEDULED_IN, SCHEDULED_OUT = (
    define(
        name,
        {**_CALL, **_CONTEXT, "thread_name": "char[20]"},
        id=id,
        stream=FUNCTIONS,
        flat_fields={**_CALL, "timestamp": "u64", **_CONTEXT, "thread_name": "char[32]"},
    )
    for name, id in (
        ("func_entry_with_context", 0),
        ("func_exit_with_context", 1),
        ("sched_switched_in", 3),
        ("sched_switched_out", 4),
    )
)
PROFILE = define(
    "profile",
    {"num_records": "u32"},  # The pairs that follow it in the packet are not decoded.
    id=2,
    stream=FUNCTIONS,
    flat_fields={"callee": "u32", "delta_t": "u64"},
)

# opsmith. Its operators are `zpl_tflm_*` events with a tag of any length, or these where a number is too large.

WIDE_ENTER, WIDE_EXIT = _pair(
    "opsmith_operator_*",
    {**_THREAD, "subgraph_idx": "u32", "op_idx": "u32", **_TAG, "arena_used_bytes": "u64", "arena_tail_usage": "u64"},
    0x200,
    stream=OPERATORS,
)
MODEL = define(
    "opsmith_model",
    {"model_id": "u32", "remaining": "u32", "outline_len": "u16", "outline": "char[outline_len]"},
    id=0x202,
    stream=NAMES,
)
"""A piece of a model's outline, which is JSON. `remaining` counts the pieces that follow."""
LAYER = define(
    "opsmith_layer", {"model_id": "u32", "subgraph_idx": "u32", "op_idx": "u32", **_NAME}, id=0x203, stream=NAMES
)
"""One of the source layers in an operator."""
SYMBOL = define("opsmith_symbol", {"address": "u32", **_NAME}, id=0x204, stream=NAMES)
"""The name of an instrumented function."""
DROPPED = define("opsmith_dropped", {"count": "u64"}, id=0x205, stream=NAMES)
"""How many events a full buffer has lost since the last such report."""
