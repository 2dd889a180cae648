#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "io/refusal.hpp"
#include "kernelscope/load.hpp"

namespace kernelscope::io {

/// What a reader had to leave out, gathered into one warning however much it is.
class omissions {
 public:
  void add(std::string_view name, std::string_view cause) {
    if (++count_ > most_listed) return;
    listed_ += count_ == 1 ? "" : ", ";
    listed_ += name.empty() ? std::string(cause) : formatted("{} ({})", quoted_excerpt(name), cause);
  }

  /// Call it once the set has its tensors: if it has none, the warning becomes a refusal.
  void report(tensor_set& set, std::string_view noun) const {
    if (count_ == 0) return;
    const std::string text =
        formatted("left out {}: {}{}", counted(count_, noun), listed_, count_ > most_listed ? ", ..." : "");
    if (set.tensors.empty()) throw no_tensors("no tensor can be read; " + text);
    set.warnings.push_back(formatted("{}: {}", printable(set.path), text));
  }

 private:
  static constexpr int most_listed = 3;
  std::int64_t count_ = 0;
  std::string listed_;
};

}  // namespace kernelscope::io
