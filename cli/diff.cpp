#include "kernelscope/diff.hpp"

#include <cstdio>
#include <exception>
#include <memory>

#include "command.hpp"
#include "core/format.hpp"
#include "kernelscope/detail/files.hpp"
#include "report/progress.hpp"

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

/// Gives back the error, if there is one: it must not cost the verdict.
std::exception_ptr try_to_write_page(const std::string& path, const diff_report& report) {
  try {
    detail::write_file("--html", path, to_html(report));
    return nullptr;
  } catch (const std::exception&) {
    return std::current_exception();
  }
}

exit_status run_diff(const diff_arguments& given) {
  if (given.html) {
    detail::check_page_path("--html", *given.html,
                            {given.reference, given.run, given.baseline.value_or(""), given.map.value_or("")});
  }
  const diff_report report = compare_with_progress(given);
  // The page goes first, since a reader of the verdict that stops early, such as `head`, ends this process.
  const std::exception_ptr failure = given.html ? try_to_write_page(*given.html, report) : nullptr;
  const std::string text = (given.json ? to_json(report) : to_string(report)) + "\n";
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
  if (failure) std::rethrow_exception(failure);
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
