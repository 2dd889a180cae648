#include "kernelscope/diff.hpp"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "command.hpp"
#include "core/format.hpp"
#include "progress.hpp"

namespace kernelscope::cli {
namespace {

struct diff_arguments {
  std::string reference, run;
  bool json = false;
  std::optional<std::string> html, baseline, map;
  load_arguments load;
  diff_options options;
};

diff_report compare_with_progress(const diff_arguments& given) {
  diff_options options = given.options;
  for (const auto& [flag, path] : {std::pair{"--baseline", given.baseline}, {"--map", given.map}}) {
    if (path && path->empty()) fail(flag, "the path is empty");
  }
  options.baseline = given.baseline.value_or("");
  options.map = given.map.value_or("");
  options.load = given.load.parse();
  progress_bar bar;
  options.progress = bar.callback();
  return diff(given.reference, given.run, options);
}

exit_status run_diff(const diff_arguments& given) {
  const diff_report report = compare_with_progress(given);
  const std::string text = (given.json ? to_json(report) : to_string(report)) + "\n";
  std::fwrite(text.data(), 1, text.size(), stdout);
  return report.ok() ? no_fault : fault;
}

command make_diff() {
  const auto given = std::make_shared<diff_arguments>();
  std::vector<argument> arguments = {
      {"REFERENCE", &given->reference, "The trace, file or folder that is taken to be right"},
      {"RUN", &given->run, "The one to check"},
      {"--json", &given->json, "Print one JSON object"},
      {"--exact", &given->options.exact, "Any difference in value is a fault; NaN equals NaN"},
      {"--baseline", &given->baseline, "A known-good run at the run's precision, to set the limits", "TRACE"},
      {"--precision", &given->options.precision,
       "The coarsest format that goes into these tensors, such as tf32 or '*.mlp.*=int4'; may be repeated",
       "[GLOB=]DTYPE"},
      {"--map", &given->map, "Rules that pair the run's names with the reference's", "FILE"},
      {"--strict", &given->options.strict, "Fail on unpaired tensors too"},
  };
  given->load.add_to(arguments);
  return {"diff", "Name the first tensor of a run that is wrong, and say how", arguments,
          [given] { return run_diff(*given); }};
}

const registration diff_command{make_diff};

}  // namespace
}  // namespace kernelscope::cli
