#include "core/format.hpp"
#include "diff/align/rank_faults.hpp"
#include "diff/align/stages.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::diagnose::match {
namespace {

std::string shapes_text(const piece& tensor) {
  constexpr std::size_t most_listed = 8;
  std::string first = to_string(tensor.copies[0].shape());
  if (tensor.copies.size() == 1) return first;
  if (tensor.has_equal_shapes()) return formatted("{} on each of {} ranks", first, tensor.copies.size());
  std::string text;
  for (std::size_t copy = 0; copy < std::min(tensor.copies.size(), most_listed); ++copy) {
    text += formatted("{}{} on rank {}", copy > 0 ? ", " : "", to_string(tensor.copies[copy].shape()),
                      tensor.rank_of(copy));
  }
  return tensor.copies.size() > most_listed ? text + ", ..." : text;
}

/// The one rank whose shape is not that of all the others, nor of the reference.
std::optional<int> odd_rank(const unit& one) {
  const piece& run = one.run;
  for (std::size_t usual = 0; usual < std::min<std::size_t>(run.copies.size(), 2); ++usual) {
    const dims& shape = run.copies[usual].shape();
    const auto differs = [&](const lazy_tensor& copy) { return copy.shape() != shape; };
    if (std::ranges::count_if(run.copies, differs) != 1) continue;
    const std::int64_t wanted = one.reference.copies[0].size();
    if (run.copies.size() == 2 && wanted != element_count(shape) && wanted != 2 * element_count(shape)) continue;
    return run.rank_of(static_cast<std::size_t>(std::ranges::find_if(run.copies, differs) - run.copies.begin()));
  }
  return std::nullopt;
}

structural_fault shape_fault(const unit& one, bool exact) {
  if (!one.misfit.empty()) return {"mismatch", "shape", std::nullopt, one.misfit};
  std::string evidence =
      formatted("the run has shape {} and the reference {}", shapes_text(one.run), shapes_text(one.reference));
  if (!arrangements_of(one.reference, one.run, false, one.origin->declared).empty()) {
    evidence += exact ? "; an exact comparison allows no padding or transposition"
                      : "; the values agree neither reshaped, transposed nor without padding";
  }
  return {"mismatch", "shape", odd_rank(one), std::move(evidence)};
}

const std::string* valid_rows_text(const stored_tensor& tensor) {
  const auto found = tensor.attributes.find(io::trace_key::valid_rows);
  return found == tensor.attributes.end() ? nullptr : &found->second;
}

tensor_pair describe(const unit& one) {
  const stored_tensor &reference = one.reference.stored(), &run = one.run.stored();
  tensor_pair pair{.reference_name = reference.name,
                   .run_name = run.name,
                   .method = one.origin->method,
                   .guessed = one.guessed,
                   .reason = one.origin->reason,
                   .layout = one.layout,
                   .reference_type = reference.type,
                   .run_type = run.type,
                   .reference_stored = &reference,
                   .run_stored = &run,
                   .shape = one.reference.copies[0].shape()};
  if (!one.picks_rows) {
    pair.reference_valid_rows = valid_rows_text(reference);
    pair.run_valid_rows = valid_rows_text(run);
  }
  if (one.run.copies.size() == 1 && one.run.side->world_size() > 1) pair.rank = run.rank;
  return pair;
}

/// Statistics do not depend on the order of elements, but cannot be cut or joined.
bool summaries_compare(const unit& one) {
  const auto is_one_tensor = [](const piece& tensor) {
    for (std::size_t copy = 1; copy < tensor.copies.size(); ++copy) {
      if (tensor.source->has_values() || tensor.stored(copy).attributes != tensor.stored().attributes) return false;
    }
    return true;
  };
  return is_one_tensor(one.reference) && is_one_tensor(one.run) &&
         element_count(one.reference.stored().shape) == element_count(one.run.stored().shape);
}

void describe_layout(tensor_pair& pair, const unit& one, const chosen_arrangement& settled, const arranged& tensors) {
  const arrangement& how = *settled.chosen;
  const std::string of_reference = how.reference.describe(one.reference);
  if (!of_reference.empty()) add_layout(pair.layout, "the reference " + of_reference);
  add_layout(pair.layout, how.run.describe(one.run));
  if (!how.run.is_incomplete(one.run)) {
    add_layout(pair.layout, how.fit.describe(assemble(one.run, how.run)[0].shape(), tensors.reference.shape()));
  }
  if (settled.channels) add_layout(pair.layout, "the order of channels undone");
  if (settled.by_role) add_layout(pair.layout, "as in other layers");
  if (settled.guessed) add_layout(pair.layout, "by the shapes alone");
  pair.guessed = pair.guessed || settled.guessed;
  pair.shape = tensors.reference.shape();
  // The count is of the stored first axis, which is no longer the compared one.
  if (how.fit.transposes() || how.pads() || one.origin->declared.transposed) pair.run_valid_rows = nullptr;
}

/// Returns the run's values to judge.
lazy_tensor examine_ranks(tensor_pair& pair, const unit& one, const chosen_arrangement& settled, const arrangement& how,
                          const arranged& tensors, probe& values) {
  const replica_audit audit = audit_replicas(one, settled, tensors, values.exact());
  const lazy_tensor& run = tensors.replicas[audit.worst];
  pair.fault = audit.fault;
  if (!audit.identical && !audit.fault) add_layout(pair.layout, "not bit for bit");
  if (how.run.kind == spread_kind::replicated) {
    if (audit.identical) pair.fault = find_reduced_twice(one, settled, tensors, values.files());
    if (!audit.identical && !settled.unreduced) pair.rank = one.run.rank_of(audit.worst);
  } else if (how.run.kind == spread_kind::split) {
    if (!pair.fault) pair.fault = find_same_shard(one, tensors.reference, run, values.files());
    pair.holders = [reference = tensors.reference, run](const dims& begin, const dims& end) {
      return shards_at_fault(reference, run, begin, end);
    };
  } else {
    std::vector<lazy_tensor> terms = join_shards(one.run, how.run);
    for (lazy_tensor& term : terms) term = how.fit.apply(term, pair.shape);
    pair.summed_ranks = static_cast<int>(terms.size());
    pair.holders = [reference = tensors.reference, terms](const dims& begin, const dims& end) {
      return summand_at_fault(reference, terms, begin, end);
    };
  }
  return run;
}

}  // namespace

