#include <kernelscope/check.hpp>
#include <kernelscope/narrow_float.hpp>
#include <kernelscope/trace.hpp>
#include <string>

#include "cuda_kernels.cuh"

namespace ks = kernelscope;

namespace example {
namespace {

/// Captures the forward pass into a graph once, trace points and all, and replays it for each prompt.
template <class T>
class cuda_engine : public engine {
 public:
  cuda_engine(const model& weights, const engine_options& options) : options_(options) {
    KS_CHECK(cudaStreamCreate(&stream_));
    prompt_ = upload<std::int32_t>(std::vector<std::int32_t>(prompt_length));
    token_embedding_ = upload<float>(weights.token_embedding);
    position_embedding_ = upload<float>(weights.position_embedding);
    for (const auto& layer : weights.layers) {
      layers_.push_back({upload<T>(layer.q), upload<T>(layer.k), upload<T>(layer.v), upload<T>(layer.out),
                         upload<T>(layer.up), upload<T>(layer.down)});
    }
    head_ = upload<T>(weights.head);
    for (T** activation : {&x_, &normed_, &q_, &k_, &v_, &attention_, &update_, &hidden_, &logits_}) {
      *activation = upload<T>(std::vector<float>(prompt_length * hidden_width));
    }

    cudaGraph_t captured = nullptr;
    KS_CHECK(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    enqueue_forward();
    KS_CHECK(cudaStreamEndCapture(stream_, &captured));
    KS_CHECK(cudaGraphInstantiate(&graph_, captured));
    KS_CHECK(cudaGraphDestroy(captured));
  }

  ~cuda_engine() override {
    cudaGraphExecDestroy(graph_);
    cudaStreamDestroy(stream_);
    for (void* allocation : allocations_) cudaFree(allocation);
  }

  std::vector<float> run(const std::vector<std::int32_t>& prompt) override {
    std::vector<T> logits(vocabulary);
    KS_CHECK(cudaMemcpyAsync(prompt_, prompt.data(), prompt.size() * sizeof prompt[0], cudaMemcpyDefault, stream_));
    KS_CHECK(cudaGraphLaunch(graph_, stream_));
    const T* last_row = logits_ + (prompt_length - 1) * vocabulary;
    KS_CHECK(cudaMemcpyAsync(logits.data(), last_row, vocabulary * sizeof(T), cudaMemcpyDefault, stream_));
    KS_CHECK(cudaStreamSynchronize(stream_));
    return {logits.begin(), logits.end()};
  }

 private:
  template <class Stored, class Given>
  Stored* upload(const std::vector<Given>& given) {
    const std::vector<Stored> values(given.begin(), given.end());
    void*& allocation = allocations_.emplace_back();
    KS_CHECK(cudaMalloc(&allocation, values.size() * sizeof(Stored)));
    KS_CHECK(cudaMemcpy(allocation, values.data(), values.size() * sizeof(Stored), cudaMemcpyDefault));
    return static_cast<Stored*>(allocation);
  }

  static ks::tensor_view rows(const T* activation, int columns = width) {
    return ks::view(activation, {prompt_length, columns}).named({"token", "channel"});
  }

  void enqueue_forward() {
    ks::trace_step(stream_);
    KS_TRACE("tokens", ks::view(prompt_, {prompt_length}), stream_);
    embed<<<prompt_length, width, 0, stream_>>>(prompt_, token_embedding_, position_embedding_, x_);
    KS_TRACE("embedding", rows(x_), stream_);
    for (int layer = 0; layer < layer_count; ++layer) enqueue_layer(layer);
    rms_norm<<<prompt_length, width, 0, stream_>>>(x_, normed_);
    linear<<<prompt_length, vocabulary, 0, stream_>>>(normed_, head_, width, logits_);
    KS_TRACE("logits", rows(logits_, vocabulary), stream_);
    KS_CHECK(cudaGetLastError());
  }

  void enqueue_layer(int layer) {
    const layer_weights<T*>& weights = layers_[layer];
    const auto name = [&](const char* tensor) { return "layers." + std::to_string(layer) + "." + tensor; };

    rms_norm<<<prompt_length, width, 0, stream_>>>(x_, normed_);
    KS_TRACE(name("norm"), rows(normed_), stream_);
    linear<<<prompt_length, width, 0, stream_>>>(normed_, weights.q, width, q_);
    linear<<<prompt_length, width, 0, stream_>>>(normed_, weights.k, width, k_);
    linear<<<prompt_length, width, 0, stream_>>>(normed_, weights.v, width, v_);
    KS_TRACE(name("q"), rows(q_), stream_);
    KS_TRACE(name("k"), rows(k_), stream_);
    KS_TRACE(name("v"), rows(v_), stream_);
    KS_CHECK(cudaMemsetAsync(attention_, 0, prompt_length * width * sizeof(T), stream_));
    attend<<<dim3(attention_tiles(layer, options_), head_count), tile_rows, 0, stream_>>>(q_, k_, v_, attention_);
    KS_TRACE(name("attention"), rows(attention_), stream_);
    linear<<<prompt_length, width, 0, stream_>>>(attention_, weights.out, width, update_);
    add<<<prompt_length, width, 0, stream_>>>(x_, update_);
    KS_TRACE(name("residual"), rows(x_), stream_);

    rms_norm<<<prompt_length, width, 0, stream_>>>(x_, normed_);
    linear<<<prompt_length, hidden_width, 0, stream_>>>(normed_, weights.up, width, hidden_);
    silu<<<prompt_length, hidden_width, 0, stream_>>>(hidden_);
    KS_TRACE(name("hidden"), rows(hidden_, hidden_width), stream_);
    linear<<<prompt_length, width, 0, stream_>>>(hidden_, weights.down, hidden_width, update_);
    add<<<prompt_length, width, 0, stream_>>>(x_, update_);
    KS_TRACE(name("output"), rows(x_), stream_);
  }

  engine_options options_;
  cudaStream_t stream_ = nullptr;
  cudaGraphExec_t graph_ = nullptr;
  std::vector<void*> allocations_;

  std::int32_t* prompt_;
  float *token_embedding_, *position_embedding_;
  std::vector<layer_weights<T*>> layers_;
  T* head_;
  T *x_, *normed_, *q_, *k_, *v_, *attention_, *update_, *hidden_, *logits_;
};

}  // namespace

std::unique_ptr<engine> make_cuda_engine(const model& weights, const engine_options& options) {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) return nullptr;
  if (options.bf16) return std::make_unique<cuda_engine<ks::bf16>>(weights, options);
  return std::make_unique<cuda_engine<float>>(weights, options);
}

}  // namespace example
