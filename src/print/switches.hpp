#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// What the environment says about which print and trace points are on. Nothing here is cached.

namespace kernelscope {

struct launcher_rank {
  int rank = 0;
  /// Unset if the launcher does not say.
  std::optional<int> world_size;
};

/// From RANK, WORLD_RANK, Open MPI, MPICH or Slurm, in that order: a launcher inherits the variables of the one that
/// started it. But the first two count as inherited where one of the others started several processes, and no fewer
/// than WORLD_SIZE, unless torchrun set them. Rank 0 with none of them. Throws for a rank that is not a number.
launcher_rank rank_from_launcher();

/// Whole numbers, written as "0,4-7,100-". The default holds every number.
class number_set {
 public:
  number_set() = default;
  /// Empty text gives the default. An error names `origin`, the variable or flag that the text came from.
  number_set(std::string_view text, const std::string& origin);

  bool contains(std::int64_t number) const;
  /// The least and the greatest member.
  std::pair<std::int64_t, std::int64_t> hull() const;

 private:
  std::vector<std::pair<std::int64_t, std::int64_t>> ranges_;
};

/// Globs, written as "layers.3.*,logits,-*.norm". It holds the names that match a plain glob, or all if there is none,
/// less those that match a glob with a minus.
class name_set {
 public:
  name_set() = default;
  explicit name_set(std::string_view text);

  bool contains(std::string_view name) const;

 private:
  std::vector<std::string> included_, excluded_;
};

/// A point is on if its level is at most `level`, and its process's rank and its name are in the sets.
struct switches {
  /// KERNELSCOPE_LEVEL. Points have level 1 unless they state another, so 0 turns all off.
  int level = 1;
  /// KERNELSCOPE_RANKS.
  number_set ranks;
  /// KERNELSCOPE_NAMES.
  name_set names;

  /// Throws for a malformed value, naming the variable.
  static switches from_environment();
};

}  // namespace kernelscope
