"""float64 in 64-bit integers, for devices without doubles.

Some runtimes' rounding rules are defined in doubles, and 8-bit results must match them bit for bit. Every operation
rounds as IEEE 754 does. Denormals count as zero, as they do in any run.
"""

from opsmith.ir.types import FLOAT32, FLOAT64
from opsmith.lang.program import Instruction

_FORMULAS = {
    "add": "f64_add({0}, {1})", "sub": "f64_add({0}, {1} ^ F64_SIGN)", "mul": "f64_mul({0}, {1})",
    "div": "f64_div({0}, {1})", "fma": "f64_add(f64_mul({0}, {1}), {2})",
    "neg": "{0} ^ F64_SIGN", "abs": "{0} & ~F64_SIGN",
    "round": "f64_rint({0})", "floor": "f64_floor({0})", "ceil": "f64_floor({0} ^ F64_SIGN) ^ F64_SIGN",
    "lt": "-(f64_ordered({0}, {1}) && f64_rank({0}) < f64_rank({1}))",
    "le": "-(f64_ordered({0}, {1}) && f64_rank({0}) <= f64_rank({1}))",
    "eq": "-(f64_ordered({0}, {1}) && f64_rank({0}) == f64_rank({1}))",
    "ne": "-(!f64_ordered({0}, {1}) || f64_rank({0}) != f64_rank({1}))",
}  # fmt: skip


def formula(it: Instruction, type: str) -> str | None:
    """One lane of an instruction that takes or gives float64. `type` is the result's name in C."""
    source = it.args[0].dtype
    if it.op != "convert":
        return _FORMULAS.get(it.op)
    if source != FLOAT64:
        return {"f": "f64_from_float({0})", "i": "f64_from_long({0})", "u": "f64_pack(0, 0, {0})"}.get(
            source.kind, "{0} ? F64_ONE : 0"
        )
    if it.dtype == FLOAT32:
        return "f64_to_float({0})"
    return f"convert_{type}_sat(f64_to_{'ulong' if it.dtype.kind == 'u' else 'long'}({{0}}))"


SOURCE = """\
#ifndef F64_SIGN
#define F64_SIGN 0x8000000000000000UL
#define F64_INFINITY 0x7FF0000000000000UL
#define F64_NAN 0x7FF8000000000000UL
#define F64_ONE 0x3FF0000000000000UL

// A finite number is its significand times 2 to its exponent.
int f64_exponent(ulong a) { return (int)(a >> 52 & 0x7FF) - 1075; }
ulong f64_significand(ulong a) { return a & F64_INFINITY ? (a & 0xFFFFFFFFFFFFFUL) | 1UL << 52 : 0; }
bool f64_is_zero(ulong a) { return !(a & F64_INFINITY); }
bool f64_is_finite(ulong a) { return (a & F64_INFINITY) != F64_INFINITY; }
bool f64_ordered(ulong a, ulong b) { return max(a & ~F64_SIGN, b & ~F64_SIGN) <= F64_INFINITY; }
long f64_rank(ulong a) { return f64_is_zero(a) ? 0 : a & F64_SIGN ? -(long)(a & ~F64_SIGN) : (long)a; }

// Without its last `count` bits, ties to even.
ulong f64_shortened(ulong m, int count) {
  ulong kept = m >> count, rest = m - (kept << count);
  return kept + (rest + (kept & 1) > 1UL << (count - 1));
}

// The nearest to m times 2 to the e. The lowest bit of m is set if any bit below it would be.
ulong f64_pack(ulong sign, int e, ulong m) {
  int zeros = (int)clz(m), field = e - zeros + 1086;
  if (!m || field <= 0) return sign;
  return sign | (field >= 0x7FF ? F64_INFINITY : ((ulong)(field - 1) << 52) + f64_shortened(m << zeros, 11));
}

ulong f64_add(ulong x, ulong y) {
  bool swapped = (x & ~F64_SIGN) < (y & ~F64_SIGN);
  ulong a = swapped ? y : x, b = swapped ? x : y;
  if (!f64_is_finite(a)) return (a ^ b) == F64_SIGN ? F64_NAN : a;
  int gap = min(f64_exponent(a) - f64_exponent(b), 63);
  ulong large = f64_significand(a) << 10, whole = f64_significand(b) << 10;
  ulong small = whole >> gap | (whole >> gap << gap != whole);
  ulong m = (a ^ b) & F64_SIGN ? large - small : large + small;
  return f64_pack((m ? a : a & b) & F64_SIGN, f64_exponent(a) - 10, m);
}

ulong f64_mul(ulong a, ulong b) {
  ulong sign = (a ^ b) & F64_SIGN, x = f64_significand(a) << 11, y = f64_significand(b) << 11;
  if (!f64_is_finite(a) || !f64_is_finite(b)) return f64_ordered(a, b) && x && y ? sign | F64_INFINITY : F64_NAN;
  return f64_pack(sign, f64_exponent(a) + f64_exponent(b) + 42, mul_hi(x, y) | (x * y != 0));
}

ulong f64_div(ulong a, ulong b) {
  ulong sign = (a ^ b) & F64_SIGN, rest = f64_significand(a), divisor = f64_significand(b), m = 0;
  if (!f64_ordered(a, b) || !(rest | divisor) || !(f64_is_finite(a) || f64_is_finite(b))) return F64_NAN;
  if (!f64_is_finite(a) || !divisor) return sign | F64_INFINITY;
  if (!f64_is_finite(b)) return sign;
  for (int digit = 0; digit < 6; digit++) {
    m = m << 10 | (rest << 10) / divisor;
    rest = (rest << 10) % divisor;
  }
  return f64_pack(sign, f64_exponent(a) - f64_exponent(b) - 60, m | (rest != 0));
}

ulong f64_rint(ulong a) {
  int e = f64_exponent(a);
  return e >= 0 ? a : f64_pack(a & F64_SIGN, 0, f64_shortened(f64_significand(a), min(-e, 63)));
}

ulong f64_floor(ulong a) {
  ulong nearest = f64_rint(a);
  return f64_rank(nearest) > f64_rank(a) ? f64_add(nearest, F64_ONE | F64_SIGN) : nearest;
}

ulong f64_from_long(long n) { return f64_pack(as_ulong(n) & F64_SIGN, 0, n < 0 ? -as_ulong(n) : as_ulong(n)); }

ulong f64_from_float(float x) {
  ulong bits = as_uint(x), sign = bits >> 31 << 63, field = bits >> 23 & 0xFF;
  return field ? sign | (field == 0xFF ? 0x7FF : field + 896) << 52 | (bits & 0x7FFFFF) << 29 : sign;
}

float f64_to_float(ulong a) {
  int field = f64_exponent(a) + 179;
  ulong size = field < 0 ? 0 : ((ulong)field << 23) + f64_shortened(f64_significand(a), 29) - 0x800000;
  size = !f64_ordered(a, a) ? 0x7FC00000 : size < 0x800000 ? 0 : min(size, 0x7F800000UL);
  return as_float((uint)(a >> 63 << 31 | size));
}

ulong f64_to_ulong(ulong a) {
  int e = f64_exponent(a);
  if (a > F64_INFINITY) return 0;  // negative, or NaN
  return e > 11 ? ULONG_MAX : e >= 0 ? f64_significand(a) << e : f64_significand(a) >> min(-e, 63);
}

long f64_to_long(ulong a) {
  ulong size = f64_to_ulong(a & ~F64_SIGN);
  return as_long(a & F64_SIGN ? -min(size, F64_SIGN) : min(size, ~F64_SIGN));
}
#endif"""
