#include "diff/match/fingerprints.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "diff/layout/sampled_distance.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// The signs are cut into keys, and one key that is intact is enough.
constexpr int keys = 3;
constexpr int key_bits = 20;
/// Among 100,000 tensors, several share each key by chance. They differ in about 20 of the other 40 signs.
constexpr int most_flipped = 10;
constexpr std::ptrdiff_t most_scanned = 64;
constexpr int most_per_key = 4;

std::uint64_t key_of(const fingerprint& print, int which) {
  return (print.size * keys + which) << key_bits | (print.signs >> which * key_bits & detail::low_bits(key_bits));
}

}  // namespace

fingerprint::fingerprint(const stored_tensor& tensor, open_tensors& files) : size(element_count(tensor.shape)) {
  if (size == 0) return;
  const lazy_tensor values(tensor);
  const auto drawn = [&](int number) {
    return values.at(sample_position(number, static_cast<std::int64_t>(size)), files);
  };
  double previous = drawn(0);
  for (int bit = 1; bit <= keys * key_bits; ++bit) {
    const double value = drawn(bit);
    signs = signs * 2 + (value > std::exchange(previous, value) ? 1 : 0);
  }
}

void fingerprint_index::add(const fingerprint& print, std::size_t index) {
  for (int which = 0; which < keys; ++which) entries_.push_back({key_of(print, which), index, print.signs});
}

void fingerprint_index::sort() { std::ranges::sort(entries_); }

std::vector<std::size_t> fingerprint_index::alike(const fingerprint& print) const {
  std::vector<std::size_t> indices;
  for (int which = 0; which < keys; ++which) {
    const std::uint64_t key = key_of(print, which);
    auto found = std::ranges::lower_bound(entries_, key, {}, &entry::key);
    const auto end = found + std::min(entries_.end() - found, most_scanned);
    for (int taken = 0; found != end && found->key == key && taken < most_per_key; ++found) {
      if (std::popcount(found->signs ^ print.signs) > most_flipped) continue;
      indices.push_back(found->index);
      ++taken;
    }
  }
  return indices;
}

}  // namespace kernelscope::diagnose::match
