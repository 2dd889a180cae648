#pragma once

#include <dlfcn.h>

#include <cstring>

#include "ggml-backend.h"
#include "ggml.h"

// Lets `kernelscope record` trace a program that links ggml statically. It needs ggml's headers, and no library.
//
//   params.cb_eval = kernelscope::ggml_callback;
//   params.cb_eval_user_data = path;  // of the model's file, as a C string, or null
//
// The program must still be a dynamic executable, run one graph at a time, and make each graph in the same ggml context
// as its nodes, as llama.cpp and whisper.cpp do. Its warm-up runs are recorded too.

namespace kernelscope {
namespace detail {

inline void* find_ggml_function(void*, const char* name) {
#define KS_DETAIL_OFFER(function) \
  if (std::strcmp(name, #function) == 0) return reinterpret_cast<void*>(&(function))
  KS_DETAIL_OFFER(ggml_init);
  KS_DETAIL_OFFER(ggml_free);
  KS_DETAIL_OFFER(ggml_new_tensor_2d);
  KS_DETAIL_OFFER(ggml_view_2d);
  KS_DETAIL_OFFER(ggml_add);
  KS_DETAIL_OFFER(ggml_set_name);
  KS_DETAIL_OFFER(ggml_set_input);
  KS_DETAIL_OFFER(ggml_new_graph_custom);
  KS_DETAIL_OFFER(ggml_build_forward_expand);
  KS_DETAIL_OFFER(ggml_op_desc);
  KS_DETAIL_OFFER(ggml_type_name);
  KS_DETAIL_OFFER(ggml_nbytes);
  KS_DETAIL_OFFER(ggml_row_size);
  KS_DETAIL_OFFER(ggml_backend_tensor_get);
  KS_DETAIL_OFFER(ggml_backend_buffer_is_host);
  KS_DETAIL_OFFER(ggml_backend_buffer_name);
#undef KS_DETAIL_OFFER
  return nullptr;
}

}  // namespace detail

/// An eval callback for ggml's scheduler. Outside `kernelscope record`, it asks for no node.
inline bool ggml_callback(ggml_tensor* node, bool ask, void* model_path) {
  using entry = bool (*)(const ggml_tensor*, bool, void* (*)(void*, const char*), const char*);
  static const auto record = reinterpret_cast<entry>(dlsym(RTLD_DEFAULT, "kernelscope_ggml_callback_1"));
  if (record == nullptr) return !ask;
  return record(node, ask, detail::find_ggml_function, static_cast<const char*>(model_path));
}

}  // namespace kernelscope
