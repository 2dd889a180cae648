#include "model.hpp"

#include <cmath>
#include <random>

namespace example {
namespace {

/// Evenly spread, with this standard deviation. The library's distributions differ between compilers.
std::vector<float> random_values(std::mt19937& random, int count, float deviation) {
  std::vector<float> values(count);
  for (float& value : values) value = (static_cast<float>(random()) * 0x1p-31F - 1) * std::sqrt(3.0F) * deviation;
  return values;
}

}  // namespace

model make_model() {
  std::mt19937 random(1);
  const auto matrix = [&](int outputs, int inputs) {
    return random_values(random, outputs * inputs, 1 / std::sqrt(static_cast<float>(inputs)));
  };
  model result;
  result.token_embedding = random_values(random, vocabulary * width, 1);
  result.position_embedding = random_values(random, prompt_length * width, 0.5F);
  for (int layer = 0; layer < layer_count; ++layer) {
    result.layers.push_back({matrix(width, width), matrix(width, width), matrix(width, width), matrix(width, width),
                             matrix(hidden_width, width), matrix(width, hidden_width)});
  }
  result.head = matrix(vocabulary, width);
  return result;
}

std::vector<std::int32_t> make_prompt(int number) {
  std::mt19937 random(100 + number);
  std::vector<std::int32_t> tokens(prompt_length);
  for (std::int32_t& token : tokens) token = static_cast<std::int32_t>(random() % vocabulary);
  return tokens;
}

}  // namespace example
