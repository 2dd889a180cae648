#include "kernelscope/topology.hpp"

#include <algorithm>

#include "backend/device_query.hpp"
#include "core/format.hpp"
#include "machine/survey.hpp"

namespace kernelscope {
namespace {

constexpr connection with_itself{answer::yes, answer::yes, answer::yes};

answer both(answer a, answer b) {
  if (a == answer::no || b == answer::no) return answer::no;
  return a == answer::yes && b == answer::yes ? answer::yes : answer::unknown;
}

}  // namespace

topology machine::survey(const std::vector<device_facts>& devices,
                         const std::function<connection(int, int)>& ask_runtime, const nvml::session& management) {
  topology result;
  std::vector<nvml::handle> cards;
  std::vector<std::optional<int>> nodes;
  for (const device_facts& each : devices) {
    if (std::count(result.devices.begin(), result.devices.end(), each.index) != 0) {
      fail("topology_of", "device {} is listed twice", each.index);
    }
    result.devices.push_back(each.index);
    cards.push_back(management.find(each));
    nodes.push_back(management.numa_node(cards.back()));
  }
  result.matrix.assign(devices.size(), std::vector(devices.size(), with_itself));
  for (std::size_t i = 0; i < devices.size(); ++i) {
    for (std::size_t j = 0; j < devices.size(); ++j) {
      if (i == j) continue;
      connection& pair = result.matrix[i][j] = ask_runtime(devices[i].index, devices[j].index);
      if (pair.nvlink == answer::unknown) pair.nvlink = management.nvlink(cards[i], cards[j]);
      if (cards[i] != nullptr && cards[i] == cards[j]) {
        pair.same_numa_node = answer::yes;
      } else if (nodes[i] && nodes[j]) {
        pair.same_numa_node = nodes[i] == nodes[j] ? answer::yes : answer::no;
      }
    }
  }
  return result;
}

topology topology_of(const std::vector<int>& devices) {
  std::vector<device_facts> facts;
  facts.reserve(devices.size());
  for (const int index : devices) facts.push_back(facts_of(index));
  const nvml::session management(devices.size() > 1 ? nvml::system_library() : nullptr);
  return machine::survey(facts, gpu::query_connection, management);
}

connection topology::between(int from, int to) const {
  const auto place = [this](int index) {
    const auto found = std::find(devices.begin(), devices.end(), index);
    if (found == devices.end()) fail("topology", "device {} is not among its devices", index);
    return static_cast<std::size_t>(found - devices.begin());
  };
  return matrix[place(from)][place(to)];
}

connection topology::all_pairs() const {
  if (devices.empty()) fail("topology", "it has no devices, so there are no pairs to ask about");
  connection all = with_itself;
  for (const auto& row : matrix) {
    for (const connection& pair : row) {
      all = {both(all.peer_access, pair.peer_access), both(all.nvlink, pair.nvlink),
             both(all.same_numa_node, pair.same_numa_node)};
    }
  }
  return all;
}

}  // namespace kernelscope
