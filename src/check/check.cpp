// Runs the planned cases until one fails, and shrinks that one.

#include <algorithm>
#include <set>

#include "check/check_text.hpp"
#include "check/crash_note.hpp"
#include "check/plan.hpp"
#include "check/shrink.hpp"
#include "check/survey.hpp"
#include "check/trials.hpp"
#include "core/text.hpp"
#include "diff/measure/precision.hpp"
#include "kernelscope/devices.hpp"
#include "timing/benchmark/stopwatch.hpp"

namespace kernelscope::checking {
namespace {

using benchmarking::now;
using state = outcome::state;
constexpr const char* state_names[] = {"passed", "failed", "unsupported", "skipped", "not_reached"};

/// Returns how the survey ended.
outcome try_survey(session& known, const kernel_sizes& typical) {
  try {
    survey(known, typical);
  } catch (const outcome& ended) {
    return ended;
  }
  return outcome();
}

void check_options(const std::vector<kernel_size>& sizes, const kernel_check_options& options) {
  if (!(options.seconds >= 0)) fail("check_kernel", "seconds is {}; expected 0 or more", options.seconds);
  if (!options.precision.empty()) diagnose::parse_precision(options.precision);
  const auto batch = std::ranges::find(sizes, options.batch, &kernel_size::name);
  if (!options.batch.empty() && (batch == sizes.end() || !batch->is_free)) {
    fail("check_kernel", "batch is \"{}\"; expected the name of a size that may have any value",
         printable(options.batch));
  }
}

class checker {
 public:
  checker(detail::kernel_subject& subject, const std::vector<kernel_size>& sizes, const kernel_check_options& options)
      : sizes_(sizes), forward_(subject, options, false), plan_(plan_sizes(sizes, forward_.enabled, options.seed)) {
    check_options(sizes, options);
    for (const kernel_size& size : sizes) {
      if (size.is_free) forward_.free_sizes.push_back(size.name);
    }
  }

  kernel_check run() {
    const std::string& only = forward_.options.only;
    const std::optional<test_case> chosen = only.empty() ? std::nullopt : std::optional(parse_case(only, sizes_));
    try {
      survey_forward();
      std::optional<device_guard> scope;
      if (forward_.where.is_gpu()) scope.emplace(forward_.where.index());
      if (chosen) {
        run_only(*chosen);
      } else {
        run_all();
      }
    } catch (const stopped&) {  // NOLINT(bugprone-empty-catch): the result has the failure.
    }
    result_.seconds = now() - start_;
    return std::move(result_);
  }

 private:
  struct stopped : std::exception {};

  const test_case& typical() const { return plan_.early.front(); }

  void survey_forward() {
    const crash_note note(name_of(typical()));
    const outcome ended = try_survey(forward_, typical().sizes);
    if (ended.is == state::failed) report({typical(), ended});
    if (ended.is != state::passed) fail("check_kernel", "at \"{}\", {}", name_of(typical()), ended.reason);
    if (forward_.widest != float_width::f64) {
      add_note(
          formatted("The reference refuses f64, so it ran in {}.",
                    forward_.widest == float_width::f32 ? "f32" : "the kernel's own dtypes, which widens the limits"));
    }
  }

  /// Looks for a backward pass when the first case needs one.
  const outcome& survey_backward() {
    if (backward_survey_) return *backward_survey_;
    std::string why_not;
    backward_subject_ = forward_.subject.backward(why_not);
    if (!backward_subject_) return backward_survey_.emplace(state::skipped, why_not);
    const outcome ended = try_survey(backward_.emplace(*backward_subject_, forward_.options, true), typical().sizes);
    return backward_survey_.emplace(ended);
  }

  outcome run_in_time(const test_case& which, bool wants_sensitivity = false) {
    if (now() > deadline_ || has_crashed_) return outcome(state::not_reached, "the time was up");
    const crash_note note(name_of(which));
    const bool is_backward = facts_of(which.varied).kind == "gradients";
    outcome ended = is_backward ? survey_backward() : outcome();
    if (ended.is == state::passed)
      ended = run_case(is_backward && backward_ ? *backward_ : forward_, which, wants_sensitivity);
    has_crashed_ = ended.fault == "crash";
    return ended;
  }

  void add_note(const std::string& note) {
    if (!note.empty() && std::ranges::count(result_.notes, note) == 0) result_.notes.push_back(note);
  }

  void record(const test_case& which, const outcome& ended) {
    const bool has_passed = ended.is == state::passed;
    result_.cases.push_back({name_of(which), std::string(facts_of(which.varied).kind),
                             state_names[static_cast<int>(ended.is)], has_passed ? "" : ended.reason});
    if (has_passed) add_note(ended.reason);
    if (has_passed && which.varied == variation::plain) passed_sizes_.push_back(which.sizes);
  }

