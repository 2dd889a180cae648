#include "report/show.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <limits>
#include <memory>

#include "command.hpp"
#include "core/environment.hpp"
#include "core/format.hpp"
#include "core/text.hpp"
#include "io/unchanged.hpp"
#include "report/progress.hpp"

namespace kernelscope::cli {
namespace {

struct show_arguments {
  std::string path;
  std::optional<std::string> name, slice, axes, ranks, digits;
  bool all = false, hex = false, bits = false, row_sums = false;
  bool histogram = false, heat_map = false, headroom = false, json = false;
  load_arguments load;
};

bool wants_colour() {
  return isatty(STDOUT_FILENO) != 0 && environment_value("NO_COLOR").empty() && environment_value("TERM") != "dumb";
}

print_options print_options_of(const show_arguments& given) {
  if (given.hex + given.bits + given.digits.has_value() > 1) fail("show", "expected one of --hex, --bits and --digits");
  if (given.json && (given.hex || given.bits || given.digits || given.row_sums)) {
    fail("show", "--json gives exact values; expected it without --hex, --bits, --digits and --row-sums");
  }
  print_options options{given.slice.value_or(""), given.axes.value_or(""), given.row_sums};
  options.notation = given.hex ? notation::hex : given.bits ? notation::bits : notation::decimal;
  if (given.digits) {
    const std::int64_t digits = parse_integer(*given.digits).value_or(0);
    if (digits < 1 || digits > 17) fail("--digits", "\"{}\"; expected 1 to 17", printable(*given.digits));
    options.digits = static_cast<int>(digits);
  }
  if (given.all) options.threshold = std::numeric_limits<std::int64_t>::max();
  winsize window{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0) options.line_width = window.ws_col;
  return options;
}

report::show_result examine_with_progress(const tensor_set& set, report::show_request request) {
  progress_bar bar;
  request.progress = bar.callback();
  return report::examine(set, request);
}

exit_status show(const show_arguments& given) {
  const report::show_request request{
      .name = given.name,
      .ranks = number_set(given.ranks.value_or(""), "--ranks"),
      .print = print_options_of(given),
      .values = given.all || given.hex || given.bits || given.row_sums || given.digits,
      .histogram = given.histogram,
      .heat_map = given.heat_map,
      .headroom = given.headroom,
  };
  const tensor_set set = load(given.path, given.load.parse());
  const io::change_watch watch;
  const report::show_result result = examine_with_progress(set, request);
  const std::string text = given.json ? report::show_json(result) : report::show_text(result, wants_colour());
  watch.check();
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);

  exit_status status = no_fault;
  for (const report::shown_tensor& tensor : result.tensors) {
    if (tensor.error.empty()) continue;
    std::fprintf(stderr, "kernelscope: %s: %s\n", printable(tensor.stored->name).c_str(),
                 printable(tensor.error).c_str());
    status = trouble;
  }
  return status;
}

command make_show_command() {
  const auto given = std::make_shared<show_arguments>();
  std::vector<argument> arguments{
      {"PATH", &given->path, "A file, a folder or a trace"},
      {"NAME", &given->name, "A tensor whose values to show, or a glob that picks rows of the table"},
      {"--slice", &given->slice, "As in NumPy, with axis names too: '0, -1, :8' or 'head=2:4'", "SLICE"},
      {"--axes", &given->axes, "The order in which to show the axes, by name or number", "AXES"},
      {"--ranks", &given->ranks, "Only these ranks of a trace, such as 0 or 0,4-7", "RANKS"},
      {"--all", &given->all, "Leave no values out"},
      {"--digits", &given->digits, "Round floats to this many significant digits", "N"},
      {"--hex", &given->hex, "Show each element's code in hexadecimal"},
      {"--bits", &given->bits, "Show each element's sign, exponent and mantissa bits"},
      {"--row-sums", &given->row_sums, "Add the sum and the sum of squares of each whole row"},
      {"--histogram", &given->histogram, "Draw how the values are distributed"},
      {"--heat-map", &given->heat_map, "Draw where the large, zero and non-finite values are"},
      {"--headroom", &given->headroom, "Count what would overflow or vanish in f16 and fp8"},
      {"--json", &given->json, "Print one JSON object"},
  };
  given->load.add_to(arguments);
  return {"show", "List tensors with their summaries, or show one's values", arguments,
          [given] { return show(*given); }};
}

const registration show_command{make_show_command};

}  // namespace
}  // namespace kernelscope::cli
