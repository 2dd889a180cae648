#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kernelscope/load.hpp"
#include "kernelscope/print.hpp"
#include "print/excerpt.hpp"
#include "print/switches.hpp"
#include "tensor/distribution.hpp"

namespace kernelscope::report {

struct show_request {
  /// A tensor's name, or else a glob.
  std::optional<std::string> name;
  number_set ranks;
  print_options print;
  /// Whether an option about values was given. They are also shown for a tensor that is named or alone, without charts.
  bool values = false;
  bool histogram = false;
  bool heat_map = false;
  bool headroom = false;
  std::function<void(std::string_view stage, std::int64_t done, std::int64_t total)> progress;
};

struct shown_tensor {
  const stored_tensor* stored = nullptr;
  /// Why it could not be shown. Nothing below is set then.
  std::string error;
  summary totals;
  /// Watch mode kept no values.
  bool summary_only = false;
  /// Set if a slice leaves something out. The charts and the headroom then describe that part.
  std::optional<summary> slice_totals;
  std::string slice;
  /// With the memory that it refers to.
  std::optional<excerpt> values;
  std::shared_ptr<const void> owner;
  std::optional<kernelscope::histogram> histogram;
  std::optional<magnitude_map> heat_map;
  std::vector<kernelscope::headroom> headroom;

  const summary& described() const { return slice_totals ? *slice_totals : totals; }
};

/// It refers to the set.
struct show_result {
  const tensor_set* set = nullptr;
  std::vector<shown_tensor> tensors;
  /// A row for each tensor, and not a section.
  bool as_table = false;
  print_options print;
};

/// Throws if the request picks no tensor of a set that has some, or only one, which cannot be shown.
show_result examine(const tensor_set& set, const show_request& request);

std::string show_text(const show_result& result, bool colour);
std::string show_json(const show_result& result);

}  // namespace kernelscope::report
