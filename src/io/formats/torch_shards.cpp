#include "io/formats/torch_shards.hpp"

#include <algorithm>

#include "io/shards.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::io {
namespace {

using kind = pickled::kind;

/// No cluster has so many processes, and no real placement cuts an axis into so many pieces. They bound the work.
constexpr std::int64_t most_processes = 1 << 24, most_pieces = 1 << 12;

/// The positions from `begin` up to `end` along an axis.
struct position_range {
  std::int64_t begin, end;
};

/// The range that `torch.chunk` gives to one of `count` processes.
position_range chunk_of(position_range whole, std::int64_t count, std::int64_t index) {
  const std::int64_t length = whole.end - whole.begin, each = ceil_div(length, count);
  return {whole.begin + std::min(each * index, length), whole.begin + std::min(each * (index + 1), length)};
}

/// The positions of one axis that a process holds, as placements cut it down one after another.
class held_positions {
 public:
  explicit held_positions(std::int64_t length) : ranges_{{0, length}} {}

  /// A strided shard first cuts the axis into `pieces`, and keeps a chunk of each. A plain one has one piece.
  void keep_chunk(std::int64_t count, std::int64_t index, std::int64_t pieces) {
    if (pieces < 1 || pieces > most_pieces / std::max<std::int64_t>(std::ssize(ranges_), 1)) refuse("too many pieces");
    std::int64_t length = 0;
    for (const position_range& range : ranges_) length += range.end - range.begin;
    std::vector<position_range> kept;
    for (std::int64_t piece = 0; piece < std::min(pieces, length); ++piece) {
      add_part(chunk_of(chunk_of({0, length}, pieces, piece), count, index), kept);
    }
    ranges_ = std::move(kept);
  }

  /// Absent unless they are neighbours.
  std::optional<std::int64_t> start() const {
    if (ranges_.size() > 1) return {};
    return ranges_.empty() ? 0 : ranges_[0].begin;
  }

 private:
  /// `part` counts only the positions that are held.
  void add_part(position_range part, std::vector<position_range>& kept) const {
    std::int64_t before = 0;
    for (const position_range& range : ranges_) {
      const std::int64_t shift = range.begin - before;
      const position_range both{std::max(range.begin, part.begin + shift), std::min(range.end, part.end + shift)};
      before += range.end - range.begin;
      if (both.begin >= both.end) continue;
      if (kept.empty() || kept.back().end != both.begin) kept.push_back(both);
      kept.back().end = both.end;
    }
  }

