#include "diff/verdict/judge.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/explain/finding.hpp"
#include "diff/explain/wording.hpp"
#include "diff/verdict/divergence.hpp"
#include "diff/verdict/hard_checks.hpp"
#include "diff/verdict/inherited_error.hpp"
#include "diff/verdict/inherited_spikes.hpp"
#include "diff/verdict/noise_model.hpp"
#include "diff/verdict/remarks.hpp"
#include "diff/verdict/sign_flip.hpp"
#include "diff/verdict/summaries.hpp"

namespace kernelscope::diagnose {
namespace {

constexpr std::size_t most_faults = 10;
/// Tensors after a fault that are examined for a pattern of their own. Each costs many passes.
constexpr int most_second_looks = 24;
/// Below this excess, a fault is marked as weak.
constexpr double clear_excess = 1.5;
/// An error this many times what a tensor may inherit is its own.
constexpr double inherited_growth = 6;

/// Patterns that no operation makes out of an inherited error, unless that had the same pattern.
bool is_distinctive(const std::string& pattern) {
  return pattern != "diffuse" && pattern != "region" && pattern != "sparse" && pattern != "offset";
}

class walk {
 public:
  walk(const std::vector<tensor_pair>& pairs, const std::vector<observation>& seen, diff_report& report)
      : pairs_(pairs),
        all_seen_(seen),
        report_(report),
        model_(seen),
        contaminated_(seen),
        diverged_(pairs, seen),
        summaries_(report.exact),
        remarks_(pairs, seen, report) {}

  void visit(std::int64_t position) {
    at_ = position;
    seen_ = all_seen_[at_];
    judged_ = {};
    certain_ = true;
    tensor().error = tensor().expected = NAN;
    // No near-tie makes a NaN.
    const bool broken = seen_.measured.nonfinite_errors > 0 && seen_.measured.both_nonfinite == 0;
    excluded_ = {};
    if (!broken && !leave_out_diverged()) return mark("diverged");
    if (seen_.is == observation::kind::summaries && !pair().fault) return judge_summaries();
    if (seen_.is == observation::kind::nothing && !pair().fault) return mark("unchecked");
    bool wrong = assess();
    if (wrong && report_.faults.empty() && !report_.exact && seen_.measured.nonfinite_errors == 0) {
      if (excluded_.empty() && diverged_.excuses(at_)) return mark("diverged");
      const double rough = std::min(2 * judged_.expected_row, 0.7 * seen_.measured.levels[worst_row]);
      if (const auto tie = pair().fault ? std::nullopt : diverged_.follow(at_, std::max(4 * judged_.expected, rough))) {
        report_.notes.push_back(*tie);
        if (!leave_out_diverged()) return mark("diverged");
        wrong = assess();
      } else if (excluded_.empty() && !pair().fault && follow_sign_flip()) {
        wrong = assess();
      }
    }
    if (!wrong) return accept();
    if (report_.faults.empty()) return add_fault(find_fault());
    std::optional<diff_fault> own = find_own_fault();
    if (!own) return inherit();
    if (!add_recurrence(*own)) add_fault(std::move(*own));
  }

  void finish() {
    for (const auto& [index, positions] : recurrences_) {
      diff_fault& fault = report_.faults[index];
      fault.evidence["again_at"] = positions;
      fault.measured.push_back(formatted("It comes again at {}{}.", pairs_[positions.front()].run_name,
                                         positions.size() == 1 ? "" : formatted(" and {} more", positions.size() - 1)));
    }
    remarks_.finish();
  }

 private:
  const tensor_pair& pair() const { return pairs_[at_]; }
  diff_tensor& tensor() { return report_.tensors[at_]; }
  void mark(const char* status) { tensor().status = status; }

  /// Measures again without the tokens that were set aside. False if that leaves nothing.
  bool leave_out_diverged() {
    const std::optional<exclusion> excluded = diverged_.advance(at_);
    excluded_ = excluded.value_or(exclusion{});
    if (excluded && excluded->empty()) return true;
    if (diverged_.rerouted() && !seen_.measured.is_distribution) {
      // The errors of several tokens add up as noise does. The leak's shares are those of a tenth of the tokens.
      const double tenths = 10 * excluded_.share();
      model_.expect_leak(std::min(seen_.measured.levels[worst_row], 1.0) * std::sqrt(std::max(tenths, 1.0)));
    }
    if (!excluded) return false;
    measure_again();
    return true;
  }

  void measure_again() {
    const observation rest = observe(pair(), false, excluded_);
    seen_.measured = rest.measured;
    seen_.differing = rest.differing;
  }

  bool follow_sign_flip() {
    if (seen_.is == observation::kind::summaries || noise_so_far_ == 0) return false;
    std::optional<sign_flip> flip = find_sign_flip(pairs_, all_seen_, at_, judged_.expected);
    if (!flip) return false;
    report_.notes.push_back(
        {"near_tie", pairs_[flip->position].run_name,
         formatted("Rounding changes the sign of {} near zero, which switches them on or off in {}.",
                   counted(std::ranges::count(flip->elements.units, true), "element"), pair().run_name)});
    model_.expect_leak(std::min(seen_.measured.levels[peak], 1.0));
    excluded_ = std::move(flip->elements);
    measure_again();
    return true;
  }