std::optional<tensor_pair> make_pair(const unit& one, const chosen_arrangement& settled, probe& values) {
  tensor_pair pair = describe(one);
  if (!one.has_values()) {
    if (summaries_compare(one)) {
      pair.read = [a = pair.reference_stored, b = pair.run_stored] { return pair_values{a->read(), b->read()}; };
      return pair;
    }
    if (settled.chosen || one.run.side->is_stepped != one.reference.side->is_stepped) return std::nullopt;
  }
  if (!settled.chosen) {
    pair.fault = shape_fault(one, values.exact());
    return pair;
  }

  const arrangement how = settled.channels ? settled.chosen->with(*settled.channels) : *settled.chosen;
  const arranged tensors = arrange(one.reference, one.run, how);
  describe_layout(pair, one, settled, tensors);
  const lazy_tensor run =
      one.run.copies.size() == 1 ? tensors.replicas[0] : examine_ranks(pair, one, settled, how, tensors, values);
  pair.read = [reference = tensors.reference, run] { return pair_values{reference.read(), run.read()}; };

  const std::vector<int> missing = missing_ranks(one, how, tensors, values.files());
  if (missing.empty()) return pair;
  const bool summed = how.run.kind == spread_kind::summed;
  if (one.run.side->ranks_were_chosen) return summed ? std::nullopt : std::optional(std::move(pair));
  pair.fault = missing_rank_fault(missing, summed ? "the partial sums that are there do not add up to the reference"
                                                  : "the run lacks that part of the tensor");
  return pair;
}

}  // namespace kernelscope::diagnose::match
