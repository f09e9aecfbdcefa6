"""The events of Zephyr's threads, semaphores, mutexes and timers, which any firmware with kernel tracing sends.

They are only read. They are not in the catalogue, so that their ids stay free and our own metadata short.
"""

from opsmith.trace.events import Field, Payload

_THREAD = {"thread_id": "u32", "name": "char[20]"}
_ID = {"id": "u32"}
_WAIT = {**_ID, "timeout": "u32"}
_RET = {"ret": "i32"}

_EVENTS = {
    0x12: ("thread_priority_set", {**_THREAD, "prio": "i8"}),
    0x13: ("thread_create", _THREAD),
    0x14: ("thread_abort", _THREAD),
    0x15: ("thread_suspend", _THREAD),
    0x16: ("thread_resume", _THREAD),
    0x17: ("thread_ready", _THREAD),
    0x18: ("thread_pending", _THREAD),
    0x1A: ("thread_name_set", _THREAD),
    0x1D: ("isr_exit_to_scheduler", {}),
    0x21: ("semaphore_init", _ID | _RET),
    0x22: ("semaphore_give_enter", _ID),
    0x23: ("semaphore_give_exit", _ID),
    0x24: ("semaphore_take_enter", _WAIT),
    0x25: ("semaphore_take_blocking", _WAIT),
    0x26: ("semaphore_take_exit", _WAIT | _RET),
    0x27: ("semaphore_reset", _ID),
    0x28: ("mutex_init", _ID | _RET),
    0x29: ("mutex_lock_enter", _WAIT),
    0x2A: ("mutex_lock_blocking", _WAIT),
    0x2B: ("mutex_lock_exit", _WAIT | _RET),
    0x2C: ("mutex_unlock_enter", _ID),
    0x2D: ("mutex_unlock_exit", _ID),
    0x2E: ("timer_init", _ID),
    0x2F: ("timer_start", {**_ID, "duration": "u32", "period": "u32"}),
    0x30: ("timer_stop", _ID),
    0x31: ("timer_status_sync_enter", _ID),
    0x32: ("timer_status_sync_blocking", _ID),
    0x33: ("timer_status_sync_exit", {**_ID, "result": "u32"}),
    0x35: ("thread_wakeup", _THREAD),
    0x7F: ("k_sleep_enter", {"timeout": "u32"}),
    0x80: ("k_sleep_exit", {"timeout": "u32", **_RET}),
}
_ADDED = {0x2D: _RET, 0x32: {"timeout": "u32"}}  # by the time of the packet layout


def kernel_events(*, in_packets: bool) -> dict[int, tuple[str, Payload]]:
    events = {}
    for id, (name, types) in _EVENTS.items():
        types = {"cpu_id": "u8", **types, **_ADDED.get(id, {})} if in_packets else types
        events[id] = name, Payload([Field.of(*item) for item in types.items()])
    return events
