#pragma once

#include <string>
#include <vector>

namespace kernelscope::report {

/// Columns of `printable` text under their titles. A column in which every cell is empty is left out.
class text_grid {
 public:
  enum class side { left, right };

  struct column {
    std::string title;
    side align = side::right;
  };

  struct cell {
    std::string text;
    /// Shown in red, if there is colour.
    bool alarming = false;
  };

  explicit text_grid(std::vector<column> columns) : columns_(std::move(columns)) {}

  /// Cells that are missing from the end are empty.
  void add_row(std::vector<cell> row);
  std::string text(bool colour) const;

 private:
  std::vector<column> columns_;
  std::vector<std::vector<cell>> rows_;
};

}  // namespace kernelscope::report
