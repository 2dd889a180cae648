#include "check/cases.hpp"

#include <algorithm>
#include <set>
#include <sstream>

#include "backend/elementwise_ops/filling.hpp"
#include "core/format.hpp"
#include "core/text.hpp"

namespace kernelscope::checking {
namespace {

/// These are made in every case.
constexpr std::string_view constant_checks[] = {"poison", "guards", "changed_inputs"};

[[noreturn]] void refuse_case(std::string_view name, const std::string& cause) {
  fail("check_kernel", "only is \"{}\": {}; expected a case as a failure names it", printable(name), cause);
}

void parse_size(std::string_view word, std::string_view name, test_case& result) {
  const std::size_t equals = word.rfind('=');
  const auto size = std::ranges::find(result.sizes.values, word.substr(0, equals),
                                      [](const auto& each) { return std::string_view(each.first); });
  const std::optional<std::int64_t> value = whole_number(word.substr(equals + 1));
  if (size == result.sizes.values.end() || !value) refuse_case(name, printable(word) + " is none of the sizes");
  size->second = *value;
}

void parse_variation(std::string_view word, std::string_view name, test_case& result) {
  const std::size_t colon = word.find(':');
  const auto found = std::ranges::find(all_variations(), word.substr(0, colon), &variation_facts::name);
  if (found == all_variations().end()) refuse_case(name, printable(word) + " is no variation");
  if (result.varied != variation::plain) refuse_case(name, "it has two variations");
  result.varied = found->id;
  if (colon == std::string_view::npos) return;
  const std::optional<std::int64_t> tensor = whole_number(word.substr(colon + 1));
  if (!tensor || *tensor > INT32_MAX) refuse_case(name, printable(word) + " names no tensor");
  result.tensor = static_cast<int>(*tensor);
}

}  // namespace

const std::vector<variation_facts>& all_variations() {
  using enum variation;
  static const std::vector<variation_facts> all = {
      {plain, "plain", "sizes", ""},
      {empty, "empty", "sizes", "with no elements"},
      {small, "small", "values", "with inputs 512 times smaller"},
      {tiny, "tiny", "values", "with tiny inputs"},
      {wide, "wide", "values", "with inputs 8 times larger"},
      {large, "large", "values", "with inputs 128 times larger"},
      {above, "above", "values", "with values far above zero"},
      {below, "below", "values", "with values far below zero"},
      {opposed, "opposed", "values", "with one input well above zero and the others below"},
      {zero_row, "zero_row", "values", "with a first row of zeros"},
      {minus_infinity, "minus_infinity", "special_values", "with some -inf in the first row"},
      {masked_row, "masked_row", "special_values", "with a first row of -inf"},
      {nan, "nan", "special_values", "with one NaN"},
      {nan_last, "nan_last", "special_values", "with a NaN in the last element"},
      {nan_unused, "nan_unused", "special_values", "with NaN in elements that the reference does not use"},
      {padded_rows, "padded_rows", "layouts", "with gaps between rows"},
      {transposed, "transposed", "layouts", "with the two innermost axes swapped in memory"},
      {permuted, "permuted", "layouts", "with the two axes around the rows swapped in memory"},
      {stepped, "stepped", "layouts", "with a gap after each element"},
      {misaligned, "misaligned", "layouts", "with pointers that are off their usual alignment"},
      {repeat, "repeat", "repeat", "when it is called again on the same memory"},
      {stream, "stream", "stream", "on a side stream whose inputs arrive late"},
      {graph, "graph", "graph", "when it is replayed from a graph on new values"},
      {outlier_row, "outlier_row", "batch", "with a first row 128 times larger than the others"},
      {nan_row, "nan_row", "batch", "with a NaN in the first row"},
      {row_alone, "row_alone", "batch", "when a row is computed in another batch"},
      {in_place, "in_place", "in_place", "with its output in the memory of its input"},
      {gradients, "gradients", "gradients", "in its backward pass"},
      {strided_gradients, "strided_gradients", "gradients", "in its backward pass, given a gradient with strides"},
      {far_rows, "far_rows", "large_offsets", "with strides that reach past 2^31 elements"},
      {many_rows, "many_rows", "large_offsets", "once its batch has grown past 2^31 elements"},
  };
  return all;
}

const variation_facts& facts_of(variation id) { return *std::ranges::find(all_variations(), id, &variation_facts::id); }

bool changes_values(variation id) {
  const std::string_view kind = facts_of(id).kind;
  return kind == "values" || kind == "special_values" || id == variation::outlier_row || id == variation::nan_row;
}

std::string name_of(const test_case& which) {
  std::string name;
  for (const auto& [size, value] : which.sizes.values) name += formatted("{}={} ", size, value);
  if (which.varied == variation::plain && !name.empty()) return name.substr(0, name.size() - 1);
  name += facts_of(which.varied).name;
  return which.tensor == all_tensors ? name : formatted("{}:{}", name, which.tensor);
}

test_case parse_case(std::string_view name, const std::vector<kernel_size>& sizes) {
  test_case result;
  for (const kernel_size& size : sizes) result.sizes.values.emplace_back(size.name, size.choices.front());
  std::istringstream words{std::string(name)};
  for (std::string word; words >> word;) {
    if (word.find('=') != std::string::npos) {
      parse_size(word, name, result);
    } else {
      parse_variation(word, name, result);
    }
  }
  return result;
}

std::uint64_t seed_of(const test_case& which, std::uint64_t seed) {
  for (const char letter : name_of(which)) seed = elementwise_ops::random_bits(seed, letter).next();
  return seed;
}

switches::switches(std::vector<std::string> skipped) : skipped_(std::move(skipped)) {
  std::set<std::string_view> known(std::begin(constant_checks), std::end(constant_checks));
  for (const variation_facts& each : all_variations()) {
    if (each.id != variation::plain) known.insert({each.name, each.kind});
  }
  for (const std::string& name : skipped_) {
    if (known.contains(name)) continue;
    std::string names;
    for (const std::string_view each : known) names += formatted("{}{}", names.empty() ? "" : ", ", each);
    fail("check_kernel", "cannot skip \"{}\"; expected one of {}", printable(name), names);
  }
}

bool switches::allows(std::string_view name) const { return std::ranges::find(skipped_, name) == skipped_.end(); }

bool switches::allows(variation id) const { return allows(facts_of(id).name) && allows(facts_of(id).kind); }

}  // namespace kernelscope::checking
