// Runs a small graph twice, and prints its results. With an argument it sets kernelscope's callback, as a static build
// must, and gives that argument as the model's path.
#include <ggml-alloc.h>
#include <ggml-cpu.h>

#include <cstdio>
#include <kernelscope/capture/ggml.hpp>
#include <numeric>
#include <vector>

namespace {

constexpr int rows = 3, columns = 4, most_nodes = 64;

ggml_context* new_context() {
  return ggml_init({most_nodes * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true});
}

void count_from(float first, ggml_tensor* tensor) {
  std::vector<float> values(ggml_nelements(tensor));
  std::iota(values.begin(), values.end(), first);
  ggml_backend_tensor_set(tensor, values.data(), 0, ggml_nbytes(tensor));
}

void run(ggml_backend_sched_t scheduler, ggml_tensor* weight, float first) {
  ggml_context* context = new_context();
  ggml_tensor* x = ggml_set_name(ggml_new_tensor_2d(context, GGML_TYPE_F32, columns, rows), "x");
  ggml_set_input(x);
  ggml_tensor* product = ggml_set_name(ggml_mul_mat(context, weight, x), "y");
  ggml_tensor* middle = ggml_view_2d(context, product, 2, rows, product->nb[1], sizeof(float));
  ggml_set_name(middle, "middle");
  ggml_tensor* doubled = ggml_set_name(ggml_add(context, middle, middle), "y");
  ggml_tensor* result = ggml_scale_inplace(context, doubled, -1);
  ggml_set_output(result);
  ggml_cgraph* graph = ggml_new_graph(context);
  ggml_build_forward_expand(graph, result);

  ggml_backend_sched_reset(scheduler);
  ggml_backend_sched_alloc_graph(scheduler, graph);
  count_from(first, x);
  ggml_backend_sched_graph_compute(scheduler, graph);
  std::vector<float> values(ggml_nelements(result));
  ggml_backend_tensor_get(result, values.data(), 0, ggml_nbytes(result));
  for (const float value : values) std::printf("%g\n", value);
  ggml_free(context);
}

}  // namespace

int main(int count, char** words) {
  ggml_backend_t backend = ggml_backend_cpu_init();
  ggml_backend_cpu_set_n_threads(backend, 1);
  ggml_context* weights = new_context();
  ggml_tensor* weight = ggml_set_name(ggml_new_tensor_2d(weights, GGML_TYPE_F32, columns, columns), "layer.weight");
  ggml_backend_alloc_ctx_tensors(weights, backend);
  count_from(0, weight);

  ggml_backend_sched_t scheduler = ggml_backend_sched_new(&backend, nullptr, 1, GGML_DEFAULT_GRAPH_SIZE, false, false);
  if (count > 1) ggml_backend_sched_set_eval_callback(scheduler, kernelscope::ggml_callback, words[1]);
  for (const float first : {1.0F, -5.0F}) run(scheduler, weight, first);
  ggml_backend_sched_free(scheduler);
}
