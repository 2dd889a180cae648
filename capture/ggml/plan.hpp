#pragma once

#include "graph.hpp"

namespace kernelscope::ggml {

/// The inputs that have a meaning of their own. Each is null if the graph has none.
struct token_inputs {
  vertex* tokens = nullptr;
  vertex* positions = nullptr;
  /// The tokens that go on to the output, after the last attention.
  vertex* output_rows = nullptr;
  std::int64_t count = 0;

  std::int64_t count_of(token_rows rows) const { return rows == token_rows::output ? output_rows->size() : count; }
};

/// Chooses what to record, and finds which tokens each tensor is about. It goes by the structure of the graph, because
/// names differ between programs and releases.
token_inputs plan(const library& ggml, graph& planned);

}  // namespace kernelscope::ggml
