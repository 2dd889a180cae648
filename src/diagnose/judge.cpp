#include "diagnose/judge.hpp"

#include "diagnose/finding.hpp"
#include "diagnose/noise_model.hpp"

namespace kernelscope::diagnose {

void judge(const std::vector<tensor_pair>& pairs, const std::vector<observation>& seen, diff_report& report) {
  noise_model model;
  for (std::int64_t i = 0; i < std::ssize(pairs); ++i) {
    diff_tensor& tensor = report.tensors[i];
    const bool floats = seen[i].is == observation::kind::floats;
    const assessment judged = floats ? model.assess(seen[i]) : assessment{};
    tensor.error = seen[i].measured.rms;
    tensor.expected = judged.expected[bulk];
    const bool wrong =
        pairs[i].fault || judged.excess > 1 || seen[i].measured.nonfinite_errors > 0 || seen[i].differing.count > 0;
    tensor.status = !wrong ? "ok" : report.faults.empty() ? "fault" : "inherited";
    if (!wrong) {
      if (floats) model.learn(seen[i], judged);
    } else if (report.faults.empty()) {
      report.faults.push_back(pairs[i].fault ? examine_structure(pairs, i) : examine(pairs, i, tensor.expected));
      if (i > 0) report.faults.back().last_good = pairs[i - 1].run_name;
    } else {
      ++report.faults.back().inherited;
    }
  }
}

}  // namespace kernelscope::diagnose
