#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernelscope/load.hpp"

// Facts of the format. GGUF has one name for each job that a weight does, where each Hugging Face architecture has its
// own, and it stores some weights in another form.

namespace kernelscope::diagnose::weights {

/// What a right conversion does to a weight, beside rounding it.
struct stored_form {
  enum class change : std::uint8_t {
    none,
    transposed,     ///< From [inputs, outputs], as GPT-2's Conv1D has it.
    interleaved,    ///< The two halves of each head's rows, for a rotation of neighbouring channels.
    heads_unfused,  ///< All of Q, then K, then V, from each group's Q heads, K head and V head.
    plus_one,       ///< A norm's weight, which the model adds to 1.
    negative_exp,   ///< A state-space model's A, from its logarithm.
  };
  change is = change::none;
  /// For `interleaved`, of this weight. For `heads_unfused`, of Q.
  std::int64_t heads = 1;
  std::int64_t kv_heads = 1;

  /// Whether a checkpoint's tensor of this shape can be changed so.
  bool fits(const dims& shape) const;
  dims stored_shape(const dims& shape) const;
  loaded_tensor apply(const loaded_tensor& original) const;
  loaded_tensor undo(const loaded_tensor& stored) const;
  /// Completes "GGUF stores it ...". Empty for no change.
  std::string text() const;
};

/// A weight's name, taken apart: "model.layers.3.mlp.experts.5.up_proj.weight".
struct weight_name {
  /// "enc." or "dec." for the halves of an encoder-decoder, and otherwise empty.
  std::string half;
  std::optional<std::int64_t> layer, expert;
  /// What is left: "mlp.experts.up_proj".
  std::string site;
  /// ".weight", ".bias" or nothing.
  std::string ending;
};

/// For a checkpoint's name. Nothing for a part of a model that GGUF keeps in another file, such as a vision tower.
std::optional<weight_name> parse_checkpoint_name(std::string_view name);

/// The name that GGUF gives a weight at this site, in the same layer and with the same ending.
std::string gguf_name(const weight_name& name, std::string_view gguf_site);

/// Which part of a checkpoint's tensor a GGUF tensor holds. The halves are of each matrix's rows.
enum class row_part : std::uint8_t { all, first_half, second_half };

struct gguf_site {
  std::string_view name;
  /// The checkpoint's sites that may be meant, the likeliest first, with a space after each.
  std::string_view sources;
  row_part part = row_part::all;
};

/// In the order in which they claim a checkpoint's tensors.
std::span<const gguf_site> gguf_sites(bool in_layer);

/// Whether it is known what a conversion to this architecture does to each weight.
bool is_known_architecture(std::string_view architecture);

/// The forms in which a GGUF model may rightly hold a checkpoint's weight: one if the architecture is known, and
/// otherwise all that other architectures use at that site.
std::vector<stored_form> forms_of(const tensor_set& gguf, const weight_name& name, const dims& shape);

}  // namespace kernelscope::diagnose::weights
