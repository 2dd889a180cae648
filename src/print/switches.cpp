#include "print/switches.hpp"

#include <algorithm>
#include <limits>
#include <span>

#include "core/environment.hpp"
#include "core/format.hpp"
#include "core/text.hpp"
#include "print/list_text.hpp"

namespace kernelscope {
namespace {

struct launcher {
  const char* rank;
  const char* world_size;
};

/// torchrun sets these, but so do scripts, containers and clusters, for everything that they start.
constexpr launcher plain_variables[] = {{"RANK", "WORLD_SIZE"}, {"WORLD_RANK", "WORLD_SIZE"}};
// SLURM_NTASKS would be wrong for a batch script's own process, which is in no step and has no peers.
constexpr launcher mpi_launchers[] = {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                      {"PMI_RANK", "PMI_SIZE"},
                                      {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};

std::optional<int> number_in(const char* variable) {
  const std::string_view text = environment_value(variable);
  if (text.empty()) return std::nullopt;
  const std::optional<std::int64_t> number = parse_integer(text);
  if (!number || *number < 0 || *number > std::numeric_limits<int>::max()) {
    fail(variable, "\"{}\"; expected a whole number, 0 or more", printable(text));
  }
  return static_cast<int>(*number);
}

std::optional<launcher_rank> rank_from_first_of(std::span<const launcher> launchers) {
  for (const launcher& variables : launchers) {
    const std::optional<int> rank = number_in(variables.rank);
    if (!rank) continue;
    const std::optional<int> world_size = number_in(variables.world_size);
    return launcher_rank{*rank, world_size > rank ? world_size : std::nullopt};
  }
  return std::nullopt;
}

}  // namespace

launcher_rank rank_from_launcher() {
  const std::optional<launcher_rank> plain = rank_from_first_of(plain_variables);
  if (plain && !environment_value("TORCHELASTIC_RUN_ID").empty()) return *plain;
  const launcher_rank mpi = rank_from_first_of(mpi_launchers).value_or(launcher_rank{});
  if (!plain) return mpi;
  const int processes = mpi.world_size.value_or(1);
  const bool is_inherited = processes > 1 && processes >= plain->world_size.value_or(1);
  return is_inherited ? mpi : *plain;
}

number_set::number_set(std::string_view text, const std::string& origin) {
  if (text.empty()) return;
  for (const std::string_view item : split_list(text, ',')) {
    const std::vector<std::string_view> ends = split_list(item, '-');
    const bool open = ends.size() == 2 && ends[1].empty();
    const std::optional<std::int64_t> first = parse_integer(ends.front());
    const std::optional<std::int64_t> last =
        open ? std::numeric_limits<std::int64_t>::max() : parse_integer(ends.back());
    if (ends.size() > 2 || !first || !last || *first > *last) {
      fail(origin, "\"{}\"; expected numbers and rising ranges, such as 0,4-7,100-", printable(text));
    }
    ranges_.emplace_back(*first, *last);
  }
}

bool number_set::contains(std::int64_t number) const {
  const auto holds = [&](const auto& range) { return range.first <= number && number <= range.second; };
  return ranges_.empty() || std::ranges::any_of(ranges_, holds);
}

std::pair<std::int64_t, std::int64_t> number_set::hull() const {
  using limits = std::numeric_limits<std::int64_t>;
  if (ranges_.empty()) return {limits::min(), limits::max()};
  return {std::ranges::min(ranges_).first,
          std::ranges::max(ranges_, {}, &decltype(ranges_)::value_type::second).second};
}

name_set::name_set(std::string_view text) {
  for (const std::string_view glob : split_list(text, ',')) {
    if (glob.starts_with('-')) {
      excluded_.emplace_back(glob.substr(1));
    } else if (!glob.empty()) {
      included_.emplace_back(glob);
    }
  }
}

bool name_set::contains(std::string_view name) const {
  const auto matches = [&](const std::string& glob) { return matches_glob(glob, name); };
  return (included_.empty() || std::ranges::any_of(included_, matches)) && std::ranges::none_of(excluded_, matches);
}

switches switches::from_environment() {
  return {number_in("KERNELSCOPE_LEVEL").value_or(1),
          number_set(environment_value("KERNELSCOPE_RANKS"), "KERNELSCOPE_RANKS"),
          name_set(environment_value("KERNELSCOPE_NAMES"))};
}

}  // namespace kernelscope
