#include "diff/align/rank_faults.hpp"

#include <cmath>
#include <set>

#include "core/format.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// How much further from the reference than the best replica another may be, by rounding alone.
constexpr double replica_spread = 2;
constexpr std::int64_t samples_per_rank = 64;

auto badness(const comparison& result) {
  return std::tuple(result.nonfinite_count, result.relative_l2, result.mismatch_count);
}

bool beyond_rounding(const comparison& one, const comparison& best, dtype type) {
  if (!is_floating(type)) return one.mismatch_count != best.mismatch_count || one.mse != best.mse;
  const double step = std::ldexp(1.0, -info(type).mantissa_bits);
  const double value = std::abs(static_cast<double>(one.max_absolute.reference));
  const double typical = one.relative_l2 > 0 ? std::sqrt(one.mse) / one.relative_l2 : 0;
  return one.nonfinite_count > best.nonfinite_count || one.relative_l2 > replica_spread * best.relative_l2 + 2 * step ||
         one.max_absolute.error > replica_spread * best.max_absolute.error + 4 * step * std::max(value, typical);
}

const char* pattern_of(const comparison& between) {
  if (between.nonfinite_count > 0) return "nonfinite";
  if (between.mismatch_count * 100 <= between.count || between.mismatch_count == 1) return "sparse";
  return between.mismatch_count * 2 <= between.count ? "region" : "diffuse";
}

}  // namespace

replica_audit audit_replicas(const unit& one, const chosen_arrangement& settled, const arranged& tensors, bool exact) {
  const std::vector<lazy_tensor>& replicas = tensors.replicas;
  if (replicas.size() == 1 || tensors.reference.size() == 0) return {};
  const loaded_tensor first = replicas[0].read();
  const auto differs = [&](const lazy_tensor& other) {
    return compare_exactly(first, other.read()).mismatch_count > 0;
  };
  if (std::none_of(replicas.begin() + 1, replicas.end(), differs)) return {};

  const loaded_tensor reference = tensors.reference.read();
  std::vector<comparison> errors(replicas.size());
  std::ranges::transform(replicas, errors.begin(), [&](auto& one) { return compare_exactly(reference, one.read()); });
  const auto best = static_cast<std::size_t>(std::ranges::min_element(errors, {}, badness) - errors.begin());
  replica_audit audit{static_cast<std::size_t>(std::ranges::max_element(errors, {}, badness) - errors.begin()), false};
  if (settled.unreduced) {
    audit.fault = {
        "diffuse", "replicas_disagree", std::nullopt,
        formatted("{} hold partial sums that add up to the reference, where other layers hold the whole sum: "
                  "an all-reduce is missing",
                  ranks_text(one.run.ranks()))};
    return audit;
  }

  const loaded_tensor closest = replicas[best].read();
  std::set<int> wrong;
  for (std::size_t replica = 0; replica < replicas.size(); ++replica) {
    if (!exact && !beyond_rounding(errors[replica], errors[best], one.run.stored().type)) continue;
    const comparison between = compare_exactly(closest, replicas[replica].read());
    if (between.mismatch_count == 0) continue;
    const dims& place = between.first_mismatch.index;
    const int rank = replicas[replica].rank_at(ravel(place, tensors.reference.shape()));
    wrong.insert(rank);
    if (audit.fault && replica != audit.worst) continue;
    audit.fault = {pattern_of(between), "replicas_disagree", rank,
                   formatted("replicas disagree: rank {} differs from rank {}, which is closer to the reference, in {} "
                             "of {} elements, first at {} with {} against {}",
                             rank, replicas[best].rank_at(ravel(place, tensors.reference.shape())),
                             between.mismatch_count, between.count, to_string(place),
                             to_string(between.first_mismatch.run), to_string(between.first_mismatch.reference))};
  }
  if (wrong.size() > 1) audit.fault->evidence += formatted("; {} are wrong", ranks_text({wrong.begin(), wrong.end()}));
  return audit;
}

