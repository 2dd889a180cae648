#include "diff/measure/precision.hpp"

#include <algorithm>
#include <bit>
#include <cctype>
#include <cmath>

#include "core/format.hpp"
#include "core/text.hpp"

namespace kernelscope::diagnose {
namespace {

/// The range of typical errors that a product gets from operands in a format. It is wide for integers, whose steps are
/// set by the outliers of each group.
struct operand_format {
  const char* name;
  double least, most;
};

constexpr operand_format operand_formats[] = {
    {"tf32", 1.0e-4, 7e-4}, {"f16", 1.0e-4, 7e-4},  {"bf16", 0.9e-3, 3e-3}, {"int8", 3e-3, 2.2e-2},
    {"fp8", 1.4e-2, 4e-2},  {"e5m2", 3e-2, 6.5e-2}, {"fp4", 6e-2, 0.15},    {"int4", 5e-2, 0.18},
};

/// With fewer elements, unused low bits may be chance.
constexpr std::int64_t elements_to_infer = 8;

/// The format whose mantissa is exactly the bits in use. Values that need fewer bits than bf16 has are as likely to be
/// counts or masks as fp8, so those are inferred only where the errors are of that size too.
std::optional<dtype> format_of_bits(std::uint32_t bits, const measurement& measured) {
  const int used = 23 - std::countr_zero(bits | 1U << 23);
  for (const dtype type : {dtype::f16, dtype::bf16, dtype::e4m3fn, dtype::e5m2}) {
    if (used != info(type).mantissa_bits) continue;
    if (info(type).bits == 16 || measured.levels[typical_row] > 0.1 * stored_precision(type).noise) return type;
  }
  return std::nullopt;
}

/// Each bit halves the noise, down to what the inputs get when a kernel rounds them to eight bits.
precision integer_operands(int bits) {
  constexpr const char* names[] = {"int1", "int2", "int3", "int4", "int5", "int6", "int7"};
  // A model whose every product adds more is of no use.
  constexpr double most = 0.3;
  if (bits < 1 || bits > std::ssize(names)) return parse_precision("int8");
  return {names[bits - 1], std::min(most, std::ldexp(parse_precision("int4").noise, 4 - bits)), 0};
}

}  // namespace

precision stored_precision(dtype type) {
  if (!is_floating(type)) return {info(type).name, 0, 0};
  const double roundoff = std::ldexp(1.0, -info(type).mantissa_bits - 1);
  // Narrow formats are summed in f32 and rounded once. Wide ones are summed in themselves, in any order.
  constexpr double long_sum = 12, one_rounding = 0.5;
  return {info(type).name, roundoff * (info(type).bits >= 32 ? long_sum : one_rounding), roundoff};
}

double smallest_normal(dtype type) { return is_floating(type) ? std::ldexp(1.0, 1 - info(type).bias) : 0; }

precision inferred_precision(dtype reference, dtype run, const measurement& measured) {
  precision coarsest = stored_precision(run);
  const auto consider = [&](dtype type) {
    if (stored_precision(type).noise > coarsest.noise) coarsest = stored_precision(type);
  };
  consider(reference);
  if (measured.ordinary >= elements_to_infer) {
    if (const auto type = format_of_bits(measured.run_bits, measured); type && is_floating(run)) consider(*type);
    if (const auto type = format_of_bits(measured.reference_bits, measured); type && is_floating(reference)) {
      consider(*type);
    }
  }
  return coarsest;
}

precision parse_precision(std::string_view name) {
  std::string lower(name);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const auto operands_in = [](std::string_view known) {
    const operand_format& format = *std::ranges::find(operand_formats, known, &operand_format::name);
    return precision{format.name, 0.7 * format.most, 0};
  };
  if (lower == "tf32" || lower == "fp8" || lower == "fp4") return operands_in(lower);
  dtype type{};
  try {
    type = parse_dtype(name);
  } catch (const error&) {
    fail("precision", "\"{}\" is not a format; expected a dtype such as bf16, or tf32, fp8, fp4, int8 or int4",
         printable(name));
  }
  if (is_floating(type)) return {info(type).name, stored_precision(type).noise * (info(type).bits < 32 ? 1.2 : 1), 0};
  if (info(type).bits <= 8 && type != dtype::boolean) return operands_in(info(type).bits == 8 ? "int8" : "int4");
  return {info(type).name, std::ldexp(4.0, -info(type).bits) * (type == dtype::boolean ? 0 : 1), 0};
}

std::optional<precision> weights_precision(std::string_view text, bool in_common) {
  // ggml's block formats give their width after a Q: Q8_0, Q4_K, IQ4_XS, TQ2_0. Other formats are dtypes.
  const std::string_view name = text.substr(text.find_last_of("=: ") + 1);
  const std::size_t letter = name.substr(0, 2).find_first_of("Qq");
  if (letter != std::string_view::npos && leading_digits(name.substr(letter + 1)) == 1) {
    return integer_operands(in_common ? 8 : name[letter + 1] - '0');
  }
  try {
    return parse_precision(name.ends_with("FP4") ? "fp4" : name);
  } catch (const error&) {
    return std::nullopt;
  }
}

std::vector<std::string> formats_explaining(double noise) {
  std::vector<std::string> names;
  for (const operand_format& format : operand_formats) {
    if (noise >= format.least && noise <= format.most) names.emplace_back(format.name);
  }
  return names;
}

declared_precisions::declared_precisions(const std::vector<std::string>& declarations) {
  for (const std::string& text : declarations) {
    const std::size_t equals = text.rfind('=');
    const bool has_glob = equals != std::string::npos;
    rules_.push_back(
        {has_glob ? text.substr(0, equals) : "*", parse_precision(text.substr(has_glob ? equals + 1 : 0))});
  }
}

std::optional<precision> declared_precisions::find(std::string_view run_name, std::string_view reference_name) {
  std::optional<precision> found;
  for (rule& each : rules_) {
    if (!matches_glob(each.glob, run_name) && !matches_glob(each.glob, reference_name)) continue;
    each.used = true;
    found = each.format;
  }
  return found;
}

std::vector<std::string> declared_precisions::unused() const {
  std::vector<std::string> globs;
  for (const rule& each : rules_) {
    if (!each.used) globs.push_back(each.glob);
  }
  return globs;
}

}  // namespace kernelscope::diagnose
