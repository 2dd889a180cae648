#include "diff/layout/probe.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// Each is tried on every pair that disagrees, and no engine has many.
constexpr std::size_t most_orders = 4;

sampled_distance mean(const std::vector<sampled_distance>& matches) {
  sampled_distance result{0, false};
  for (const sampled_distance& match : matches) {
    result.distance += match.distance / static_cast<double>(matches.size());
    result.telling = result.telling || match.telling;
  }
  return result;
}

/// Cuts after a settled one are listed untried, so that a role can still vote for them.
template <class Cut, class Measure>
std::vector<layout_option> try_in_turn(const std::vector<Cut>& cuts, const Measure& measure_cut) {
  std::vector<layout_option> options;
  options.reserve(cuts.size());
  bool settled = false;
  for (const Cut& cut : cuts) {
    options.push_back({cut.key(), settled ? sampled_distance{} : measure_cut(cut)});
    settled = settled || options.back().match.is_settled();
  }
  return options;
}

}  // namespace

tensor_group tensor_group::part(const fusion_cut* cut, std::size_t index) const {
  step_series own = cut ? cut->part_of(whole(), index) : whole();
  if (run_is_whole()) return {{reference[index]}, {std::move(own)}};
  return {{std::move(own)}, {run[index]}};
}

std::pair<piece, piece> tensor_group::step(const step_cut& cut, std::size_t index) const {
  if (run_has_steps()) return {cut.rows_of(pass(), index), steps()[index]};
  return {steps()[index], cut.rows_of(pass(), index)};
}

const std::vector<choice>& probe::choices(const piece& reference, const piece& run, const declared_layout& declared) {
  std::vector<std::int64_t> shapes{declared.spread ? static_cast<int>(*declared.spread) : -1,
                                   declared.axis.value_or(max_rank), std::ssize(run.copies)};
  for (const piece* side : {&reference, &run}) {
    for (const lazy_tensor& copy : side->copies) {
      shapes.insert(shapes.end(), copy.shape().begin(), copy.shape().end());
      shapes.push_back(-1);
    }
  }
  const auto [place, is_new] = choices_.try_emplace(std::move(shapes));
  if (!is_new) return place->second;
  for (const arrangement& how : arrangements_of(reference, run, exact_, declared))
    place->second.push_back({how, how.key()});
  return place->second;
}

sampled_distance probe::best(const piece& reference, const piece& run) {
  sampled_distance result;
  const auto attempt = [&](const arrangement& how) {
    if (result.is_settled()) return;
    const auto match = try_arrangement(reference, run, how, replicas_judged::on_average, files_);
    if (match && match->distance < result.distance) result = *match;
  };
  const std::vector<choice>& found = choices(reference, run);
  for (const choice& option : found) attempt(option.how);
  for (std::size_t order = 0; order < orders_.size() && !found.empty(); ++order)
    attempt(found[0].how.with(orders_[order]));
  return result;
}

std::pair<piece, piece> probe::first_step(const tensor_group& group) const {
  const std::vector<step_cut> cuts = cuts_into_steps(group);
  return cuts.empty() ? std::pair(group.reference[0][0], group.run[0][0]) : group.step(cuts[0], 0);
}

void probe::learn_channel_order(const tensor_group& group) {
  if (!group.has_values()) return;
  if (group.is_fused()) {
    const std::vector<fusion_cut> cuts = fusion_cuts(group.whole(), group.parts());
    for (std::size_t part = 0; part < group.parts().size() && !cuts.empty(); ++part) {
      learn_channel_order(group.part(&cuts[0], part));
    }
    return;
  }
  files_.trim();
  const auto [reference, run] = first_step(group);
  const std::vector<choice>& found = choices(reference, run);
  const sampled_distance known = best(reference, run);
  if (found.empty() || known.distance < close_distance || orders_.size() == most_orders) return;
  const arranged tensors = arrange(reference, run, found[0].how);
  const auto order = find_channel_order(tensors.reference, tensors.replicas[0], files_);
  if (order && measure(tensors.reference, order->undo(tensors.replicas[0]), files_).clearly_beats(known)) {
    orders_.push_back(*order);
  }
}

sampled_distance probe::best(const tensor_group& group) {
  if (!group.has_values()) return {};
  if (group.is_fused()) {
    const std::vector<fusion_cut> cuts = fusion_cuts(group.whole(), group.parts());
    if (cuts.empty()) return {};
    return std::ranges::max(of_parts(group, cuts[best_option(options(group, cuts))]), {}, &sampled_distance::distance);
  }
  sampled_distance result = best(group.reference[0][0], group.run[0][0]);
  if (result.is_settled()) return result;
  for (const layout_option& option : options(group, cuts_into_steps(group))) {
    if (option.match.distance < result.distance) result = option.match;
  }
  return result;
}

std::vector<sampled_distance> probe::of_parts(const tensor_group& group, const fusion_cut& cut) {
  std::vector<sampled_distance> matches(group.parts().size());
  for (std::size_t index = 0; index < matches.size(); ++index) matches[index] = best(group.part(&cut, index));
  return matches;
}

std::vector<step_cut> probe::cuts_into_steps(const tensor_group& group) const {
  // A lone row is the last resort, and in exact mode none at all.
  const lazy_tensor& pass = group.pass().copies[0];
  if (group.steps().size() == 1 && (exact_ || group.steps()[0].copies[0].size() >= pass.size())) return {};
  std::vector<step_cut> cuts = step_cuts(group.pass(), group.steps());
  std::erase_if(cuts, [&](const step_cut& cut) {
    return exact_ && (cut.start > 0 || cut.ends->back() != pass.shape()[cut.axis]);
  });
  return cuts;
}

std::vector<layout_option> probe::options(const tensor_group& group, const std::vector<fusion_cut>& cuts) {
  return try_in_turn(cuts, [&](const fusion_cut& cut) { return mean(of_parts(group, cut)); });
}

std::vector<layout_option> probe::options(const tensor_group& group, const std::vector<step_cut>& cuts) {
  return try_in_turn(cuts, [&](const step_cut& cut) {
    // Later steps may follow a fault, or other sampled tokens, so the first counts most.
    const auto of_step = [&](const piece& reference, const piece& run) { return best(reference, run); };
    const sampled_distance first = std::apply(of_step, group.step(cut, 0));
    if (cut.steps() == 1 || !first.agrees()) return first;
    return mean({first, first, first, std::apply(of_step, group.step(cut, 1))});
  });
}

}  // namespace kernelscope::diagnose::match
