#pragma once

#include <optional>

#include "diagnose/specimen.hpp"
#include "kernelscope/diff.hpp"

// A pattern is a file here, a declaration below, and a row in the list in diagnose/explain.cpp.

namespace kernelscope::diagnose::patterns {

// Each gives an explanation if its pattern leaves only noise behind.
std::optional<explanation> poisoned(const specimen& pair);
std::optional<explanation> nonfinite(const specimen& pair);
std::optional<explanation> unwritten(const specimen& pair);
std::optional<explanation> clamped(const specimen& pair);
std::optional<explanation> scaled(const specimen& pair);
std::optional<explanation> transposed(const specimen& pair);
std::optional<explanation> shifted(const specimen& pair);
std::optional<explanation> axes_permuted(const specimen& pair);
std::optional<explanation> slices_permuted(const specimen& pair);
std::optional<explanation> sparse(const specimen& pair);
std::optional<explanation> scaled_in_parts(const specimen& pair);
std::optional<explanation> region(const specimen& pair);
std::optional<explanation> offset(const specimen& pair);
/// What is left when no other fits.
explanation diffuse(const specimen& pair);

// Each adds to an explanation of any pattern, if it finds what it looks for.
void note_copy(const specimen& pair, explanation& how);
void note_reinterpretation(const specimen& pair, explanation& how);
void note_rotation(const specimen& pair, explanation& how);
void note_underflow(const specimen& pair, explanation& how);

}  // namespace kernelscope::diagnose::patterns
