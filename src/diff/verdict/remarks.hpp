#pragma once

#include <set>
#include <string>
#include <vector>

#include "diff/verdict/noise_model.hpp"
#include "kernelscope/diff.hpp"

namespace kernelscope::diagnose {

/// Adds the notes that keep a verdict from reading as more than it is.
class remarks {
 public:
  remarks(const std::vector<tensor_pair>& pairs, const std::vector<observation>& seen, diff_report& report)
      : pairs_(pairs), all_seen_(seen), report_(report) {}

  /// For floats whose error is taken for noise. `seen` may leave out rows that were set aside.
  void on_pass(std::int64_t position, const observation& seen, const assessment& judged);
  /// For an even step that nothing declares.
  void on_step(std::int64_t position, const observation& seen, const assessment& judged);
  /// Once every tensor has its status.
  void finish();

 private:
  void add(const char* kind, std::int64_t position, std::string text);

  const std::vector<tensor_pair>& pairs_;
  const std::vector<observation>& all_seen_;
  diff_report& report_;
  std::set<std::string> noted_formats_;
  bool noted_nonfinite_ = false;
};

}  // namespace kernelscope::diagnose
