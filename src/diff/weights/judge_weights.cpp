#include "diff/weights/judge_weights.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "backend/cpu/decode.hpp"
#include "core/format.hpp"
#include "diff/layout/names.hpp"
#include "diff/measure/value_kinds.hpp"
#include "diff/weights/checkpoint.hpp"

namespace kernelscope::diagnose::weights {
namespace {

/// The root mean square of rounding to the nearest step.
const double rounding_rms = 1 / std::sqrt(12.0);
/// How many standard errors chance may give, among the million rows of a model.
constexpr double by_chance = 7;
/// A quantiser leaves more than this share of a weight.
constexpr double gross_error = 0.7;

struct block_limits {
  /// In steps: root mean squares, and the largest error.
  double all, row, column, peak;
  /// Rounding to the nearest code has no gain. A scale that is fitted by least squares shrinks a weight by its squared
  /// relative error, and clipping does the same. These are the most shrinking and growth, as multiples of that.
  double shrinking, growth;
  /// A further loss of gain, whatever the error.
  double lost_gain;
};

/// About 1.5 to 2.5 times the most that llama-quantize gives. bench/llama/score_weights.py tries its formats.
constexpr block_limits unweighted_limits{0.45, 0.6, 0.9, 4, 2, 1, 0};
/// To get one column right, such a quantiser may clip the rest of a block by half.
constexpr block_limits weighted_limits{0.7, 2, 8, 64, 3, 1, 0.015};
/// A scale in f16 may be off by this, and ties that all round away from zero give less.
constexpr double least_gain = 0x1p-10;

double rms(const error_sums& sums) { return std::sqrt(sums.ee / sums.count); }

double gain_excess(const error_sums& sums, const block_limits& limits) {
  const double noise = std::min(sums.ee, sums.count * limits.all * limits.all);
  // Where one massive value makes the gain, it has a whole rounding, however little the small ones have.
  const double chance = by_chance * std::sqrt(sums.xx) * std::max(std::sqrt(noise / sums.count), rounding_rms);
  const double bias = sums.xe < 0 ? noise * limits.shrinking + sums.xx * limits.lost_gain : noise * limits.growth;
  const double allowed = chance + bias + sums.xx * least_gain;
  return allowed > 0 ? std::abs(sums.xe) / allowed : 0;
}

/// Whether no more than rounding is left once a factor near 1 is taken out.
bool is_mostly_gain(const error_sums& sums, const block_limits& limits) {
  return std::abs(sums.gain()) < 0.5 && sums.ee - sums.xe * sums.gain() <= sums.count * limits.all * limits.all;
}

double error_excess(const weight_measurement& measured, const block_limits& limits) {
  // In a small weight, chance has a part in each mean.
  const auto widened = [](double limit, double count) { return limit * (1 + 2 / std::sqrt(count)); };
  const error_sums& worst_row = std::ranges::max(measured.rows, {}, &error_sums::ee);
  const double column_limit = std::min(widened(limits.column, std::ssize(measured.rows)), limits.peak);
  const bool is_gross =
      measured.error > gross_error * gross_error * measured.signal && measured.all.xx > measured.all.count / 12;
  return std::max({rms(measured.all) / widened(limits.all, measured.all.count),
                   rms(worst_row) / widened(limits.row, worst_row.count), measured.worst_column / column_limit,
                   measured.peak / limits.peak,
                   is_gross ? std::sqrt(measured.error / measured.signal) / gross_error : 0});
}

/// Formats that a checkpoint may have been rounded to without saying so, the finest first.
constexpr const char* unstated_formats[] = {"int8", "fp8", "int4"};

weight_format stated_format(dtype type, const std::map<std::string, std::string>& attributes) {
  const auto found = attributes.find(quantization_key);
  return found == attributes.end() ? plain_format(type) : named_format(found->second);
}

bool fits(const tensor_view& values, dtype type) {
  constexpr std::int64_t samples = 64;
  return std::ranges::all_of(sample_values(collapse(values), samples),
                             [&](double value) { return decode(type, encode(type, value)) == value; });
}

/// Quantisers to 4 bits, such as GPTQ and AWQ, go by importances too.
rounding_kind kind_of(const weight_format& format, bool has_importances) {
  if (!format.is_quantised()) return rounding_kind::plain;
  return has_importances || format.block == weight_format::whole_row ? rounding_kind::weighted : rounding_kind::blocks;
}

void add_format(weight_rounding& rounding, const weight_format& format, const char* grounds) {
  if (format.coarseness() <= rounding.formats.back().coarseness()) return;
  rounding.formats.push_back(format);
  rounding.grounds = grounds;
  rounding.kind = std::max(rounding.kind, kind_of(format, false));
}

class weight_judge {
 public:
  weight_judge(const paired_weights& paired, const diff_options& options)
      : exact_(options.exact), declared_(options.precision) {
    for (const tensor_set* side : {&paired.reference(), &paired.run()}) {
      has_importances_ = has_importances_ || side->attributes.contains("quantize.imatrix.file");
      has_gguf_ = has_gguf_ || !architecture_of(*side).empty();
    }
  }

