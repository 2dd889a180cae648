#include "kernelscope/print.hpp"

#include <cstdio>
#include <limits>
#include <mutex>
#include <ostream>

#include "backend/placement.hpp"
#include "core/environment.hpp"
#include "core/format.hpp"
#include "core/text.hpp"
#include "kernelscope/summarize.hpp"
#include "print/excerpt.hpp"
#include "print/switches.hpp"

namespace kernelscope {
namespace {

struct output {
  /// Recursive, for a logger that prints.
  std::recursive_mutex mutex;
  std::function<void(std::string_view)> logger;
};

output& the_output() {
  static output& instance = *new output;  // Never destroyed: a static destructor may print.
  return instance;
}

void emit(std::string_view name, const std::string& tensor_text) {
  const std::string text = (name.empty() ? "" : printable(name) + "  ") + tensor_text + "\n";
  const std::lock_guard lock(the_output().mutex);
  // A copy, since the logger may replace itself.
  if (const auto logger = the_output().logger) return logger(text);
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

std::string heading(const tensor_view& tensor, bool with_summary, stream on) {
  if (with_summary) return to_string(summarize(tensor, on)) + "\n";
  return formatted("{} {}\n", to_string(tensor.shape()), info(tensor.type()).name);
}

enum class amount { off, summary, values, all };

amount amount_from_environment() {
  const std::string_view text = environment_value("KERNELSCOPE_PRINT");
  if (text.empty() || text == "values") return amount::values;
  if (text == "off") return amount::off;
  if (text == "summary") return amount::summary;
  if (text == "all") return amount::all;
  fail("KERNELSCOPE_PRINT", "\"{}\"; expected off, summary, values or all", printable(text));
}

struct point_settings {
  switches chosen = switches::from_environment();
  launcher_rank process = rank_from_launcher();
  amount shown = amount_from_environment();

  int level() const {
    const bool on = shown != amount::off && chosen.level > 0 && chosen.ranks.contains(process.rank);
    return on ? chosen.level : std::numeric_limits<int>::min();
  }
};

const point_settings& settings() {
  static const point_settings& instance = *new point_settings;
  return instance;
}

}  // namespace

std::string to_string(const tensor_view& tensor, const print_options& options, stream on) {
  const selection part = select(ready_to_read("print", tensor, on), options.slice, options.axes);
  std::string text = heading(part.whole, options.summary, on);
  if (!part.is_whole()) text += part.text() + "  " + heading(part.view(), options.summary, on);
  if (options.values) text += value_table(take_excerpt(part, options, on), options, false, on);
  text.pop_back();
  return text;
}

std::ostream& operator<<(std::ostream& out, const tensor_view& tensor) { return out << to_string(tensor); }

void print(std::string_view name, const tensor_view& tensor, const print_options& options, stream on) {
  emit(name, to_string(tensor, options, on));
}

void set_print_output(std::function<void(std::string_view)> logger) {
  const std::lock_guard lock(the_output().mutex);
  the_output().logger = std::move(logger);
}

void set_print_output(std::ostream& out) {
  set_print_output([&out](std::string_view text) { out << text << std::flush; });
}

namespace detail {

std::atomic<int> print_level = std::numeric_limits<int>::max();

bool level_is_on(int level) {
  print_level.store(settings().level(), std::memory_order_relaxed);
  return level <= settings().level();
}

print_point::print_point(std::string_view name) : on_(settings().chosen.names.contains(name)) {
  if (!on_) return;
  const launcher_rank& process = settings().process;
  if (process.rank > 0 || process.world_size > 1) name_ = formatted("[rank {}] ", process.rank);
  name_ += name;
}

void print_point::print(const tensor_view& tensor, const print_options& options, stream on) const {
  // A point left in an engine must not end a capture that would succeed without it.
  if (locate(tensor).kind != gpu::memory_kind::pageable && gpu::is_capturing(on)) {
    return emit(name_,
                heading(tensor, false, on) + "not read: the stream is being captured into a graph; use KS_TRACE");
  }
  print_options adjusted = options;
  if (settings().shown == amount::summary) {
    adjusted.summary = true;
    adjusted.values = false;
  } else if (settings().shown == amount::all) {
    adjusted.threshold = most_values_shown;
  }
  kernelscope::print(name_, tensor, adjusted, on);
}

}  // namespace detail
}  // namespace kernelscope