  /// Runs a case unless it is switched off or has run. Returns whether it passed.
  bool attempt(const test_case& which, bool wants_sensitivity = false) {
    const bool is_on = which.varied == variation::plain || forward_.enabled.allows(which.varied);
    if (!is_on || !attempted_.insert(name_of(which)).second) return false;
    const outcome ended = run_in_time(which, wants_sensitivity);
    record(which, ended);
    if (ended.is == state::failed) report({which, ended});
    if (wants_sensitivity) result_.sensitivity = ended.sensitivity;
    // One tensor that must be contiguous says nothing of the others.
    const int tensors = static_cast<int>(forward_.roles.size());
    const bool is_layout = facts_of(which.varied).kind == "layouts" && which.tensor == all_tensors && tensors > 1;
    for (int at = 0; is_layout && ended.is == state::unsupported && at < tensors; ++at) {
      attempt({which.sizes, which.varied, at});
    }
    return ended.is == state::passed;
  }

  void run_only(const test_case& which) {
    if (which.tensor >= std::ssize(forward_.roles))
      fail("check_kernel", "only names tensor {}, and there is none", which.tensor);
    const outcome ended = run_in_time(which, true);
    record(which, ended);
    result_.sensitivity = ended.sensitivity;
    if (ended.is == state::failed) conclude({which, ended}, {which, ended}, true);
    if (ended.is != state::passed) report_nothing_checked(result_.cases.front());
    add_note("Only one case was asked for.");
  }

  /// The first sizes that the kernel is right at. The time starts with the second case, so that one always runs.
  kernel_sizes find_base() {
    for (const std::vector<test_case>* cases : {&plan_.early, &plan_.late}) {
      for (const test_case& which : *cases) {
        const bool has_passed = which.varied == variation::plain && attempt(which, true);
        deadline_ = std::min(deadline_, now() + forward_.options.seconds);
        if (has_passed) return which.sizes;
      }
    }
    report_nothing_checked(result_.cases.front());
  }

  void run_all() {
    const kernel_sizes base = find_base();
    if (base.values != typical().sizes.values)
      add_note(formatted("The typical sizes could not be checked, so the variations ran at {}.", name_of({base})));
    const bool takes_odd_sizes = attempt({plan_.odd});
    for (const test_case& which : plan_.early) attempt(which);
    for (const test_case& which : plan_variations(forward_, base)) attempt(which);
    if (takes_odd_sizes) {
      for (const test_case& which : plan_odd_variations(forward_, plan_.odd)) attempt(which);
    }
    for (const test_case& which : plan_.late) attempt(which);
    if (backward_) run_backward_sizes();
  }

  void run_backward_sizes() {
    for (const kernel_sizes& sizes : passed_sizes_) attempt({sizes, variation::gradients});
    const auto first = std::ranges::find(result_.cases, "gradients", &kernel_case::kind);
    const auto has_passed = [](const kernel_case& each) {
      return each.kind == "gradients" && each.outcome == "passed";
    };
    if (std::ranges::none_of(result_.cases, has_passed) && first->outcome != "not_reached")
      report_nothing_checked(*first);
  }

  [[noreturn]] void report_nothing_checked(const kernel_case& first) {
    const bool is_refused = first.outcome == "unsupported";
    const std::string text =
        formatted("No case{} could be checked. At {}, {}{}", first.kind == "gradients" ? " of the backward pass" : "",
                  first.name, is_refused ? "the kernel refused it: " : "", first.reason);
    result_.failure = {"nothing_checked", first.name, first.name, {text}, std::nullopt};
    if (first.kind == "gradients")
      result_.failure->sentences.emplace_back("To leave it out, add \"gradients\" to `skip`.");
    throw stopped();
  }

  [[noreturn]] void report(const failing_case& found) {
    if (found.seen.fault == "crash" || facts_of(found.which.varied).kind == "large_offsets")
      conclude(found, found, true);
    deadline_ = now() + forward_.options.seconds;
    const case_runner run = [&](const test_case& which) {
      outcome ended = run_in_time(which);
      if (ended.fault == "crash")
        add_note(formatted("While the failure was shrunk, {} crashed the device.", name_of(which)));
      return ended;
    };
    const std::optional<failing_case> simple = simplify(found, static_cast<int>(forward_.roles.size()), run);
    if (!simple) conclude(found, found, false);
    const failing_case smallest = shrink(*simple, sizes_, run);
    if (now() > deadline_) add_note("The time ran out while the failure was shrunk, so smaller sizes may show it too.");
    conclude(*simple, smallest, true);
  }

  [[noreturn]] void conclude(const failing_case& found, const failing_case& smallest, bool recurs) {
    result_.failure = describe_failure(forward_, found, smallest, recurs);
    throw stopped();
  }

  const std::vector<kernel_size>& sizes_;
  session forward_;
  const size_plan plan_;
  std::unique_ptr<detail::kernel_subject> backward_subject_;
  std::optional<session> backward_;
  std::optional<outcome> backward_survey_;

  const double start_ = now();
  double deadline_ = HUGE_VAL;
  bool has_crashed_ = false;
  std::set<std::string> attempted_;
  std::vector<kernel_sizes> passed_sizes_;
  kernel_check result_;
};

}  // namespace
}  // namespace kernelscope::checking

kernelscope::kernel_check kernelscope::detail::check_subject(kernel_subject& subject,
                                                             const std::vector<kernel_size>& sizes,
                                                             const kernel_check_options& options) {
  return checking::checker(subject, sizes, options).run();
}
