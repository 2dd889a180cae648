#include "check/plan.hpp"

#include <algorithm>
#include <set>

#include "core/text.hpp"

namespace kernelscope::checking {
namespace {

/// No tensor of a larger size could be held in f64 too.
constexpr std::int64_t largest_size = std::int64_t{1} << 32;
/// Vectors and tiles have a power of two of elements, from this one on.
constexpr std::int64_t smallest_tile = 4;
/// A kernel that needs whole vectors refuses most other sizes. These steps give it partial tiles all the same.
constexpr std::int64_t vector_steps[] = {8, 16};
constexpr int mixed_cases = 8;
/// So many of the first tensors each get a variation that applies to one.
constexpr int most_single_tensors = 4;

void check_sizes(const std::vector<kernel_size>& sizes) {
  std::set<std::string> names;
  for (const kernel_size& size : sizes) {
    const std::string name = printable(size.name);
    if (name.empty() || name != size.name || name.find_first_of(" =\"'\\") != std::string::npos) {
      fail("check_kernel", "a size is named \"{}\"; expected one word", name);
    }
    if (!names.insert(name).second) fail("check_kernel", "two sizes are named {}", name);
    if (size.choices.empty()) fail("check_kernel", "the size {} has no value", name);
    for (const std::int64_t value : size.choices) {
      if (value < (size.is_free ? 1 : 0) || value > largest_size) {
        fail("check_kernel", "the size {} is {}; expected 1 to 2^32", name, value);
      }
    }
  }
}

/// The nearest to the typical value come first.
std::vector<std::int64_t> edges_of(std::int64_t typical) {
  std::vector<std::int64_t> edges = {typical + 1, typical - 1, 1, 2, 3, 2 * typical + 1};
  for (const std::int64_t step : vector_steps) edges.insert(edges.end(), {typical + step, typical - step});
  for (std::int64_t tile = smallest_tile; tile < typical; tile *= 2)
    edges.insert(edges.end(), {tile + 1, tile, tile - 1});
  std::erase_if(edges, [](std::int64_t edge) { return edge < 1; });
  return edges;
}

template <class Choose>
kernel_sizes sizes_by(const std::vector<kernel_size>& sizes, const Choose& choose) {
  kernel_sizes result;
  for (const kernel_size& size : sizes) result.values.emplace_back(size.name, choose(size));
  return result;
}

kernel_sizes with_free_sizes(const std::vector<kernel_size>& sizes, std::int64_t factor, std::int64_t step) {
  return sizes_by(sizes, [&](const kernel_size& size) {
    return size.is_free ? std::max<std::int64_t>(factor * size.choices[0] + step, 1) : size.choices[0];
  });
}

kernel_sizes with_size(kernel_sizes sizes, std::size_t at, std::int64_t value) {
  sizes.values[at].second = value;
  return sizes;
}

/// The sizes take turns.
void add_edges(const std::vector<kernel_size>& sizes, const kernel_sizes& typical, std::vector<test_case>& cases) {
  for (std::size_t turn = 0, before = SIZE_MAX; before != cases.size(); ++turn) {
    before = cases.size();
    for (std::size_t at = 0; at < sizes.size(); ++at) {
      const std::vector<std::int64_t> edges = edges_of(sizes[at].choices[0]);
      if (sizes[at].is_free && turn < edges.size()) cases.push_back({with_size(typical, at, edges[turn])});
    }
  }
}

void add_mixed(const std::vector<kernel_size>& sizes, std::uint64_t seed, std::vector<test_case>& cases) {
  elementwise_ops::random_bits random(seed, 0);
  for (int made = 0; made < mixed_cases; ++made) {
    cases.push_back({sizes_by(sizes, [&](const kernel_size& size) {
      if (!size.is_free) return size.choices[random.next() % size.choices.size()];
      return static_cast<std::int64_t>(1 + random.next() % size.choices[0]);
    })});
  }
}

/// Offsets in two factors would multiply, until f32 cannot hold their product's units.
bool applies_to_one_tensor(variation id) {
  using enum variation;
  return id == above || id == below || id == far_rows || facts_of(id).name.starts_with("nan");
}

void add_variation(const session& known, const kernel_sizes& sizes, variation id, std::vector<test_case>& cases) {
  if (!applies_to_one_tensor(id)) return cases.push_back({sizes, id});
  int added = 0;
  for (int at = 0; at < std::ssize(known.roles) && added < most_single_tensors; ++at) {
    if (id != variation::far_rows && !known.roles[at].may_vary) continue;
    cases.push_back({sizes, id, at});
    ++added;
  }
}

}  // namespace

size_plan plan_sizes(const std::vector<kernel_size>& sizes, const switches& enabled, std::uint64_t seed) {
  check_sizes(sizes);
  const kernel_sizes typical = with_free_sizes(sizes, 1, 0);
  size_plan plan{.early = {{typical}}, .odd = enabled.allows("sizes") ? with_free_sizes(sizes, 1, 1) : typical};
  plan.early.push_back({plan.odd});
  for (std::size_t at = 0; at < sizes.size(); ++at) {
    for (const std::int64_t choice : sizes[at].choices) {
      plan.early.push_back({with_size(typical, at, choice)});
      if (!sizes[at].is_free) plan.late.push_back({with_size(plan.odd, at, choice)});
    }
    if (sizes[at].is_free) plan.late.push_back({with_size(typical, at, 0), variation::empty});
  }
  if (!enabled.allows("sizes")) return plan;
  plan.early.push_back({with_free_sizes(sizes, 1, -1)});
  plan.early.push_back({with_free_sizes(sizes, 0, 1)});
  add_edges(sizes, typical, plan.late);
  add_mixed(sizes, seed, plan.late);
  return plan;
}

std::vector<test_case> plan_variations(const session& known, const kernel_sizes& sizes) {
  std::vector<test_case> cases;
  for (const variation_facts& each : all_variations()) {
    const bool is_unasked = (each.id == variation::row_alone && known.options.batch.empty()) ||
                            (each.id == variation::in_place && known.options.in_place.empty()) ||
                            (each.kind == "large_offsets" && !known.options.large_offsets);
    if (each.kind != "sizes" && !is_unasked) add_variation(known, sizes, each.id, cases);
  }
  return cases;
}

std::vector<test_case> plan_odd_variations(const session& known, const kernel_sizes& odd) {
  std::vector<test_case> cases;
  using enum variation;
  for (const variation id : {small, large, above, below, opposed, padded_rows, repeat, gradients}) {
    add_variation(known, odd, id, cases);
  }
  return cases;
}

std::vector<std::int64_t> smaller_sizes(const kernel_size& size, std::int64_t value) {
  std::set<std::int64_t> smaller(size.choices.begin(), size.choices.end());
  if (size.is_free) {
    smaller.insert({1, 2, 3});
    for (std::int64_t tile = smallest_tile; tile < value; tile *= 2) smaller.insert({tile, tile + 1, tile + tile / 2});
  }
  return {smaller.begin(), smaller.lower_bound(value)};
}

}  // namespace kernelscope::checking
