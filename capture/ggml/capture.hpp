#pragma once

// What the preloaded library asks of the one that records.

namespace kernelscope::ggml {

struct tensor;
struct compute_graph;

/// ggml's eval callback. With `ask` it says whether it wants a node. Without, it is given that node, computed, and says
/// whether to go on.
struct eval_callback {
  bool (*call)(const tensor* node, bool ask, void* data) = nullptr;
  void* data = nullptr;
};

/// A list of the model files that the program has opened, latest first.
struct opened_file {
  const char* path;
  const opened_file* earlier;
};

struct program {
  /// Gives a function of the program's ggml, or null.
  void* (*find)(void* scope, const char* name);
  void* scope;
  const opened_file* files;
};

/// A call that the program made to compute a graph.
struct compute_call {
  int (*compute)(void* scheduler, const compute_graph* graph);
  void* scheduler;
  const compute_graph* graph;
  /// What the program has set on this scheduler.
  eval_callback theirs;
};

}  // namespace kernelscope::ggml

#define KS_EXPORTED extern "C" __attribute__((visibility("default")))

/// Makes the call, records what it computes, and returns its status.
KS_EXPORTED int kernelscope_ggml_compute(const kernelscope::ggml::program& host,
                                         const kernelscope::ggml::compute_call& call);

/// The eval callback of a program that sets it itself.
KS_EXPORTED bool kernelscope_ggml_observe(const kernelscope::ggml::program& host, const kernelscope::ggml::tensor* node,
                                          bool ask);
