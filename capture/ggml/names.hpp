#pragma once

#include "plan.hpp"

namespace kernelscope::ggml {

inline constexpr char tokens_name[] = "tokens", positions_name[] = "positions", output_rows_name[] = "output_rows";
/// The positions of the output rows. The graph has no such tensor.
inline constexpr char output_positions_name[] = "output_positions";

/// Gives each chosen vertex a name that no other in the graph has, and that does not depend on its place there.
///
/// The first to use one of the program's names keeps it. Any other is a stem and its operation, as in "Qcur-3.rope".
/// The stem is the program's name for it, or else for its weight, or else the stem of its latest input.
void name_vertices(graph& planned, const token_inputs& inputs);

}  // namespace kernelscope::ggml
