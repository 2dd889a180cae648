#include "trace/record/settings.hpp"

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>

#include "backend/cpu/parallel.hpp"
#include "backend/ring/protocol.hpp"
#include "core/environment.hpp"
#include "core/format.hpp"
#include "core/text.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::recording {
namespace {

/// Room for the first file and the last, which says why recording stopped.
constexpr std::uint64_t smallest_budget = 16 << 10;
constexpr std::int64_t longest_history = 1 << 20;

[[noreturn]] void reject(const char* variable, std::string_view expected) {
  fail(variable, "\"{}\"; expected {}", printable(environment_value(variable)), expected);
}

/// Whether the variable is `yes`. It may also be `no`, or unset.
bool is_set_to(const char* variable, std::string_view yes, std::string_view no) {
  const std::string_view text = environment_value(variable);
  if (!text.empty() && text != yes && text != no) reject(variable, formatted("{} or {}", no, yes));
  return text == yes;
}

std::uint64_t size_in(const char* variable, std::uint64_t least, std::uint64_t otherwise) {
  const std::string_view text = environment_value(variable);
  if (text.empty()) return otherwise;
  double size = 0;
  std::string unit(std::from_chars(text.data(), text.data() + text.size(), size).ptr, text.data() + text.size());
  std::ranges::transform(unit, unit.begin(), [](unsigned char c) { return std::toupper(c); });
  const std::size_t power = unit.empty() ? std::string::npos : std::string_view("KMGT").find(unit[0]);
  if (power != std::string::npos) {
    size *= static_cast<double>(std::uint64_t{1024} << 10 * power);
    unit.erase(0, unit.substr(1) == "IB" ? 2 : 1);
  }
  if (!(size >= static_cast<double>(least) && size <= 0x1p62) || !(unit.empty() || unit == "B")) {
    reject(variable, formatted("a size such as 500M or 2G, and at least {}K", least >> 10));
  }
  return static_cast<std::uint64_t>(size);
}

void read_watch_settings(settings& result) {
  constexpr const char *limit = "KERNELSCOPE_TRACE_LIMIT", *history = "KERNELSCOPE_TRACE_HISTORY";
  result.watch = is_set_to("KERNELSCOPE_TRACE_MODE", io::watch_mode, "full");
  for (const char* variable : {limit, history}) {
    if (!result.watch && !environment_value(variable).empty()) fail(variable, "it needs KERNELSCOPE_TRACE_MODE=watch");
  }
  if (const std::string_view text = environment_value(limit); !text.empty()) {
    const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), result.limit);
    if (problem != std::errc{} || end != text.data() + text.size() || !(result.limit >= 0)) {
      reject(limit, "a magnitude, such as 1e4");
    }
  }
  if (const std::string_view text = environment_value(history); !text.empty()) {
    result.history = parse_integer(text).value_or(0);
    if (result.history < 1 || result.history > longest_history) {
      reject(history, formatted("a number from 1 to {}", longest_history));
    }
  }
}

launcher_rank place_of(const trace_options& options) {
  launcher_rank place = options.rank ? launcher_rank{*options.rank, std::nullopt} : rank_from_launcher();
  if (options.world_size) place.world_size = options.world_size;
  if (place.rank < 0) fail("trace", "rank {}; expected 0 or more", place.rank);
  if (place.world_size && *place.world_size <= place.rank) {
    fail("trace", "rank {} in a world of size {}; expected a rank below the size", place.rank, *place.world_size);
  }
  return place;
}

}  // namespace

bool settings::records(std::string_view name, std::string_view op) const {
  return chosen.names.contains(name) || (is_shared && op == io::input_op);
}

settings settings::from_environment(const std::string& folder, const trace_options& options) {
  constexpr const char* steps = "KERNELSCOPE_TRACE_STEPS";
  settings result;
  result.folder = folder;
  result.overwrite = is_set_to("KERNELSCOPE_TRACE_OVERWRITE", "1", "0") || options.overwrite;
  result.is_shared =
      !environment_value("KERNELSCOPE_RECORD").empty() && folder == environment_value("KERNELSCOPE_TRACE");
  result.place = place_of(options);
  result.chosen = switches::from_environment();
  result.steps = number_set(environment_value(steps), steps);
  for (const auto& [key, variable] : {std::pair{+io::trace_metadata::names, "KERNELSCOPE_NAMES"},
                                      {io::trace_metadata::ranks, "KERNELSCOPE_RANKS"},
                                      {io::trace_metadata::steps, steps}}) {
    if (!environment_value(variable).empty()) result.stated[key] = environment_value(variable);
  }
  result.budget = size_in("KERNELSCOPE_TRACE_BUDGET", smallest_budget, result.budget);
  result.ring_bytes = std::bit_floor(size_in("KERNELSCOPE_TRACE_RING", ring::smallest_capacity, result.ring_bytes));
  result.threads = cpu::thread_count();
  read_watch_settings(result);
  return result;
}

}  // namespace kernelscope::recording
