#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "backend/cpu/parallel.hpp"
#include "diff/measure/local_scale.hpp"

namespace kernelscope::diagnose {

/// Calls `visit(flat, errors, found)` for each row that has a scaled error above `least`, with the flat index of its
/// first element, on all threads. Returns all that the calls append to `found`, in the order of the rows. A call that
/// returns false skips some of the later rows.
template <class Found, class Visit>
std::vector<Found> search_rough_rows(const operands& pair, double least, const Visit& visit) {
  // A task of this size is worth a thread.
  constexpr std::int64_t chunk_elements = 1 << 18;
  if (pair.size == 0) return {};
  const local_scale scale(pair);
  const std::int64_t chunks = std::clamp<std::int64_t>(pair.size / chunk_elements, 1, pair.rows);
  std::vector<std::vector<Found>> parts(chunks);
  cpu::parallel_for(chunks, [&](std::int64_t chunk) {
    row_reader reader(pair, true);
    cpu::aligned_floats errors(pair.columns + cpu::row_padding);
    for (std::int64_t index = pair.rows * chunk / chunks; index < pair.rows * (chunk + 1) / chunks; ++index) {
      const row decoded = reader.read(index);
      if (cpu::scale_errors(decoded.values, scale.of_row(decoded), scale.squared_columns(), errors.data()) <= least)
        continue;
      if (!visit(index * pair.columns, std::span<const float>(errors).first(decoded.values.count), parts[chunk]))
        return;
    }
  });
  std::vector<Found> all;
  for (std::vector<Found>& part : parts) {
    all.insert(all.end(), part.begin(), part.end());
    part = std::vector<Found>();
  }
  return all;
}

}  // namespace kernelscope::diagnose
