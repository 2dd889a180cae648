#pragma once

#include <string_view>

#include "kernelscope/load.hpp"

// Polygraphy's results may hold several runners, which are as many runs. A tensor then has the attribute "runner", and
// its name starts with that and a slash.

namespace kernelscope::io {

bool has_runners(const tensor_set& set);

/// Keeps the one runner whose name starts with `prefix`, and takes it out of the tensors' names.
void choose_runner(tensor_set& set, std::string_view prefix);

/// Says how to choose one, if there are several.
void warn_of_runners(tensor_set& set);

}  // namespace kernelscope::io
