#include "diff/verdict/remarks.hpp"

#include <algorithm>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/explain/wording.hpp"

namespace kernelscope::diagnose {

void remarks::add(const char* kind, std::int64_t position, std::string text) {
  report_.notes.push_back({kind, pairs_[position].run_name, std::move(text)});
}

void remarks::on_pass(std::int64_t position, const observation& seen, const assessment& judged) {
  const tensor_pair& pair = pairs_[position];
  if (judged.even_step && !seen.declared) on_step(position, seen, judged);
  if (judged.swollen_input) {
    add("noise_step", position,
        formatted("The noise steps up to {:.2g} just after {}, whose values, of about {:.2g}, are far larger than in "
                  "earlier layers. A softmax over such values would explain that, and so would a bug. Give a "
                  "--baseline to settle it.",
                  seen.measured.levels[bulk], pairs_[*judged.swollen_input].run_name,
                  all_seen_[*judged.swollen_input].measured.typical));
  }
  const double stored = inferred_precision(pair.reference_type, pair.run_type, {}).roundoff;
  if (!seen.declared && seen.format.roundoff > stored && seen.measured.rms > 0 &&
      noted_formats_.insert(seen.format.name).second) {
    add("precision", position,
        formatted("This is the first tensor whose bits show {}, in a wider dtype. Such tensors are judged as {}.",
                  seen.format.name, seen.format.name));
  }
  if (seen.measured.both_nonfinite > 0 && !noted_nonfinite_) {
    noted_nonfinite_ = true;
    add("nonfinite", position,
        formatted("This is the first tensor in which both sides hold NaN or infinity, in {} of {}.",
                  seen.measured.both_nonfinite, counted(element_count(pair.shape), "element")));
  }
}

void remarks::on_step(std::int64_t position, const observation& seen, const assessment& judged) {
  const double level = seen.measured.levels[bulk];
  const std::vector<std::string> formats = formats_explaining(level);
  std::string cause = formats.empty() ? "Many untraced operations" : "Operands in " + alternatives(formats);
  if (const dtype type = pairs_[position].run_type; underflows(seen.measured.typical, type)) {
    cause = formatted("Values of about {:.2g}, which underflow {},", seen.measured.typical, info(type).name);
  }
  add("noise_step", position,
      formatted("The noise steps up evenly from {:.2g} to {:.2g}. {} would explain that, and so would a "
                "bug. Declare --precision or give a --baseline to settle it.",
                judged.expected, level, cause));
}

void remarks::finish() {
  if (const auto count = std::ranges::count(report_.tensors, "diverged", &diff_tensor::status); count > 0) {
    report_.notes.push_back(
        {"unchecked", "", formatted("{} could not be checked, as near-ties changed them.", counted(count, "tensor"))});
  }
  if (const auto count = std::ranges::count(all_seen_, observation::kind::summaries, &observation::is); count > 0) {
    report_.notes.push_back({"summaries", "",
                             formatted("{} {} compared by summaries alone, which cannot show values that are moved, "
                                       "or a few that are wrong.",
                                       counted(count, "tensor"), count == 1 ? "is" : "are")});
  }
}

}  // namespace kernelscope::diagnose
