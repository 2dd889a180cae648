#pragma once

#include "diff/layout/ranks.hpp"
#include "diff/layout/sampled_distance.hpp"
#include "diff/layout/shapes.hpp"

namespace kernelscope::diagnose::match {

/// What a rule says of the run's layout.
struct declared_layout {
  std::optional<spread_kind> spread;
  std::optional<int> axis;
  bool transposed = false;
};

/// One way to make two tensors of one shape from the copies of two pieces.
struct arrangement {
  spread reference, run;
  shape_fit fit;
  /// If the shards after this many are all padding, and could as well be replicas of these. Otherwise 0.
  std::size_t filled_shards = 0;

  bool pads() const { return fit.pads() || !run.unpadded.empty(); }
  arrangement with(const channel_order& order) const {
    return {reference, run, {fit.padded, fit.kept, fit.regrouped, fit.order, fit.irregular, order}, filled_shards};
  }
  /// Equal for the same layout at other lengths.
  std::string key() const;
  /// Lower for what engines do more often.
  int oddness() const;
  /// The length without and with padding of each axis that it trims, of the whole tensor or of each shard.
  std::vector<std::pair<std::int64_t, std::int64_t>> paddings(const piece& copies) const;
};

struct arranged {
  lazy_tensor reference;
  /// In the reference's shape. There are several if ranks hold the same values.
  std::vector<lazy_tensor> replicas;
};

/// Those that the shapes allow, the least odd first. With `exact`, none that drops or moves elements.
std::vector<arrangement> arrangements_of(const piece& reference, const piece& run, bool exact,
                                         const declared_layout& declared = {});

arranged arrange(const piece& reference, const piece& run, const arrangement& how);

/// Whether a shard that `how` takes for padding repeats one that it keeps.
bool drops_replicas(const piece& run, const arrangement& how, open_tensors& files);

/// One right replica shows the layout of tensors that are known to belong together. It does not show that they do: it
/// may be one rank's shard of something larger.
enum class replicas_judged : std::uint8_t { by_best, on_average };

/// Nothing if the copies rule the arrangement out: equal copies are neither partial sums nor padded shards, and a
/// reference's replicas agree.
std::optional<sampled_distance> try_arrangement(const piece& reference, const piece& run, const arrangement& how,
                                                replicas_judged judged, open_tensors& files);

}  // namespace kernelscope::diagnose::match
