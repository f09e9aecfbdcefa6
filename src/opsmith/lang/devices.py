"""What a kernel may know about an OpenCL device. A backend fills this in from what the driver reports."""

from dataclasses import dataclass

from opsmith.lang.targets import Target

_GPU_LANES = 4  # 16 bytes: the widest load of a work-item, even on GPUs whose arithmetic is scalar


@dataclass(frozen=True)
class Device:
    is_processor: bool  # its work-items run one after another, so each must fill the vector unit by itself
    vector_lanes: int  # float32 values in a native vector
    units: int  # compute units
    group_size: int  # the most work-items in a group
    local_bytes: int  # for a group; 0 where local memory is only global memory under another name
    doubles: bool = False  # without them, float64 is done in integers
    halves: bool = False  # it can compute in float16; every device can store it
    half_arithmetic: bool = False  # products of float16 may use that, for short runs of their sums
    fused_multiply: bool = True
    exact_division: bool = False  # it can round float32 quotients and square roots correctly

    def target(self) -> Target:
        lanes = max(n for n in (1, 2, 4, 8, 16) if n <= max(self.vector_lanes, 1)) if self.is_processor else _GPU_LANES
        # OpenCL has no query for registers. Processors have at least 16, and 32 with vectors of 16 lanes.
        registers = 32 if lanes == 16 else 16
        return Target("opencl", "opencl", lanes, registers, fused_multiply=self.fused_multiply, device=self)
