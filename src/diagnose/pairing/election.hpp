#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "diagnose/pairing/likeness.hpp"

namespace kernelscope::diagnose::lineup {

struct ballot_option {
  /// Equal for the same layout in other layers.
  std::string key;
  likeness match;
};

/// The layouts that one tensor could have, the most usual first.
struct ballot {
  /// Tensors of one role are expected to have one layout.
  std::string role;
  /// The steps of one layer vote once.
  std::size_t voter = 0;
  std::vector<ballot_option> options;
};

enum class basis : std::uint8_t { values, role, none };

struct outcome {
  std::size_t choice = 0;
  basis grounds = basis::none;
  /// The option that the values favour, when every other layer has another layout.
  std::optional<std::size_t> overruled;
};

/// The first option that no other clearly beats.
std::size_t favourite(const std::vector<ballot_option>& options);

/// Chooses a layout for each tensor. Values decide where they agree with the reference. A faulty tensor, and all that
/// follow it, agree in no layout and take that of their role. So does a tensor that alone departs from its role, since
/// that is what a wrongly transposed output or a missing all-reduce looks like.
std::vector<outcome> elect(const std::vector<ballot>& ballots);

}  // namespace kernelscope::diagnose::lineup
