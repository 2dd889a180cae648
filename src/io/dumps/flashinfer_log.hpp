#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kernelscope::io {

/// One line of FlashInfer's session.jsonl or metadata.jsonl. It adds one before each call, and one after it.
struct flashinfer_record {
  /// The name of the call's folder.
  std::string call;
  /// As Python prints it: "(input: torch.Tensor, out: Optional[torch.Tensor] = None) -> torch.Tensor".
  std::string signature;
};

/// Passes over lines that are not JSON: a crash cuts the last one short, and processes share the file.
std::vector<flashinfer_record> parse_flashinfer_log(std::string_view lines);

/// The names of the parameters that a call can give by position, in order.
std::vector<std::string> positional_parameters(std::string_view signature);

}  // namespace kernelscope::io