  judged_weight judge(const weight_pair& pair) {
    judged_weight result{.rounding = stated_rounding(pair)};
    if (pair.fault) result.is = weight_status::wrong;
    if (!pair.read) return result;
    const pair_values values = pair.read();
    if (values.run.view.size() == 0) return {.is = weight_status::empty, .rounding = result.rounding};
    result.first_values = first_values_of(values.reference.view);
    if (!try_rounding(values, result) && !exact_) look_for_unstated_rounding(values, result);
    if (result.judged.wrong != weight_cause::none && result.is == weight_status::right)
      result.is = weight_status::wrong;
    result.measured.rows = {};
    return result;
  }

  std::vector<std::string> unused_declarations() const { return declared_.unused(); }

 private:
  weight_rounding stated_rounding(const weight_pair& pair) {
    const weight_format ours = stated_format(pair.reference_type, pair.reference().attributes);
    const weight_format theirs = stated_format(pair.run_type, pair.run().attributes);
    if (exact_) return {{{.name = theirs.name}}};
    weight_rounding rounding{{ours, theirs}};
    rounding.reversed = ours.coarseness() > theirs.coarseness();
    if (rounding.reversed) std::ranges::reverse(rounding.formats);
    rounding.kind = kind_of(rounding.formats.back(), has_importances_);
    const std::string_view name = pair.reference_name;
    std::optional<precision> declared = declared_.find(pair.run_name, name);
    if (!declared) declared = declared_.find(pair.run_name, name.substr(0, name.rfind('.')));
    if (declared) add_format(rounding, named_format(declared->name), "declared_precision");
    is_declared_ = declared.has_value();
    return rounding;
  }

  static bool try_rounding(const pair_values& values, judged_weight& weight) {
    weight.measured = weight.rounding.measure(values);
    weight.judged = judge_weight(weight.measured, weight.rounding.kind);
    return weight.judged.wrong == weight_cause::none;
  }

  /// Keeps the result only if the format explains the weight.
  static bool try_format(const pair_values& values, const weight_format& format, const char* grounds,
                         judged_weight& weight) {
    judged_weight widened = weight;
    add_format(widened.rounding, format, grounds);
    if (widened.rounding.formats.size() == weight.rounding.formats.size() || !try_rounding(values, widened))
      return false;
    weight = std::move(widened);
    return true;
  }

  /// A weight may be kept in a wider dtype than it was rounded to.
  void look_for_unstated_rounding(const pair_values& values, judged_weight& weight) const {
    if (is_declared_ || weight.rounding.kind != rounding_kind::plain || !is_floating(values.run.view.type())) return;
    for (const dtype type : {dtype::f16, dtype::bf16}) {
      const bool shows = fits(values.run.view, type) != fits(values.reference.view, type);
      if (shows && try_format(values, plain_format(type), nullptr, weight)) return;
    }
    // Quantising changes all rows. GGUF states its formats.
    const auto is_off = [](const error_sums& row) { return row.ee > 0; };
    const bool is_even = 2 * std::ranges::count_if(weight.measured.rows, is_off) > std::ssize(weight.measured.rows);
    if (has_gguf_ || !is_even || values.run.view.rank() < 2) return;
    const double roundoff = stored_precision(values.run.view.type()).roundoff;
    if (const std::optional<precision> grid = find_grid(operands(values.reference.view, values.run.view), roundoff)) {
      if (try_format(values, named_format(grid->name), "narrow_grid", weight)) return;
    }
    for (const char* name : unstated_formats) {
      judged_weight guessed = weight;
      if (!try_format(values, named_format(name), "undecided_step", guessed)) continue;
      weight.is = weight_status::noisy;
      return;
    }
  }

