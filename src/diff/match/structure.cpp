#include "diff/match/structure.hpp"

#include "diff/graph/walk.hpp"
#include "diff/match/guess_score.hpp"
#include "diff/match/stages.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// A recorder that names the operation names its inputs too, if any of them is traced.
bool has_no_inputs(const stored_tensor& tensor) {
  return tensor.attributes.contains(io::trace_key::op) && !tensor.attributes.contains(io::trace_key::inputs);
}

/// The run's open entries that derive as the reference's entry does, and have its size. Of a chain, only the last.
indices like_in_structure(const matching& state, const structure& edges, std::size_t reference) {
  const std::optional<derivation> wanted = edges.derive(reference_side, reference);
  if (!wanted || wanted->links.empty()) return {};
  indices found, passed;
  for (const std::size_t run : edges.reached_from(run_side, wanted->links.back())) {
    if (!state.is_open(run_side, run) || edges.weights_of(run_side, run) == 0) continue;
    if (state.at(run_side, run).size() != state.at(reference_side, reference).size()) continue;
    const std::optional<derivation> own = edges.derive(run_side, run);
    if (!own || own->links != wanted->links || own->weights != wanted->weights) continue;
    found.push_back(run);
    passed.insert(passed.end(), own->through.begin(), own->through.end());
  }
  std::erase_if(found, [&](std::size_t run) { return std::ranges::count(passed, run) > 0; });
  return found;
}

}  // namespace

structure::structure(const matching& state)
    : state_(state), graphs_{side_graph(*state.side(reference_side).set), side_graph(*state.side(run_side).set)} {
  if (!is_known()) return;
  for (const std::size_t which : {reference_side, run_side}) {
    const side_graph& graph = graphs_[which];
    indices entry_at(graph.size());
    for (std::size_t index = 0; index < state.size(which); ++index) {
      for (const stored_tensor* copy : state.at(which, index).copies) entry_at[graph.place_of(*copy)] = index;
    }
    inputs_[which].resize(state.size(which));
    readers_[which].resize(state.size(which));
    equals_[which].resize(state.size(which));
    for (std::size_t index = 0; index < state.size(which); ++index) {
      const stored_tensor& tensor = state.at(which, index).first();
      equals_[which][state.original(which, index)].push_back(index);
      const indices* places = graph.inputs_of(graph.place_of(tensor));
      if (places != nullptr || has_no_inputs(tensor)) inputs_[which][index].emplace();
      if (places == nullptr) continue;
      for (const std::size_t place : *places) {
        inputs_[which][index]->push_back(entry_at[place]);
        readers_[which][entry_at[place]].push_back(index);
      }
    }
  }
}

std::size_t structure::weights_of(std::size_t which, std::size_t index) const {
  return list_attribute(state_.at(which, index).first(), io::trace_key::weights).size();
}

std::optional<std::size_t> structure::link_among_equals(std::size_t which, std::size_t index) const {
  for (const std::size_t equal : equals_[which][state_.original(which, index)]) {
    if (const auto found = state_.link_of(which, equal)) return found;
  }
  return std::nullopt;
}

std::optional<derivation> structure::derive(std::size_t which, std::size_t index) const {
  derivation found{.weights = weights_of(which, index), .through = {index}};
  for (std::size_t next = 0; next < found.through.size(); ++next) {
    const std::optional<indices>& inputs = inputs_[which][found.through[next]];
    if (!inputs || found.through.size() > longest_walk) return std::nullopt;
    // What an operation with several inputs lists as weights is a cache or a table, which not every engine has.
    if (next > 0 && inputs->size() == 1) found.weights += weights_of(which, found.through[next]);
    for (const std::size_t input : *inputs) {
      if (!is_floating(state_.at(which, input).first().type)) continue;
      const std::optional<std::size_t> linked = link_among_equals(which, input);
      add_once(linked ? found.links : found.through, linked.value_or(input));
    }
  }
  found.through.erase(found.through.begin());
  std::ranges::sort(found.links);
  return found;
}

indices structure::reached_from(std::size_t which, std::size_t link_index) const {
  indices reached;
  for (const std::size_t member : state_.links()[link_index].entries[which]) {
    for (const std::size_t equal : equals_[which][state_.original(which, member)]) add_once(reached, equal);
  }
  const auto sources = std::ssize(reached);
  for (std::size_t next = 0; next < std::min(reached.size(), longest_walk); ++next) {
    for (const std::size_t reader : readers_[which][reached[next]]) {
      if (reached.size() < longest_walk && !link_among_equals(which, reader)) add_once(reached, reader);
    }
  }
  reached.erase(reached.begin(), reached.begin() + sources);
  std::ranges::sort(reached);
  return reached;
}

bool structure::contradicts(const link& joined) const {
  if (!is_known()) return false;
  const std::optional<derivation> reference = derive(reference_side, joined.first(reference_side));
  const std::optional<derivation> run = derive(run_side, joined.first(run_side));
  if (!reference || !run || reference->links == run->links) return false;
  return std::ranges::find_first_of(reference->links, run->links) == reference->links.end();
}

void link_by_structure(matching& state) {
  const indices open = state.open_entries(reference_side);
  if (open.empty() || !state.has_free(run_side)) return;
  const structure edges(state);
  if (!edges.is_known()) return;
  const std::array known{traits_of(state, reference_side), traits_of(state, run_side)};
  // Only an operation with weights is sure to be the same one on both sides.
  for (const std::size_t reference : open) {
    state.report_progress("pairing by structure", reference, state.size(reference_side));
    if (!state.is_open(reference_side, reference) || edges.weights_of(reference_side, reference) == 0) continue;
    const indices alike = like_in_structure(state, edges, reference);
    if (alike.empty()) continue;
    const std::size_t best = *std::ranges::max_element(alike, {}, [&](std::size_t run) {
      return guess_score(known[reference_side][reference], known[run_side][run]);
    });
    state.add({{{{reference}, {best}}}, pair_method::order, "they are computed from the same tensors"});
  }
}

}  // namespace kernelscope::diagnose::match
