#include "kernelscope/diff.hpp"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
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

/// A slip of the shell must not cost a trace.
void refuse_to_overwrite_inputs(const diff_arguments& given) {
  for (const std::string& input : {given.reference, given.run, given.baseline.value_or(""), given.map.value_or("")}) {
    std::error_code missing;
    if (std::filesystem::equivalent(*given.html, input, missing)) fail("--html", "{} is an input", input);
  }
}

void write_page(const std::string& path, const std::string& page) {
  std::FILE* file = std::fopen(path.c_str(), "wb");
  if (file == nullptr) fail("--html", "cannot write {}: {}", path, std::strerror(errno));
  const bool written = std::fwrite(page.data(), 1, page.size(), file) == page.size();
  if (std::fclose(file) != 0 || !written) fail("--html", "cannot write {}: {}", path, std::strerror(errno));
}

exit_status run_diff(const diff_arguments& given) {
  if (given.html) refuse_to_overwrite_inputs(given);
  const diff_report report = compare_with_progress(given);
  const std::string text = (given.json ? to_json(report) : to_string(report)) + "\n";
  std::fwrite(text.data(), 1, text.size(), stdout);
  if (given.html) write_page(*given.html, to_html(report));
  return report.ok() ? no_fault : fault;
}

command make_diff() {
  const auto given = std::make_shared<diff_arguments>();
  std::vector<argument> arguments = {
      {"REFERENCE", &given->reference, "The trace, file or folder that is taken to be right"},
      {"RUN", &given->run, "The one to check"},
      {"--json", &given->json, "Print one JSON object"},
      {"--html", &given->html, "Also write the report as one page that works offline", "FILE"},
      {"--exact", &given->options.exact, "Any difference in value is a fault; NaN equals NaN"},
      {"--baseline", &given->baseline, "A known-good run at the run's precision, to set the limits", "TRACE"},
      {"--precision", &given->options.precision,
       "The coarsest format that goes into these tensors, such as tf32 or '*.mlp.*=int4'; may be repeated",
       "[GLOB=]DTYPE"},
      {"--map", &given->map, "Rules that pair the run's names with the reference's", "FILE"},
      {"--strict", &given->options.strict, "Fail on unpaired tensors or rows, and on incomplete traces too"},
      {"--require-decided", &given->options.require_decided, "Fail on an undecided verdict too"},
  };
  given->load.add_to(arguments);
  return {"diff", "Name the first tensor of a run that is wrong, and say how", arguments,
          [given] { return run_diff(*given); }};
}

const registration diff_command{make_diff};

}  // namespace
}  // namespace kernelscope::cli