  /// Whether the tensor is wrong by more than the noise.
  bool assess() {
    const measurement& measured = seen_.measured;
    if (seen_.is == observation::kind::nothing || seen_.is == observation::kind::summaries) return true;
    tensor().error = measured.nonfinite_errors > 0 ? NAN : measured.rms;
    tensor().expected = 0;
    if (seen_.is == observation::kind::discrete)
      return (seen_.differing.count > 0 && !is_requantised()) || pair().fault;
    judged_ = model_.assess(seen_);
    tensor().expected = judged_.expected;
    certain_ = pair().fault || measured.nonfinite_errors > 0 || judged_.excess > clear_excess ||
               (contaminated_.at(at_).error == 0 && fails_hard_check(pair(), seen_, judged_, excluded_));
    return (certain_ || judged_.excess > 1) && !are_spikes_inherited();
  }

  /// Whether all that is wrong with the tensor is spikes that noise can make.
  bool are_spikes_inherited() const {
    const statistics& levels = seen_.measured.levels;
    if (pair().fault || seen_.measured.nonfinite_errors > 0 || !report_.faults.empty()) return false;
    if (levels[peak] <= std::max(12 * levels[bulk], 6 * judged_.expected) || judged_.excess <= 0.25) return false;
    const bool has_input = at_ > 0 && report_.tensors[at_ - 1].status == "ok" &&
                           all_seen_[at_ - 1].is == observation::kind::floats && pairs_[at_ - 1].shape == pair().shape;
    if (has_input && carries_errors_of(pair(), pairs_[at_ - 1], judged_.expected)) return true;
    if (!excluded_.empty() || noise_so_far_ == 0) return false;
    const exclusion spikes =
        spikes_in_massive_channels(pair(), has_input ? &pairs_[at_ - 1] : nullptr, judged_.expected);
    if (spikes.empty()) return false;
    observation rest = seen_;
    rest.measured = observe(pair(), false, spikes).measured;
    const assessment of_rest = model_.assess(rest);
    return of_rest.excess <= 1 && !fails_hard_check(pair(), rest, of_rest, spikes);
  }

  void judge_summaries() {
    summary_model::verdict found = summaries_.judge(pair(), seen_.format.noise);
    tensor().error = found.error;
    tensor().expected = found.expected;
    if (!found.fault) return accept();
    if (!report_.faults.empty()) return inherit();
    found.fault->measured.emplace_back(
        "Only summaries were compared, so an earlier tensor may be wrong without showing it.");
    add_fault({std::move(*found.fault), pair().run_name, at_, pair().rank});
  }

  /// Whether narrow integers differ only as codes of noisy floats would: by the noise, and by one step of rounding.
  bool is_requantised() const {
    constexpr double fewest_levels = 7;
    const measurement& measured = seen_.measured;
    const dtype type = pair().run_type;
    if (report_.exact || info(type).bits > 8 || type == dtype::boolean || measured.reference_max < fewest_levels)
      return false;
    const double steps = noise_so_far_ * measured.typical;
    const double share = static_cast<double>(seen_.differing.count) / static_cast<double>(measured.ordinary);
    return seen_.differing.largest <= 1 + 8 * noise_so_far_ * measured.reference_max &&
           share <= 4 * steps + (noise_so_far_ > 0 ? 2.0 / static_cast<double>(measured.ordinary) : 0);
  }

  void accept() {
    const bool on_nothing = seen_.measured.both_nonfinite > 0 && seen_.measured.ordinary == 0 && !report_.exact;
    mark(on_nothing ? "unchecked" : "ok");
    if (report_.faults.empty() && !on_nothing) last_good_ = pair().run_name;
    if (seen_.is != observation::kind::floats) return;
    // What a fault leaves behind is not noise, even where it is small.
    if (contaminated_.at(at_).error > 0) return;
    model_.learn(at_, seen_, judged_);
    if (judged_.representative) noise_so_far_ = std::max(noise_so_far_, seen_.measured.levels[bulk]);
    remarks_.on_pass(at_, seen_, judged_);
  }

  diff_fault find_fault() const {
    const double noise = std::max(judged_.expected, inherited_noise_);
    if (!pair().fault) return examine(pairs_, at_, noise, excluded_);
    // Of replicas that disagree, pairing gives the worst, whose values say how.
    const bool values_too =
        pair().fault->kind == "replicas_disagree" && (judged_.excess > 1 || seen_.measured.nonfinite_errors > 0);
    return examine_structure(pairs_, at_, values_too ? std::optional(noise) : std::nullopt);
  }

