"""Files that bring the object into a CMake project or a Zephyr application."""

from opsmith.export.folder import NOTICE
from opsmith.export.interface import Interface
from opsmith.export.targets import float_abi_of


def build_files(interface: Interface) -> dict[str, str]:
    """Their text, by path."""
    return {f"{interface.name}.cmake": _cmake(interface)} | (
        _zephyr(interface) if interface.target.microcontroller else {}
    )


def _cmake(interface: Interface) -> str:
    """A library, since CMake may name a bare object to the linker twice."""
    name, library = interface.name, f"opsmith_{interface.name}"
    lines = [
        f"# include({name}.cmake), then target_link_libraries(your_target PRIVATE opsmith::{name})",
        "include_guard(GLOBAL)",
        f'add_library({library} STATIC "${{CMAKE_CURRENT_LIST_DIR}}/{name}.o")',
        f"add_library(opsmith::{name} ALIAS {library})",
        f'target_include_directories({library} INTERFACE "${{CMAKE_CURRENT_LIST_DIR}}")',
        "if(CMAKE_C_COMPILER_LOADED)",
        f"  set_target_properties({library} PROPERTIES LINKER_LANGUAGE C)",
        "else()",
        f"  set_target_properties({library} PROPERTIES LINKER_LANGUAGE CXX)",
        "endif()",
    ]
    if interface.threads > 1:
        lines += [
            "find_package(Threads REQUIRED)",
            f"target_link_libraries({library} INTERFACE Threads::Threads)",
        ]
    return "\n".join([*lines, ""])


def _zephyr(interface: Interface) -> dict[str, str]:
    name, option, abi = interface.name, f"OPSMITH_{interface.name.upper()}", float_abi_of(interface.target)
    needs = {"hard": "FPU && FP_HARDABI", "softfp": "FPU && FP_SOFTABI", "soft": "!FP_HARDABI"}[abi]
    texts = {
        "zephyr/module.yml": f"name: opsmith_{name}\nbuild:\n  cmake: zephyr\n  kconfig: zephyr/Kconfig\n",
        "zephyr/Kconfig": f"""\
config {option}
\tbool "The model {name}"
\tdefault y
\tdepends on CPU_CORTEX_M && {needs}
\thelp
\t  Compiled for {interface.target.name}, with -mfloat-abi={abi}.
""",
        "zephyr/CMakeLists.txt": f"""\
if(CONFIG_{option})
  zephyr_include_directories("${{CMAKE_CURRENT_LIST_DIR}}/..")
  zephyr_library_named(opsmith_{name})
  zephyr_library_sources("${{CMAKE_CURRENT_LIST_DIR}}/../{name}.o")
  set_target_properties(opsmith_{name} PROPERTIES LINKER_LANGUAGE C)
endif()
""",
    }
    return {path: f"# {NOTICE}\n{text}" for path, text in texts.items()}
