#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "trace/format/trace_format.hpp"
#include "trace/record/record.hpp"

// The host's part of watch mode.

namespace kernelscope::recording {

/// Of the valid rows of a tensor in host memory.
ring::digest digest_of(const tensor_view& tensor, std::int64_t stated_rows);

io::summary_fields summary_fields_of(const record& watched);

struct alarm {
  /// "nan", "inf" or "limit".
  const char* kind;
  std::string value;
  /// Of the first element that raises it, if the values were kept.
  std::optional<dims> index;

  std::int64_t row() const { return index->empty() ? 0 : (*index)[0]; }
};

/// For a record with a digest.
std::optional<alarm> find_alarm(const record& watched, double limit);

/// A sentence that says where and when.
std::string describe(const alarm& found, const record& kept, const std::string& stored_name, int rank, double limit);

}  // namespace kernelscope::recording