  void add_fault(diff_fault fault) {
    mark("fault");
    fault.weak = !certain_;
    if (report_.faults.empty()) fault.last_good = last_good_;
    if (judged_.coarse_sums && fault.pattern == "diffuse") {
      fault.measured.insert(fault.measured.begin() + 1, "It is even and unbiased, and larger where the values are.");
      fault.guesses = {"Partial sums are being rounded: check the accumulator's dtype."};
    } else if (judged_.even_step && fault.pattern == "diffuse") {
      const std::vector<std::string> formats = formats_explaining(seen_.measured.levels[bulk]);
      if (!formats.empty())
        fault.guesses.push_back(formatted("It is even noise, as operands in {} give.", alternatives(formats)));
    }
    if (judged_.even_step && fault.pattern == "diffuse" && !seen_.declared && report_.faults.empty() &&
        !formats_explaining(seen_.measured.levels[bulk]).empty())
      remarks_.on_step(at_, seen_, judged_);
    if (seen_.is == observation::kind::discrete && !report_.exact && noise_so_far_ > 0 && !pair().fault) {
      fault.guesses.emplace_back(
          "If these are choices, trace the scores just before them: a near-tie is then told apart.");
    }
    if (report_.exact && seen_.differing.count > 0) fault.evidence["unequal"] = seen_.differing.count;
    patterns_found_.insert(fault.pattern);
    report_.faults.push_back(std::move(fault));
    contaminated_.add(at_, seen_);
  }

  /// The same pattern in the same role, in a later layer or step, is the same bug.
  bool add_recurrence(const diff_fault& again) {
    const auto same = std::ranges::find_if(report_.faults, [&](const diff_fault& earlier) {
      return earlier.pattern == again.pattern && all_seen_[earlier.position].role == seen_.role;
    });
    if (same == report_.faults.end()) return false;
    mark("fault");
    recurrences_[same - report_.faults.begin()].push_back(at_);
    contaminated_.add(at_, seen_);
    return true;
  }

  void inherit() {
    mark("inherited");
    ++report_.faults.back().inherited;
    contaminated_.add(at_, seen_);
  }

  /// After a fault, a tensor is a suspect if it is far worse than what it may inherit, or has a new kind of pattern.
  std::optional<diff_fault> find_own_fault() {
    // After a fault the values no longer show which tensors belong together, so a guess may be the wrong partner.
    if (report_.exact || pair().guessed || report_.faults.size() == most_faults) return std::nullopt;
    if (pair().fault) {
      // Wrong values make replicas and sums look wrong too, but they leave shapes alone.
      const bool is_new = pair().fault->pattern == "mismatch" && !patterns_found_.contains("mismatch") &&
                          (pair().method == pair_method::name || pair().method == pair_method::map ||
                           pair().fault->kind == "missing_rank");
      return is_new ? std::optional(find_fault()) : std::nullopt;
    }
    const inherited_error::inheritance inherited = contaminated_.at(at_);
    if (inherited.nonfinite) return std::nullopt;
    const measurement& measured = seen_.measured;
    const bool floats = seen_.is == observation::kind::floats;
    // A gross error can grow without bound, relative to the reference.
    const bool worse = floats && inherited.error < 0.25 && judged_.representative &&
                       measured.levels[worst_row] > inherited_growth * inherited.error;
    const observation& previous = all_seen_[at_ - 1];
    inherited_noise_ = inherited.error > 0 ? previous.measured.levels[bulk] : 0;
    if (inherited.error == 0 || measured.nonfinite_errors > 0 || worse) {
      tensor().expected = std::max(judged_.expected, inherited_noise_);
      return find_fault();
    }
    const bool jumps = floats && measured.rms > 3 * previous.measured.rms && measured.rms > 0.05;
    if (!jumps || second_looks_++ >= most_second_looks) return std::nullopt;
    diff_fault fault = find_fault();
    if (!is_distinctive(fault.pattern) || patterns_found_.contains(fault.pattern)) return std::nullopt;
    return fault;
  }

  const std::vector<tensor_pair>& pairs_;
  const std::vector<observation>& all_seen_;
  diff_report& report_;

  noise_model model_;
  inherited_error contaminated_;
  divergence diverged_;
  summary_model summaries_;
  remarks remarks_;
  double noise_so_far_ = 0, inherited_noise_ = 0;
  std::optional<std::string> last_good_;
  std::set<std::string> patterns_found_;
  /// By the index of the fault.
  std::map<std::int64_t, std::vector<std::int64_t>> recurrences_;
  int second_looks_ = 0;

  // Of the tensor being visited.
  std::int64_t at_ = 0;
  observation seen_;
  exclusion excluded_;
  assessment judged_;
  bool certain_ = false;
};

}  // namespace

void judge(const std::vector<tensor_pair>& pairs, const std::vector<observation>& seen, diff_report& report) {
  walk along(pairs, seen, report);
  for (std::int64_t position = 0; position < std::ssize(pairs); ++position) along.visit(position);
  along.finish();
}

}  // namespace kernelscope::diagnose
