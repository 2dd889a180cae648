#include "check/shrink.hpp"

#include <algorithm>

#include "check/plan.hpp"

namespace kernelscope::checking {
namespace {

/// A reproducer that barely fails would say little, and might pass with another seed.
constexpr double clear_excess = 2;

class shrinker {
 public:
  shrinker(failing_case found, const case_runner& run)
      : best(std::move(found)), run_(run), least_excess_(std::min(best.seen.excess.value_or(0), clear_excess)) {}

  /// Keeps the case if it shows the fault.
  bool take(const test_case& which) {
    outcome seen = run_(which);
    if (seen.is != outcome::state::failed || seen.fault != best.seen.fault) return false;
    if (seen.excess.value_or(clear_excess) < least_excess_) return false;
    best = {which, std::move(seen)};
    return true;
  }

  /// False if no smaller value of this size shows the fault.
  bool shrink_size(const kernel_size& size, std::size_t at) {
    const std::int64_t before = value(at);
    std::int64_t passing = 0;
    for (const std::int64_t smaller : smaller_sizes(size, before)) {
      if (take_size(at, smaller)) break;
      passing = smaller;
    }
    while (size.is_free && value(at) - passing > 1) {
      const std::int64_t middle = (passing + value(at)) / 2;
      if (!take_size(at, middle)) passing = middle;
    }
    return value(at) < before;
  }

  failing_case best;

 private:
  std::int64_t value(std::size_t at) const { return best.which.sizes.values[at].second; }

  bool take_size(std::size_t at, std::int64_t smaller) {
    test_case which = best.which;
    which.sizes.values[at].second = smaller;
    return take(which);
  }

  const case_runner& run_;
  double least_excess_;
};

}  // namespace

std::optional<failing_case> simplify(const failing_case& found, int tensor_count, const case_runner& run) {
  const kernel_sizes& sizes = found.which.sizes;
  const std::string_view kind = facts_of(found.which.varied).kind;
  shrinker simpler(found, run);
  const outcome again = run(found.which);
  if (again.is == outcome::state::not_reached) return found;
  if (again.is != outcome::state::failed) {
    return simpler.take({sizes, variation::repeat}) ? std::optional(simpler.best) : std::nullopt;
  }
  const bool varies_only_the_call = kind == "layouts" || kind == "repeat" || kind == "stream" || kind == "graph";
  const bool fails_anyway = varies_only_the_call && simpler.take({sizes, found.which.varied, found.which.tensor, true});
  if (kind == "sizes" || (kind == "repeat" && !fails_anyway)) return found;
  // Twice, so that a fault which comes now and then keeps a case that shows it every time.
  const test_case plain{sizes, kind == "gradients" ? variation::gradients : variation::plain};
  if (run(plain).is == outcome::state::failed && simpler.take(plain)) return simpler.best;
  const bool may_be_one_tensor =
      !fails_anyway && kind == "layouts" && found.which.tensor == all_tensors && tensor_count > 1;
  for (int at = 0; may_be_one_tensor && at < tensor_count; ++at) {
    if (simpler.take({sizes, found.which.varied, at})) break;
  }
  return simpler.best;
}

failing_case shrink(failing_case found, const std::vector<kernel_size>& sizes, const case_runner& run) {
  shrinker smaller(std::move(found), run);
  // A size that has shrunk may let an earlier one shrink further.
  for (std::size_t turn = 0, unchanged = 0; unchanged < sizes.size(); ++turn) {
    const std::size_t at = turn % sizes.size();
    unchanged = smaller.shrink_size(sizes[at], at) ? 1 : unchanged + 1;
  }
  return smaller.best;
}

}  // namespace kernelscope::checking