std::optional<structural_fault> find_same_shard(const unit& one, const lazy_tensor& reference, const lazy_tensor& run,
                                                open_tensors& files) {
  const piece& shards = one.run;
  if (!shards.has_equal_shapes() || measure(reference, run, files).distance < 0.25 / std::ssize(shards.copies))
    return {};
  std::map<const stored_tensor*, std::vector<sample>> by_copy;
  for (const sample& drawn : take_samples(reference, run, samples_per_rank * std::ssize(shards.copies), files)) {
    by_copy[run.source(drawn.flat)].push_back(drawn);
  }
  indices right, wrong;
  for (std::size_t copy = 0; copy < shards.copies.size(); ++copy) {
    const auto found = by_copy.find(&shards.stored(copy));
    if (found != by_copy.end()) (measure(found->second).agrees() ? right : wrong).push_back(copy);
  }
  for (std::size_t shard = 0; shard < right.size() && !wrong.empty(); ++shard) {
    std::vector<int> holders;
    for (const std::size_t copy : wrong) {
      const sampled_distance match = measure(shards.copies[right[shard]], shards.copies[copy], files);
      if (match.telling && match.distance < 2 * close_distance) holders.push_back(shards.rank_of(copy));
    }
    if (holders.empty()) continue;
    const std::string who = right.size() == 1 && holders.size() == wrong.size()
                                ? "every rank holds"
                                : ranks_text(holders) + (holders.size() == 1 ? " holds" : " hold");
    return structural_fault{
        "region", "same_shard", holders[0],
        formatted("{} shard {}, which is right only on rank {}", who, right[shard], shards.rank_of(right[shard]))};
  }
  return std::nullopt;
}

std::optional<structural_fault> find_reduced_twice(const unit& one, const chosen_arrangement& settled,
                                                   const arranged& tensors, open_tensors& files) {
  const auto ranks = static_cast<double>(one.run.copies.size());
  std::vector<sample> samples = take_samples(tensors.reference, tensors.replicas[0], samples_per_rank, files);
  if (settled.reduced_early && measure(samples).agrees()) {
    return structural_fault{"scaled", "reduced_twice", std::nullopt,
                            formatted("each of {} ranks holds the whole sum, where other layers hold partial sums: the "
                                      "reduction that follows makes it {} times too large",
                                      ranks, ranks)};
  }
  std::vector<double> ratios;
  for (const sample& drawn : samples) {
    const double ratio = drawn.second / drawn.first;
    if (drawn.first != 0 && std::isfinite(ratio)) ratios.push_back(ratio);
  }
  constexpr double factor_tolerance = 0.06;
  if (ratios.size() < 4 || std::abs(median(ratios) / ranks - 1) > factor_tolerance) return std::nullopt;
  const double as_held = measure(samples).distance;
  for (sample& drawn : samples) drawn.second /= ranks;
  if (const sampled_distance undone = measure(samples); !undone.agrees() || undone.distance > 0.7 * as_held)
    return std::nullopt;
  return structural_fault{"scaled", "reduced_twice", std::nullopt,
                          formatted("every rank holds {} times the reference, and there are {} ranks: that is what a "
                                    "sum reduced twice gives",
                                    ranks, ranks)};
}

std::vector<int> missing_ranks(const unit& one, const arrangement& how, const arranged& tensors, open_tensors& files) {
  std::vector<int> expected;
  const tensor_index& side = *one.run.side;
  if (how.run.is_incomplete(one.run)) {
    const auto ways = static_cast<int>(how.run.ways);
    for (int shard = 0; shard < ways; ++shard) expected.push_back(one.run.rank_of(0) / ways * ways + shard);
  } else if (how.run.kind == spread_kind::summed &&
             measure(tensors.reference, tensors.replicas[0], files).distance >= close_distance) {
    // Another pipeline stage has as many ranks, so only a role with more of them shows that some are lacking.
    const entry& first = side.entries[side.roles[one.run.source->role][0]];
    expected = side.absent_ranks;
    if (first.copies.size() > one.run.copies.size()) {
      for (const stored_tensor* copy : first.copies) expected.push_back(copy->rank.value_or(0));
    }
    std::ranges::sort(expected);
  }
  std::vector<int> missing = one.lacking_ranks;
  std::ranges::set_difference(expected, one.run.ranks(), std::back_inserter(missing));
  return missing;
}

structural_fault missing_rank_fault(const std::vector<int>& ranks, const std::string& what) {
  return {"mismatch", "missing_rank", ranks[0],
          formatted("{} {} missing: {}", ranks_text(ranks), ranks.size() == 1 ? "is" : "are", what)};
}

}  // namespace kernelscope::diagnose::match
