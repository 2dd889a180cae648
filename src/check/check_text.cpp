#include "check/check_text.hpp"

#include <algorithm>
#include <sstream>

#include "core/text.hpp"

namespace kernelscope {
namespace checking {
namespace {

std::string where_it_fails(const session& known, const failing_case& found) {
  const test_case& which = found.which;
  std::string text = found.seen.fault == "crash" ? "The device crashed" : "The kernel fails";
  if (!which.sizes.values.empty()) text += " at " + name_of({which.sizes});
  if (which.is_control) return text + ", with some random inputs and not with others.";
  if (which.varied != variation::plain) text += formatted(", {}", facts_of(which.varied).phrase);
  if (which.tensor != all_tensors) text += ", in " + known.names[which.tensor];
  return text + ".";
}

std::string how_to_switch_off(const session& known, const failing_case& found) {
  const std::string& fault = found.seen.fault;
  if (fault == "changed_inputs") return "If it is meant to, list that argument as written.";
  if (found.which.varied != variation::plain && !found.which.is_control) {
    return formatted("If it need not handle that, add \"{}\" to `skip`.", facts_of(found.which.varied).name);
  }
  const bool has_poison = std::ranges::count(known.roles, tensor_role::use::overwritten, &tensor_role::is) > 0;
  if (!has_poison || !found.seen.how || found.seen.how->pattern != "unwritten") return {};
  return "Outputs start as poison. If the kernel needs the values that you give one, list it in `fixed`.";
}

}  // namespace

kernel_failure describe_failure(const session& known, const failing_case& found, const failing_case& smallest,
                                bool recurs) {
  kernel_failure result{found.seen.fault, name_of(found.which), name_of(smallest.which), {}, found.seen.how};
  result.sentences = {where_it_fails(known, found), found.seen.reason};
  if (result.smallest != result.found_in) {
    result.sentences.push_back(
        formatted("The smallest case that shows it is {}: {}", result.smallest, smallest.seen.reason));
  }
  if (!recurs)
    result.sentences.emplace_back(
        "The same case passed when it ran again, so it depends on timing or on earlier calls.");
  if (std::string advice = how_to_switch_off(known, found); !advice.empty())
    result.sentences.push_back(std::move(advice));
  return result;
}

}  // namespace checking

namespace {

/// An exception's text may fill pages.
constexpr std::size_t longest_reason = 160;

std::string one_line(const std::string& reason) {
  const std::string line = reason.substr(0, std::min(reason.find('\n'), longest_reason));
  return printable(line) + (line.size() < reason.size() ? "..." : "");
}

std::string failure_text(const kernel_failure& failure) {
  std::string text = "FAILED: " + printable(failure.sentences.front()) + "\n";
  for (std::size_t at = 1; at < failure.sentences.size(); ++at) {
    text += "  " + printable(failure.sentences[at]) + "\n";
    if (at > 1 || !failure.how) continue;
    std::istringstream lines(to_string(*failure.how));
    for (std::string line; std::getline(lines, line);) text += "    " + line + "\n";
  }
  return text;
}

/// A line for each outcome that the cases of one kind had, with its first reason.
std::string kind_text(const std::vector<kernel_case>& cases, const std::string& kind) {
  std::string text;
  for (const std::string_view outcome : {"passed", "unsupported", "skipped", "not_reached"}) {
    const auto has_it = [&](const kernel_case& each) { return each.kind == kind && each.outcome == outcome; };
    const auto first = std::ranges::find_if(cases, has_it);
    if (first == cases.end()) continue;
    text += formatted("  {:<15} {} {}", text.empty() ? kind : "", std::ranges::count_if(cases, has_it), outcome);
    text += first->reason.empty() ? "\n" : formatted(", such as {}: {}\n", first->name, one_line(first->reason));
  }
  return text;
}

std::string pass_text(const kernel_check& result) {
  const auto passed = std::ranges::count(result.cases, "passed", &kernel_case::outcome);
  std::string text =
      formatted("OK: {} of {} passed, in {:.2g} s.", passed, counted(std::ssize(result.cases), "case"), result.seconds);
  if (result.sensitivity > 0)
    text += formatted(" An even relative error of {:.2g} would have failed.", result.sensitivity);
  text += "\n";
  std::vector<std::string> kinds;
  for (const kernel_case& each : result.cases) {
    if (std::ranges::count(kinds, each.kind) > 0) continue;
    kinds.push_back(each.kind);
    text += kind_text(result.cases, each.kind);
  }
  return text;
}

}  // namespace

std::string detail::check_text(const kernel_check& result) {
  if (result.cases.empty() && !result.failure) return "FAILED: no case was run\n";
  std::string text = result.failure ? failure_text(*result.failure) : pass_text(result);
  for (const std::string& note : result.notes) text += "  note: " + printable(note) + "\n";
  return text;
}

std::string to_string(const kernel_check& result) {
  const std::string text = detail::check_text(result);
  return result.failure ? formatted("{}  To reproduce it: options.only = \"{}\";\n", text, result.failure->smallest)
                        : text;
}

}  // namespace kernelscope
