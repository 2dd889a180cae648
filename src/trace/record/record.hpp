#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/ring/digest.hpp"
#include "kernelscope/trace.hpp"
#include "trace/record/values_file.hpp"

namespace kernelscope::recording {

/// What is known of a trace point when it is called. Its text is valid UTF-8.
struct point {
  std::string name;
  dtype type = dtype::f32;
  dims shape;
  std::string source;
  /// Empty if no axis has a name.
  std::vector<std::string> axes;
  std::string precision;
  bool declares_rows = false;
  std::string op{}, mask{}, positions{}, model{};
  std::vector<trace_input> inputs{};
  std::vector<std::string> weights{};
  /// The length of all those.
  std::size_t lineage_bytes = 0;
  int parts = 1;

  /// The length of all its text.
  std::uint64_t text_bytes() const;
  std::int64_t rows() const { return shape.empty() ? 1 : shape[0]; }
  std::int64_t row_size() const;
  std::uint64_t bytes() const { return (rows() * row_size() * info(type).bits + 7) / 8; }
};

/// Throws for a name or a count of rows that makes no sense.
std::shared_ptr<const point> describe_point(std::string_view name, const tensor_view& tensor,
                                            const trace_details& details, source_line where);

/// One passage through a point. It has values, or a digest, or both for watch mode's alarm.
struct record {
  std::shared_ptr<const point> origin;
  /// Negative before the first step.
  std::int64_t step = -1;
  /// As the program's count had it, which may be out of range.
  std::int64_t stated_rows = 0;
  std::unique_ptr<unsigned char[]> values;
  std::optional<ring::digest> digest;
  /// In place of `values`, for a large tensor.
  std::unique_ptr<values_file> file{};

  bool has_values() const { return values || file; }
  /// Of the valid rows.
  std::int64_t watched_elements() const;
  tensor_view view() const { return tensor_view(values.get(), origin->type, origin->shape).on(device::host()); }
  /// Roughly the memory that it holds, or what it has put into its file.
  std::uint64_t footprint() const;

  /// Makes room for the values. False if the machine has none.
  bool allocate();
};

}  // namespace kernelscope::recording
