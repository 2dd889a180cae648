#include "core/format.hpp"
#include "diff/explain/patterns/patterns.hpp"

// Bytes that were written as one dtype and read as another.

namespace kernelscope::diagnose::patterns {
namespace {

constexpr std::int64_t samples = 256;

struct misreading {
  dtype written, read;
};

constexpr misreading misreadings[] = {
    {dtype::bf16, dtype::f16},    {dtype::f16, dtype::bf16},    {dtype::f32, dtype::bf16},  {dtype::f32, dtype::f16},
    {dtype::bf16, dtype::f32},    {dtype::f16, dtype::f32},     {dtype::f32, dtype::i32},   {dtype::i32, dtype::f32},
    {dtype::e4m3fn, dtype::e5m2}, {dtype::e5m2, dtype::e4m3fn}, {dtype::e4m3fn, dtype::u8}, {dtype::e4m3fn, dtype::i8},
    {dtype::i8, dtype::u8},       {dtype::u8, dtype::i8},       {dtype::bf16, dtype::u16},  {dtype::bf16, dtype::i16},
    {dtype::f16, dtype::u16},     {dtype::f16, dtype::i16},     {dtype::i64, dtype::i32},   {dtype::i32, dtype::i64},
    {dtype::f64, dtype::f32},     {dtype::f32, dtype::f64},
};

/// Element `i` of the run's bytes, read back as they were written. Empty past their end.
std::optional<double> restored(const layout& run, misreading mistake, std::int64_t i) {
  const int written = info(mistake.written).bits, read = info(mistake.read).bits;
  const auto code = [&](std::int64_t at) {
    return run.type == mistake.read ? run.code_at(at) : encode(mistake.read, decode(run.type, run.code_at(at)));
  };
  if (written == read) return decode(mistake.written, code(i));
  if (written < read) return decode(mistake.written, code(i / 2) >> (i % 2 * written) & detail::low_bits(written));
  if (2 * i + 1 >= run.size) return std::nullopt;
  return decode(mistake.written, code(2 * i) | code(2 * i + 1) << read);
}

}  // namespace

void note_reinterpretation(const decoded_pair& pair, explanation& how) {
  const operands& whole = pair.whole;
  if (whole.size < 8 || (pair.error < 0.3 && pair.nonfinite_errors == 0)) return;
  for (const misreading mistake : misreadings) {
    const double rounding = is_floating(mistake.written) ? std::ldexp(1.0, -info(mistake.written).mantissa_bits) : 0;
    std::int64_t tried = 0, restored_well = 0, right_anyway = 0;
    for (const std::int64_t i : scattered(whole.size, samples)) {
      const double x = decode(whole.reference.type, whole.reference.code_at(i));
      const std::optional<double> y = restored(whole.run, mistake, i);
      if (!y || x == 0 || !std::isfinite(x)) continue;
      const double size = pair.is_cropped() ? std::abs(x) : 1 / (pair.weight[i] * whole.prescale);
      const double allowed = std::min(4 * pair.noise, 0.1) * size + rounding * std::abs(x);
      ++tried;
      restored_well += std::abs(*y - x) <= allowed ? 1 : 0;
      right_anyway += std::abs(decode(whole.run.type, whole.run.code_at(i)) - x) <= allowed ? 1 : 0;
    }
    if (tried < 4 || restored_well * 10 < tried * 9 || right_anyway * 10 > tried * 8) continue;
    const char *written = info(mistake.written).name, *read = info(mistake.read).name;
    how.measured.push_back(formatted("The run's values are the reference's bytes in {}, read as {}.", written, read));
    how.guesses = {"A pointer cast, or the dtype given for this tensor, is wrong."};
    how.evidence.insert({{"written_as", written}, {"read_as", read}});
    return;
  }
}

}  // namespace kernelscope::diagnose::patterns
