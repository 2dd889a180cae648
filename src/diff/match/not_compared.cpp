#include <map>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/match/stages.hpp"
#include "io/dumps/not_compared.hpp"

namespace kernelscope::diagnose::match {

void ignore_marked_tensors(matching& state) {
  for (const std::size_t which : {reference_side, run_side}) {
    std::map<std::string, indices> by_reason;
    for (std::size_t index = 0; index < state.size(which); ++index) {
      const auto& attributes = state.at(which, index).first().attributes;
      const auto reason = attributes.find(io::not_compared_key);
      if (reason == attributes.end() || !state.is_free(which, index)) continue;
      state.ignore(which, index);
      by_reason[reason->second].push_back(index);
    }
    for (const auto& [reason, entries] : by_reason) {
      state.notes.push_back(formatted("{} of the {} left out, from {} on: {}", counted(std::ssize(entries), "tensor"),
                                      which == run_side ? "run" : "reference",
                                      printable(state.at(which, entries.front()).name()), printable(reason)));
    }
  }
}

}  // namespace kernelscope::diagnose::match
