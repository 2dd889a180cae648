#include <span>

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

/// For each term. The elements that all of them need are fetched at once.
std::vector<sweep::misreading_term::result> try_on_probes(const failed_pair& pair,
                                                          const std::vector<sweep::misreading_term>& terms) {
  // The parts of element i are i, i / 2, or 2 i and the next.
  constexpr std::size_t fetched_for_each = 4;
  indices flats;
  for (const element& each : pair.probes) {
    for (const std::int64_t flat : {each.flat, each.flat / 2, 2 * each.flat, 2 * each.flat + 1}) {
      flats.push_back(std::min(flat, pair.size - 1));
    }
  }
  const std::vector<element> fetched = pair.at(flats);
  std::vector counts(terms.size(), sweep::misreading_term::result::none());
  for (std::size_t probe = 0; probe < pair.probes.size(); ++probe) {
    const element& each = pair.probes[probe];
    const auto own = std::span(fetched).subspan(probe * fetched_for_each, fetched_for_each);
    const auto code_at = [&](std::int64_t flat) { return std::ranges::find(own, flat, &element::flat)->run_code; };
    for (std::size_t i = 0; i < terms.size(); ++i) {
      const std::int64_t first = terms[i].first_part(each.flat), last = first + terms[i].part_count() - 1;
      if (last < pair.size) counts[i] += terms[i].of(each, code_at(first), code_at(last), pair.scale.pair());
    }
  }
  return counts;
}

bool are_restored(const sweep::misreading_term::result& counts) {
  const auto [tried, restored_well, right_anyway] = counts.sums;
  return tried >= 4 && restored_well * 20 >= tried * 19 && right_anyway * 5 <= tried * 4;
}

}  // namespace

void note_reinterpretation(const failed_pair& pair, explanation& how) {
  constexpr std::int64_t least_size = 8;
  constexpr double least_error = 0.3, most_error_left = 0.1;
  if (pair.size < least_size || (pair.error() < least_error && !pair.has_broken())) return;
  std::vector<sweep::misreading_term> terms;
  for (const misreading mistake : misreadings) {
    const double rounding = is_floating(mistake.written) ? std::ldexp(1.0, -info(mistake.written).mantissa_bits) : 0;
    terms.push_back({mistake.written, mistake.read, std::min(pair.clearly_wrong(), most_error_left), rounding});
  }
  const std::vector<sweep::misreading_term::result> of_probes = try_on_probes(pair, terms);
  for (std::size_t i = 0; i < terms.size(); ++i) {
    if (!confirm(pair, terms[i], of_probes[i], are_restored)) continue;
    const char *written = info(terms[i].written).name, *read = info(terms[i].read).name;
    say(how, "The run's values are the reference's bytes in {}, read as {}.", written, read);
    how.guesses = {"A pointer cast, or the dtype given for this tensor, is wrong."};
    how.evidence.insert({{"written_as", written}, {"read_as", read}});
    return;
  }
}

}  // namespace kernelscope::diagnose::patterns
