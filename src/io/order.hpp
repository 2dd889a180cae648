#pragma once

#include <string>
#include <vector>

#include "kernelscope/load.hpp"

namespace kernelscope::io {

/// Refuses two tensors of one name and rank: whichever a caller found, the other would be lost.
void refuse_repeated_names(const tensor_set& set);

/// For a set whose execution order is unknown. Ranks stay together.
void sort_by_name(tensor_set& set);

/// For formats that keep the order in which a program stored its tensors. Names in alphabetical order were sorted by
/// the writer, and say nothing of the run.
void keep_stored_order(tensor_set& set);

/// Gives the second "x" of a rank the name "x#2", and so on.
void number_repeated_names(tensor_set& set);

/// Tensors that the list lacks go last. Those, and names that have no tensor, get a warning.
void sort_as_listed(tensor_set& set, const std::vector<std::string>& names);

}  // namespace kernelscope::io
