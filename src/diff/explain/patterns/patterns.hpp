#pragma once

#include <optional>

#include "diff/explain/decoded_pair.hpp"
#include "kernelscope/diff.hpp"

// A pattern is a file here, a declaration below, and a row in the list in diff/explain/explain.cpp.

namespace kernelscope::diagnose::patterns {

// Each gives an explanation if its pattern leaves only noise behind.
std::optional<explanation> poisoned(const decoded_pair& pair);
std::optional<explanation> nonfinite(const decoded_pair& pair);
std::optional<explanation> unwritten(const decoded_pair& pair);
std::optional<explanation> clamped(const decoded_pair& pair);
std::optional<explanation> scaled(const decoded_pair& pair);
std::optional<explanation> transposed(const decoded_pair& pair);
std::optional<explanation> shifted(const decoded_pair& pair);
std::optional<explanation> axes_permuted(const decoded_pair& pair);
std::optional<explanation> slices_permuted(const decoded_pair& pair);
std::optional<explanation> sparse(const decoded_pair& pair);
std::optional<explanation> scaled_in_parts(const decoded_pair& pair);
std::optional<explanation> region(const decoded_pair& pair);
std::optional<explanation> offset(const decoded_pair& pair);
/// What is left when no other fits.
explanation diffuse(const decoded_pair& pair);

// Each adds to an explanation of any pattern, if it finds what it looks for.
void note_copy(const decoded_pair& pair, explanation& how);
void note_reinterpretation(const decoded_pair& pair, explanation& how);
void note_rotation(const decoded_pair& pair, explanation& how);
void note_underflow(const decoded_pair& pair, explanation& how);

}  // namespace kernelscope::diagnose::patterns