  bool exact_, has_importances_ = false, has_gguf_ = false;
  /// Of the pair that is being judged.
  bool is_declared_ = false;
  declared_precisions declared_;
};

/// What a conversion does on purpose, it does in every layer.
void weigh_doubts_by_role(const std::vector<weight_pair>& pairs, std::vector<judged_weight>& judged) {
  std::map<std::string, int> balance;
  for (std::size_t at = 0; at < pairs.size(); ++at) {
    balance[role_of(pairs[at])] +=
        judged[at].is == weight_status::right && judged[at].rounding.grounds == nullptr ? -1 : 1;
  }
  for (std::size_t at = 0; at < pairs.size(); ++at) {
    const bool is_usual = balance[role_of(pairs[at])] > 0;
    weight_status& status = judged[at].is;
    if (status == weight_status::noisy && !is_usual) status = weight_status::wrong;
    const bool may_be_meant = pairs[at].form_is_unknown && judged[at].judged.wrong != weight_cause::nonfinite;
    if (status == weight_status::wrong && is_usual && may_be_meant) status = weight_status::unknown;
  }
}

}  // namespace

weight_judgement judge_weight(const weight_measurement& measured, rounding_kind rounded) {
  const block_limits& limits = rounded == rounding_kind::weighted ? weighted_limits : unweighted_limits;
  const double limit = (rounded == rounding_kind::plain ? 1 : limits.all) / rounding_rms;
  if (measured.nonfinite_errors > 0) return {weight_cause::nonfinite, INFINITY, limit};
  if (measured.rows.empty()) return {.limit = limit};
  // Cutting bits off, or rounding twice, stays within one step.
  if (rounded == rounding_kind::plain) {
    return {measured.peak > 1 ? weight_cause::error : weight_cause::none, measured.peak, limit};
  }

  weight_judgement result{.limit = limit};
  const auto consider = [&](weight_cause cause, double excess) {
    result.excess = std::max(result.excess, excess);
    if (excess > 1 && result.wrong == weight_cause::none) result.wrong = cause;
  };
  if (is_mostly_gain(measured.all, limits)) consider(weight_cause::gain, gain_excess(measured.all, limits));
  consider(weight_cause::error, error_excess(measured, limits));
  for (std::int64_t row = 0; row < std::ssize(measured.rows); ++row) {
    const double excess = gain_excess(measured.rows[row], limits);
    if (excess > 1) result.scaled_rows.push_back(row);
    result.excess = std::max(result.excess, excess);
  }
  consider(weight_cause::gain, gain_excess(measured.all, limits));
  if (!result.scaled_rows.empty()) consider(weight_cause::row_gain, result.excess);
  return result;
}

weight_measurement weight_rounding::measure(const pair_values& values) const {
  if (reversed) return measure_weight(values.run.view, values.reference.view, formats);
  return measure_weight(values.reference.view, values.run.view, formats);
}

double judged_weight::error() const {
  if (measured.nonfinite_errors > 0 || measured.all.count == 0) return NAN;
  if (measured.signal == 0) return measured.error == 0 ? 0 : 1;
  return std::sqrt(measured.error / measured.signal);
}

double judged_weight::expected() const {
  // What stands in for no step at all is far below this.
  constexpr double least = 1e-30;
  const double share = measured.signal > 0 ? std::sqrt(measured.rounding / measured.signal) : 0;
  return share < least ? 0 : share;
}

std::string role_of(const weight_pair& pair) { return match::split_numbers(pair.run_name).pattern; }

std::vector<double> first_values_of(const tensor_view& values) {
  constexpr std::int64_t most = 256;
  std::vector<double> first(std::min(most, values.size()));
  cpu::decode(collapse(values), 0, std::ssize(first), first.data());
  return first;
}

std::vector<judged_weight> judge_weights(const paired_weights& paired, const diff_options& options,
                                         std::vector<diff_note>& notes) {
  std::int64_t done = 0, total = 0;
  for (const weight_pair& pair : paired.pairs) total += element_count(pair.shape);
  weight_judge judge(paired, options);
  std::vector<judged_weight> judged;
  for (const weight_pair& pair : paired.pairs) {
    judged.push_back(judge.judge(pair));
    if (options.progress) options.progress("comparing weights", done += element_count(pair.shape), total);
  }
  weigh_doubts_by_role(paired.pairs, judged);
  for (const std::string& glob : judge.unused_declarations()) {
    notes.push_back({"precision", "", formatted("The precision for \"{}\" matches no weight.", glob)});
  }
  return judged;
}

}  // namespace kernelscope::diagnose::weights
