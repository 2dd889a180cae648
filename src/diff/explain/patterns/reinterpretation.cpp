#include "diff/explain/patterns/patterns.hpp"

// Bytes that were written as one dtype and read as another.

namespace kernelscope::diagnose::patterns {
namespace {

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
    return run.type == mistake.read ? run.code_at(at) : encode(mistake.read, value_at(run, at));
  };
  if (written == read) return decode(mistake.written, code(i));
  if (written < read) return decode(mistake.written, code(i / 2) >> (i % 2 * written) & detail::low_bits(written));
  if (2 * i + 1 >= run.size) return std::nullopt;
  return decode(mistake.written, code(2 * i) | code(2 * i + 1) << read);
}

}  // namespace

void note_reinterpretation(const failed_pair& pair, explanation& how) {
  constexpr std::int64_t least_size = 8;
  constexpr double least_error = 0.3, most_error_left = 0.1;
  if (pair.size < least_size || (pair.error() < least_error && pair.nonfinite_errors == 0)) return;
  for (const misreading mistake : misreadings) {
    const double rounding = is_floating(mistake.written) ? std::ldexp(1.0, -info(mistake.written).mantissa_bits) : 0;
    const auto term = [&](const element& each) {
      const double x = pair.reference_at(each.flat);
      const std::optional<double> y = restored(pair.values.run, mistake, each.flat);
      const bool tried = y && x != 0 && std::isfinite(x) && each.kind != element_kind::masked;
      const double size = each.is_ordinary() ? 1 / (each.weight * pair.values.prescale) : std::abs(x);
      const double allowed = std::min(pair.clearly_wrong(), most_error_left) * size + rounding * std::abs(x);
      return std::tuple{one_if(tried), one_if(tried && std::abs(*y - x) <= allowed),
                        one_if(tried && std::abs(pair.run_at(each.flat) - x) <= allowed)};
    };
    const auto fits = [](auto tried, auto restored_well, auto right_anyway) {
      return tried >= 4 && restored_well * 20 >= tried * 19 && right_anyway * 5 <= tried * 4;
    };
    if (!confirm(pair, term, fits)) continue;
    const char *written = info(mistake.written).name, *read = info(mistake.read).name;
    say(how, "The run's values are the reference's bytes in {}, read as {}.", written, read);
    how.guesses = {"A pointer cast, or the dtype given for this tensor, is wrong."};
    how.evidence.insert({{"written_as", written}, {"read_as", read}});
    return;
  }
}

}  // namespace kernelscope::diagnose::patterns
