#pragma once

#include <cstdint>
#include <vector>

// A small decoder-only transformer with made-up weights, which are the same on every run.

namespace example {

inline constexpr int layer_count = 4;
inline constexpr int width = 96;
inline constexpr int head_count = 3;
inline constexpr int head_size = width / head_count;
inline constexpr int hidden_width = 256;
inline constexpr int vocabulary = 200;
inline constexpr int prompt_length = 45;
inline constexpr float norm_epsilon = 1e-5F;

/// A matrix has one row for each output.
template <class Matrix>
struct layer_weights {
  Matrix q, k, v, out, up, down;
};

struct model {
  std::vector<float> token_embedding, position_embedding;
  std::vector<layer_weights<std::vector<float>>> layers;
  std::vector<float> head;
};

model make_model();

std::vector<std::int32_t> make_prompt(int number);

}  // namespace example