  std::vector<position_range> ranges_;
};

/// How many processes lie along one axis of a DeviceMesh. PyTorch has kept that in three ways.
std::int64_t mesh_length(const pickled& mesh, std::size_t axis) {
  if (const pickled* const ranks = find_attribute(mesh.state, "mesh")) {
    if (ranks->is != kind::call) refuse("damaged: expected a tensor of ranks");
    return ranks->arguments->at(2).at(axis).as_integer();
  }
  const pickled& layout = mesh.attribute("_layout");
  const pickled* const axes = find_attribute(layout.state, "axes");
  const pickled& lengths = axes != nullptr ? axes->at(axis).attribute("shape") : layout.attribute("shape").at(axis);
  return lengths.is == kind::integer ? lengths.number
                                     : static_cast<std::int64_t>(checked_count(parse_lengths(lengths)));
}

/// Whether placements that cut one axis do so from the first to the last, or state another order by strided shards.
bool cuts_in_turn(const pickled& spec) {
  const pickled* const order = find_attribute(spec.state, "shard_order");
  const pickled* const by_strides = find_attribute(spec.state, "use_strided_shard_as_shard_order");
  if (order == nullptr || (by_strides != nullptr && by_strides->number != 0)) return true;
  return order->items.size() <= max_rank && std::ranges::all_of(order->items, [](const pickled* entry) {
           return entry->is == kind::call && std::ranges::is_sorted(parse_lengths(entry->arguments->at(1)));
         });
}

/// Refuses a DTensorSpec that it does not understand.
std::optional<dims> find_start(const pickled& spec, const dims& whole) {
  const pickled &mesh = spec.attribute("mesh"), &placements = spec.attribute("placements");
  if (!cuts_in_turn(spec) || placements.items.size() > max_rank) return {};
  std::vector<held_positions> axes(whole.begin(), whole.end());
  for (std::size_t mesh_axis = 0; mesh_axis < placements.items.size(); ++mesh_axis) {
    const pickled& placement = placements.at(mesh_axis);
    const std::string name = placement.global_name();
    if (name.ends_with(".Replicate")) continue;
    const bool is_strided = name.ends_with("._StridedShard");
    if (!is_strided && !name.ends_with(".Shard")) return {};
    std::int64_t axis = placement.attribute("dim").as_integer();
    if (axis < 0) axis += whole.size();
    const std::int64_t count = mesh_length(mesh, mesh_axis);
    const std::int64_t index = mesh.attribute("_coordinate_on_dim").at(mesh_axis).as_integer();
    if (axis < 0 || axis >= whole.size() || index < 0 || index >= count || count > most_processes) return {};
    axes[axis].keep_chunk(count, index, is_strided ? placement.attribute("split_factor").as_integer() : 1);
  }
  dims start;
  for (const held_positions& axis : axes) {
    if (!axis.start()) return {};
    start.push_back(*axis.start());
  }
  return start;
}

stored_tensor local_values(const std::string& name, const pickled& value, const torch_archive& archive) {
  std::optional<stored_array> array = as_array(value, archive);
  if (!array) throw no_tensors("a distributed tensor whose shard is no plain tensor");
  return describe(name, std::move(*array));
}

stored_tensor read_dtensor(stored_tensor local, const pickled& spec, const dims& whole) {
  checked_count(whole);
  const std::vector<const pickled*>& placements = spec.attribute("placements").items;
  const auto is_replica = [](const pickled* placement) { return placement->global_name().ends_with(".Replicate"); };
  const auto is_partial = [](const pickled* placement) { return placement->global_name().ends_with("Partial"); };
  const bool lacks_values = checked_count(local.shape) < checked_count(whole);
  if (std::ranges::all_of(placements, is_replica) && !lacks_values) return local;
  shard_place place{.whole = whole, .unreduced = std::ranges::any_of(placements, is_partial)};
  try {
    place.start = find_start(spec, whole);
  } catch (const refusal&) {  // NOLINT(bugprone-empty-catch): it is still a shard, though of no known place
  }
  mark_shard(local, place);
  return local;
}

/// The state is (local shards, metadata, ...).
std::vector<stored_tensor> read_sharded_tensor(const std::string& name, const pickled& state,
                                               const torch_archive& archive) {
  const dims whole = parse_lengths(state.at(1).attribute("size"));
  std::vector<stored_tensor> shards;
  for (const pickled* const shard : state.at(0).items) {
    const dims start = parse_lengths(shard->attribute("metadata").attribute("shard_offsets"));
    mark_shard(shards.emplace_back(local_values(name, shard->attribute("tensor"), archive)), {whole, start});
  }
  if (shards.empty()) throw no_tensors("a sharded tensor, with no shard in this file");
  return shards;
}

}  // namespace

std::optional<std::vector<stored_tensor>> as_shards(const std::string& name, const pickled& value,
                                                    const torch_archive& archive) {
  if (value.is != kind::call) return {};
  // The arguments are (function, class, the function's arguments, state). Subclasses are known by their state.
  const bool is_tensor = value.global_name() == "torch._tensor._rebuild_from_type_v2";
  const pickled* const state = is_tensor ? &value.arguments->at(3) : value.state;
  if (state == nullptr) return {};
  if (state->is == kind::sequence && state->items.size() > 1 &&
      state->at(1).global_name().ends_with(".ShardedTensorMetadata")) {
    return read_sharded_tensor(name, *state, archive);
  }
  if (!is_tensor) return {};
  const pickled *const local = find_attribute(state, "_local_tensor"), *const spec = find_attribute(state, "_spec");
  if (local == nullptr || spec == nullptr) return {};
  const dims whole = parse_lengths(value.arguments->at(2).at(2));
  return std::vector{read_dtensor(local_values(name, *local, archive), *spec, whole)};
}

}  // namespace kernelscope::io
