#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "model.hpp"

namespace example {

struct engine_options {
  /// Weights and activations are stored as bf16, not f32. Sums are f32 either way.
  bool bf16 = true;
  bool bug = false;
};

class engine {
 public:
  virtual ~engine() = default;

  /// The logits of the token after the prompt.
  virtual std::vector<float> run(const std::vector<std::int32_t>& prompt) = 0;
};

std::unique_ptr<engine> make_cpu_engine(const model& weights, const engine_options& options);

/// Null if there is no GPU, or the program was built without nvcc.
std::unique_ptr<engine> make_cuda_engine(const model& weights, const engine_options& options);

/// Attention takes its queries a tile at a time.
inline constexpr int tile_rows = 16;

/// The bug: one layer rounds down, so it never computes its last, partial tile.
inline int attention_tiles(int layer, const engine_options& options) {
  return options.bug && layer == 2 ? prompt_length / tile_rows : (prompt_length + tile_rows - 1) / tile_rows;
}

}  // namespace example
