#include "io/order.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/name_table.hpp"
#include "io/refusal.hpp"

namespace kernelscope::io {
namespace {

/// Tensors are heavy to move, so their positions are what gets sorted.
template <class Less>
std::vector<std::size_t> sorted_positions(const tensor_set& set, Less less) {
  std::vector<std::size_t> positions(set.tensors.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::sort(positions.begin(), positions.end(), less);
  return positions;
}

void rearrange(tensor_set& set, const std::vector<std::size_t>& positions) {
  std::vector<stored_tensor> tensors;
  tensors.reserve(positions.size());
  for (const std::size_t position : positions) tensors.push_back(std::move(set.tensors[position]));
  set.tensors = std::move(tensors);
}

}  // namespace

void refuse_repeated_names(const tensor_set& set) {
  std::map<int, name_table> seen;
  for (const stored_tensor& tensor : set.tensors) {
    if (!seen[tensor.rank.value_or(-1)].add(tensor.name).is_new) {
      refuse("two tensors are named {}", quoted_excerpt(tensor.name));
    }
  }
}

void sort_by_name(tensor_set& set) {
  rearrange(set, sorted_positions(set, [&](std::size_t left, std::size_t right) {
              const stored_tensor &a = set.tensors[left], &b = set.tensors[right];
              return a.rank != b.rank ? a.rank < b.rank : natural_less(a.name, b.name);
            }));
  set.ordered = false;
}

void keep_stored_order(tensor_set& set) {
  const auto alphabetical = [](const stored_tensor& a, const stored_tensor& b) { return a.name < b.name; };
  set.ordered = true;
  if (std::is_sorted(set.tensors.begin(), set.tensors.end(), alphabetical)) sort_by_name(set);
}

void number_repeated_names(tensor_set& set) {
  std::map<int, name_map<std::int64_t>> uses;
  for (stored_tensor& tensor : set.tensors) {
    auto& of_rank = uses[tensor.rank.value_or(-1)];
    std::int64_t count = ++of_rank[tensor.name];
    if (count == 1) continue;
    while (of_rank.find(formatted("{}#{}", tensor.name, count)) != nullptr) ++count;
    of_rank[tensor.name] = count;
    tensor.name = formatted("{}#{}", tensor.name, count);
    of_rank[tensor.name] = 1;
  }
}

void sort_as_listed(tensor_set& set, const std::vector<std::string>& names) {
  set.ordered = std::ranges::equal(set.tensors, names, {}, &stored_tensor::name);
  if (set.ordered) return;
  name_table listed;
  for (const std::string& name : names) listed.add(name);
  const std::size_t unlisted = listed.size();
  std::vector<bool> present(unlisted + 1);
  std::vector<std::size_t> places;
  for (const stored_tensor& tensor : set.tensors) {
    places.push_back(listed.find(tensor.name).value_or(unlisted));
    present[places.back()] = true;
  }
  rearrange(set, sorted_positions(set, [&](std::size_t a, std::size_t b) {
              return places[a] != places[b] ? places[a] < places[b]
                                            : natural_less(set.tensors[a].name, set.tensors[b].name);
            }));

  const std::int64_t extra = std::count(places.begin(), places.end(), unlisted);
  set.ordered = extra == 0 || extra < std::ssize(places);
  if (extra > 0) {
    set.warnings.push_back(formatted("{}: the stated order lacks {}, put last; the first is {}", printable(set.path),
                                     counted(extra, "tensor"), quoted_excerpt((set.tensors.end() - extra)->name)));
  }
  if (const std::int64_t lacking = std::count(present.begin(), present.end() - 1, false); lacking > 0) {
    const auto first =
        std::find_if(names.begin(), names.end(), [&](const auto& name) { return !present[*listed.find(name)]; });
    set.warnings.push_back(formatted("{}: the stated order has {} that the file lacks; the first is {}",
                                     printable(set.path), counted(lacking, "tensor"), quoted_excerpt(*first)));
  }
}

}  // namespace kernelscope::io
