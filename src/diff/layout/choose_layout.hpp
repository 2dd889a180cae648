#pragma once

#include "diff/layout/sampled_distance.hpp"

namespace kernelscope::diagnose::match {

struct layout_option {
  /// Equal for the same layout in other layers.
  std::string key;
  sampled_distance match;
};

/// The layouts that one tensor could have, the most usual first.
struct layout_options {
  /// Tensors of one role are expected to have one layout.
  std::string role;
  /// The steps of one layer vote once.
  std::size_t voter = 0;
  std::vector<layout_option> options;
};

enum class basis : std::uint8_t { values, role, none };

struct outcome {
  std::size_t choice = 0;
  basis grounds = basis::none;
  /// The option that the values favour, when every other layer has another layout.
  std::optional<std::size_t> overruled;
};

/// The first option that no other clearly beats.
std::size_t best_option(const std::vector<layout_option>& options);

/// Chooses a layout for each tensor. Values decide where they agree with the reference. A faulty tensor, and all that
/// follow it, agree in no layout and take that of their role. So does a tensor that alone departs from its role, since
/// that is what a wrongly transposed output or a missing all-reduce looks like.
std::vector<outcome> choose_layouts(const std::vector<layout_options>& candidates);

}  // namespace kernelscope::diagnose::match
