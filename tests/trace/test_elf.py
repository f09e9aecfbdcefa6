import struct
import subprocess
import sys

import pytest

import opsmith
from opsmith.trace.elf import Firmware
from tests.trace import firmware
from tests.trace.devices import saved

INVOKE = "tflite::Interpreter::Invoke(int)"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return firmware.build(tmp_path_factory.mktemp("firmware"))


def test_names_agree_with_binutils(built):
    path, symbols = built
    elf = Firmware(path)
    for name in INVOKE, "twice(int)", "twice(float)", "_start":
        assert elf.function_at(symbols[name]) == elf.function_at(symbols[name] + 3) == name
        assert elf.address_of(name) == symbols[name]
    assert elf.address_of("tflite::Interpreter::Invoke") == elf.address_of("_ZN6tflite11Interpreter6InvokeEi")
    assert elf.function_at(16) is elf.function_at(symbols["other"]) is None
    assert elf.variable_at(symbols["z_main_stack"]) == "z_main_stack"
    with pytest.raises(opsmith.Error, match=r"'twice' could be twice\(int\) at 0x\w+, twice\(float\)"):
        elf.address_of("twice")
    with pytest.raises(opsmith.Error, match="has no function 'main'"):
        elf.address_of("main")


def test_static_memory_is_data_and_bss_less_the_regions_in_them(built):
    path, symbols = built
    data, bss = map(int, subprocess.check_output(["size", path], text=True).splitlines()[1].split()[1:3])
    regions = {symbols["z_main_stack"]: 1024, symbols["z_malloc_heap"]: 10**6, 0x70000000: 99}
    assert Firmware(path).static_bytes(regions) == data + bss - 1024


def test_thumb_addresses_are_odd(built, tmp_path):
    path, symbols = built
    address = symbols[INVOKE]
    assert address % 2 == 0
    content = bytearray(path.read_bytes())
    content[18:20] = struct.pack("<H", 40)  # EM_ARM
    elf = Firmware(saved(tmp_path, bytes(content).replace(struct.pack("<Q", address), struct.pack("<Q", address | 1))))
    assert elf.function_at(address) == elf.function_at(address | 1) == INVOKE
    assert elf.address_of(INVOKE) == address | 1


def test_bad_files_and_a_missing_extra(built, tmp_path, monkeypatch):
    for content, cause in (b"hello", "expected an ELF file"), (built[0].read_bytes()[:300], "the ELF file is damaged"):
        with pytest.raises(opsmith.Error, match=f"trace.bin: {cause}"):
            Firmware(saved(tmp_path, content))
    monkeypatch.setitem(sys.modules, "elftools.elf.elffile", None)
    with pytest.raises(opsmith.Error, match=r"pip install 'opsmith\[trace\]'"):
        Firmware(built[0])
