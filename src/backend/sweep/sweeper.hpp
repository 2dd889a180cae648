#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "backend/sweep/mark.hpp"
#include "backend/sweep/parts.hpp"
#include "backend/sweep/peak_grid.hpp"
#include "backend/sweep/sums.hpp"
#include "backend/sweep/terms.hpp"
#include "kernelscope/stream.hpp"

namespace kernelscope::sweep {

struct profile {
  tally<moments> sums;
  value_sums values;
  /// The key of each cell.
  std::vector<std::uint64_t> peaks;
  /// Whether the sums were added in floats, and so have only some seven digits. `yy` then has those of `xx`.
  bool is_rough = false;
};

struct marked {
  tally<std::int64_t> counts;
  /// Flat indices.
  std::int64_t first = INT64_MAX, last = -1;
};

/// Reads two tensors where they are. Each call waits for its result, and takes pointers to host memory. No result
/// depends on the number of threads. Host and device get the same elements, and differ in how they round sums.
class sweeper {
 public:
  sweeper() = default;
  virtual ~sweeper() = default;
  sweeper(const sweeper&) = delete;
  sweeper& operator=(const sweeper&) = delete;

  /// This comes first, as it finds the scale of each row.
  virtual profile survey(const std::vector<slicing>& cuts, const peak_grid& cells) = 0;

  /// These two take in the ordinary elements.
  virtual tally<moments> sum_slices(const selection& among, const std::vector<slicing>& cuts) = 0;
  virtual std::vector<moments> sum_blocks(const block_grid& blocks) = 0;

  virtual marked locate(const mark& wanted, const selection& among, const std::vector<slicing>& cuts) = 0;
  virtual std::vector<picked_element> pick(const std::vector<std::int64_t>& flats) = 0;

  /// A term's other tensor must be where the pair is.
  template <class Term>
  typename Term::result total(const Term& term, const selection& among = {}) {
    auto result = Term::result::none();
    add_up(term, among, &result);
    return result;
  }

 private:
  /// `result` is of the term's own `result` type.
  virtual void add_up(const any_term& term, const selection& among, void* result) = 0;
};

}  // namespace kernelscope::sweep

// The pair's arrays are on the host, and must outlive its sweeper.

namespace kernelscope::cpu {
std::unique_ptr<sweep::sweeper> make_sweeper(const sweep::weighed_pair& pair);
}  // namespace kernelscope::cpu

namespace kernelscope::gpu {
/// For a pair that excludes nothing. The device is the current one for as long as the sweeper lives.
std::unique_ptr<sweep::sweeper> make_sweeper(const sweep::weighed_pair& pair, int device, stream on);
}  // namespace kernelscope::gpu
