#include <algorithm>
#include <cmath>
#include <kernelscope/narrow_float.hpp>
#include <kernelscope/trace.hpp>
#include <string>

#include "engine.hpp"

namespace ks = kernelscope;

namespace example {
namespace {

/// One row for each token of the prompt.
template <class T>
struct activation {
  explicit activation(int columns) : columns(columns), values(prompt_length * columns, T(0)) {}

  T& operator()(int row, int column) { return values[row * columns + column]; }
  float operator()(int row, int column) const { return values[row * columns + column]; }
  std::vector<float> row(int index) const { return {&values[index * columns], &values[index * columns] + columns}; }
  /// Writable, so that under KERNELSCOPE_FOLLOW the engine goes on with the values of the run that it follows.
  ks::tensor_view view() { return ks::view(values.data(), {prompt_length, columns}).named({"token", "channel"}); }

  int columns;
  std::vector<T> values;
};

template <class T>
activation<T> embed(const model& weights, const std::vector<std::int32_t>& prompt) {
  activation<T> out(width);
  for (int row = 0; row < prompt_length; ++row) {
    for (int i = 0; i < width; ++i) {
      out(row, i) = T(weights.token_embedding[prompt[row] * width + i] + weights.position_embedding[row * width + i]);
    }
  }
  return out;
}

template <class T>
activation<T> rms_norm(const activation<T>& x) {
  activation<T> out(width);
  for (int row = 0; row < prompt_length; ++row) {
    float squares = 0;
    for (int i = 0; i < width; ++i) squares += x(row, i) * x(row, i);
    for (int i = 0; i < width; ++i) out(row, i) = T(x(row, i) / std::sqrt(squares / width + norm_epsilon));
  }
  return out;
}

template <class T>
activation<T> linear(const activation<T>& x, const std::vector<float>& matrix) {
  activation<T> out(static_cast<int>(matrix.size()) / x.columns);
  for (int row = 0; row < prompt_length; ++row) {
    const std::vector<float> input = x.row(row);
    for (int column = 0; column < out.columns; ++column) {
      float sum = 0;
      for (int i = 0; i < x.columns; ++i) sum += input[i] * matrix[column * x.columns + i];
      out(row, column) = T(sum);
    }
  }
  return out;
}

template <class T>
activation<T> attend(const activation<T>& q, const activation<T>& k, const activation<T>& v, int tiles) {
  activation<T> out(width);
  for (int row = 0; row < std::min(tiles * tile_rows, prompt_length); ++row) {
    for (int first = 0; first < width; first += head_size) {
      std::vector<float> scores(row + 1);
      for (int key = 0; key <= row; ++key) {
        for (int i = first; i < first + head_size; ++i) scores[key] += q(row, i) * k(key, i);
      }
      const float largest = *std::max_element(scores.begin(), scores.end());
      float total = 0;
      for (float& score : scores) total += score = std::exp((score - largest) / std::sqrt(float{head_size}));
      for (int i = first; i < first + head_size; ++i) {
        float sum = 0;
        for (int key = 0; key <= row; ++key) sum += scores[key] * v(key, i);
        out(row, i) = T(sum / total);
      }
    }
  }
  return out;
}

template <class T>
activation<T> silu(activation<T> x) {
  for (T& value : x.values) value = T(value / (1 + std::exp(-value)));
  return x;
}

template <class T>
activation<T> add(activation<T> x, const activation<T>& y) {
  for (std::size_t i = 0; i < x.values.size(); ++i) x.values[i] = T(x.values[i] + y.values[i]);
  return x;
}

template <class T>
class cpu_engine : public engine {
 public:
  cpu_engine(model weights, const engine_options& options) : weights_(std::move(weights)), options_(options) {
    for (auto& layer : weights_.layers) {
      for (auto* matrix : {&layer.q, &layer.k, &layer.v, &layer.out, &layer.up, &layer.down}) round_to_storage(*matrix);
    }
    round_to_storage(weights_.head);
  }

  std::vector<float> run(const std::vector<std::int32_t>& prompt) override {
    ks::trace_step();
    KS_TRACE("tokens", ks::view(prompt));
    activation<T> x = embed<T>(weights_, prompt);
    KS_TRACE("embedding", x.view());
    for (int layer = 0; layer < layer_count; ++layer) x = run_layer(layer, x);
    activation<T> logits = linear(rms_norm(x), weights_.head);
    KS_TRACE("logits", logits.view());
    return logits.row(prompt_length - 1);
  }

 private:
  static void round_to_storage(std::vector<float>& matrix) {
    for (float& value : matrix) value = T(value);
  }

  activation<T> run_layer(int layer, activation<T> x) const {
    const auto& weights = weights_.layers[layer];
    const auto name = [&](const char* tensor) { return "layers." + std::to_string(layer) + "." + tensor; };

    activation<T> normed = rms_norm(x);
    KS_TRACE(name("norm"), normed.view());
    activation<T> q = linear(normed, weights.q), k = linear(normed, weights.k), v = linear(normed, weights.v);
    KS_TRACE(name("q"), q.view());
    KS_TRACE(name("k"), k.view());
    KS_TRACE(name("v"), v.view());
    activation<T> attention = attend(q, k, v, attention_tiles(layer, options_));
    KS_TRACE(name("attention"), attention.view());
    x = add(x, linear(attention, weights.out));
    KS_TRACE(name("residual"), x.view());

    activation<T> hidden = silu(linear(rms_norm(x), weights.up));
    KS_TRACE(name("hidden"), hidden.view());
    x = add(x, linear(hidden, weights.down));
    KS_TRACE(name("output"), x.view());
    return x;
  }

  model weights_;
  engine_options options_;
};

}  // namespace

std::unique_ptr<engine> make_cpu_engine(const model& weights, const engine_options& options) {
  if (options.bf16) return std::make_unique<cpu_engine<ks::bf16>>(weights, options);
  return std::make_unique<cpu_engine<float>>(weights, options);
}

}  // namespace example
