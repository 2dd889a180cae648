#pragma once

#include <optional>
#include <vector>

#include "diff/verdict/verdict.hpp"

namespace kernelscope::diagnose {

/// Whether a tensor has enough values, and its own, to say something of the noise.
bool shows_noise(const observation& seen);

/// What the tensors of a role have in common, over the whole run.
class role_survey {
 public:
  role_survey(std::span<const observation> seen, const run_graph& graph);

  /// The earlier tensor with the same errors, if this is that tensor under another name.
  std::optional<std::int64_t> original(std::int64_t position) const { return tensors_[position].original; }
  /// The position of the last few different tensors before this one, which are its likeliest inputs.
  std::int64_t recent_begin(std::int64_t position) const { return tensors_[position].recent_begin; }
  std::size_t count(std::int64_t position) const { return role_of(position).members.size(); }
  bool is_first(std::int64_t position) const { return role_of(position).members.front() == position; }
  /// The factor by which the role's operation usually raises the noise of the tensors just before it.
  double growth(std::int64_t position) const { return role_of(position).growth; }
  /// The same over its own inputs, and at least 1. Unset unless edges show it in several layers.
  std::optional<double> growth_over_inputs(std::int64_t position) const { return role_of(position).over_inputs; }
  /// How many times larger the tensor's values are than is usual for its role.
  double size_ratio(std::int64_t position) const;
  /// The most typical error that the role has in the next layers; 0 if there are none.
  double level_later(std::int64_t position) const;

 private:
  struct tensor {
    std::optional<std::int64_t> original;
    std::int64_t recent_begin = 0;
  };
  struct role {
    std::vector<std::int64_t> members;
    double growth = 1, magnitude = 0;
    std::optional<double> over_inputs;
  };

  const role& role_of(std::int64_t position) const { return roles_[numbers_[position]]; }

  std::span<const observation> seen_;
  const std::vector<int>& numbers_;
  std::vector<tensor> tensors_;
  std::vector<role> roles_;
};

}  // namespace kernelscope::diagnose
