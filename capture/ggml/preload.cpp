// Stands between a program and the few functions of ggml, llama.cpp and whisper.cpp that the capture must hear of.
// Every process of the command loads this, so it does nothing at start-up and uses only the C library.
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "capture.hpp"
#include "note.hpp"
#include "symbols.hpp"

/// The real function of this name. It needs the return address of the function that it stands in.
#define KS_REAL(name) reinterpret_cast<decltype(&(name))>(next_definition(#name, __builtin_return_address(0)))

namespace kernelscope::ggml {
namespace {

/// Takes the place of a large struct that is passed by value, and whose size changes between releases. Such a struct is
/// passed in memory, so handing on more bytes than it has does no harm.
struct large_struct {
  unsigned char bytes[256];
};

struct gguf_parameters {
  bool no_alloc;
  void* context;
};

/// The start of `llama_batch`.
struct batch_start {
  std::int32_t count;
  const std::int32_t* tokens;
};

struct scheduler_entry {
  void* scheduler;
  eval_callback callback;
  scheduler_entry* next;
};

pthread_mutex_t schedulers_mutex = PTHREAD_MUTEX_INITIALIZER;
scheduler_entry* schedulers = nullptr;
std::atomic<const opened_file*> opened_files = nullptr;

thread_local bool in_declared_warm_up = false, in_trial_batch = false;
/// The llama.cpp context that last decoded a real batch.
std::atomic<void*> working_context = nullptr;

template <class Entry>
Entry* on_heap(const Entry& entry) {
  void* memory = std::malloc(sizeof entry);
  if (memory == nullptr) std::abort();
  return static_cast<Entry*>(std::memcpy(memory, &entry, sizeof entry));
}

/// Under the lock. The link to the scheduler's entry, or the null link at the end.
scheduler_entry*& link_to(void* scheduler) {
  scheduler_entry** link = &schedulers;
  while (*link != nullptr && (*link)->scheduler != scheduler) link = &(*link)->next;
  return *link;
}

void remember_callback(void* scheduler, eval_callback callback) {
  pthread_mutex_lock(&schedulers_mutex);
  scheduler_entry*& link = link_to(scheduler);
  scheduler_entry* const old = link;
  if (old != nullptr) link = old->next;
  std::free(old);
  if (callback.call != nullptr) schedulers = on_heap(scheduler_entry{scheduler, callback, schedulers});
  pthread_mutex_unlock(&schedulers_mutex);
}

eval_callback callback_of(void* scheduler) {
  pthread_mutex_lock(&schedulers_mutex);
  const scheduler_entry* entry = link_to(scheduler);
  const eval_callback callback = entry == nullptr ? eval_callback{} : entry->callback;
  pthread_mutex_unlock(&schedulers_mutex);
  return callback;
}

void remember_file(const char* path) {
  char folder[PATH_MAX] = "";
  const bool is_relative = path[0] != '/' && getcwd(folder, sizeof folder) != nullptr;
  char* absolute = nullptr;
  if (asprintf(&absolute, "%s%s%s", folder, is_relative ? "/" : "", path) < 0) return;
  opened_file* const file = on_heap(opened_file{absolute, opened_files});
  while (!opened_files.compare_exchange_weak(file->earlier, file)) {
  }
}

template <class Result>
Result call_beside(void* function, const char* name, void* argument, Result otherwise) {
  void* const found = defined_beside(function, name);
  return found == nullptr ? otherwise : reinterpret_cast<Result (*)(void*)>(found)(argument);
}

/// Before their work, llama.cpp's programs decode the first and last token of a text to warm up, and two zeros to see
/// what the cache can do. Not every release announces either.
bool is_trial_batch(void* decode, void* context, const large_struct& batch) {
  batch_start start{};
  std::memcpy(&start, &batch, sizeof start);
  if (context == working_context || start.count != 2 || start.tokens == nullptr) return false;
  if (start.tokens[0] == 0 && start.tokens[1] == 0) return true;
  void* const model = call_beside<void*>(decode, "llama_get_model", context, nullptr);
  void* const vocabulary = call_beside<void*>(decode, "llama_model_get_vocab", model, nullptr);
  return start.tokens[0] == call_beside<std::int32_t>(decode, "llama_vocab_bos", vocabulary, -1) &&
         start.tokens[1] == call_beside<std::int32_t>(decode, "llama_vocab_eos", vocabulary, -1);
}

bool is_warming_up() {
  if (!in_declared_warm_up && !in_trial_batch) return false;
  note("llama.cpp's warm-up runs are left out");
  return true;
}

int compute(int (*real)(void*, const compute_graph*), void* scheduler, const compute_graph* graph) {
  void* const record = is_warming_up() ? nullptr : capture_function("kernelscope_ggml_compute");
  if (record == nullptr) return real(scheduler, graph);
  const program host{defined_beside, reinterpret_cast<void*>(real), opened_files};
  return reinterpret_cast<decltype(&kernelscope_ggml_compute)>(record)(
      host, {real, scheduler, graph, callback_of(scheduler)});
}

}  // namespace

KS_EXPORTED int ggml_backend_sched_graph_compute_async(void* scheduler, const compute_graph* graph) {
  return compute(KS_REAL(ggml_backend_sched_graph_compute_async), scheduler, graph);
}

/// This calls the function above, but not through the dynamic linker in every build.
KS_EXPORTED int ggml_backend_sched_graph_compute(void* scheduler, const compute_graph* graph) {
  return compute(KS_REAL(ggml_backend_sched_graph_compute), scheduler, graph);
}

KS_EXPORTED void ggml_backend_sched_set_eval_callback(void* scheduler, decltype(eval_callback::call) call, void* data) {
  remember_callback(scheduler, {call, data});
  KS_REAL(ggml_backend_sched_set_eval_callback)(scheduler, call, data);
}

KS_EXPORTED void ggml_backend_sched_free(void* scheduler) {
  remember_callback(scheduler, {});
  KS_REAL(ggml_backend_sched_free)(scheduler);
}

KS_EXPORTED void* gguf_init_from_file(const char* path, gguf_parameters parameters) {
  void* const opened = KS_REAL(gguf_init_from_file)(path, parameters);
  if (opened != nullptr) remember_file(path);
  return opened;
}

KS_EXPORTED void* whisper_init_from_file_with_params_no_state(const char* path, large_struct parameters) {
  void* const opened = KS_REAL(whisper_init_from_file_with_params_no_state)(path, parameters);
  if (opened != nullptr) remember_file(path);
  return opened;
}

KS_EXPORTED void llama_set_warmup(void* context, bool on) {
  in_declared_warm_up = on;
  KS_REAL(llama_set_warmup)(context, on);
}

KS_EXPORTED std::int32_t llama_decode(void* context, large_struct batch) {
  const auto real = KS_REAL(llama_decode);
  in_trial_batch = is_trial_batch(reinterpret_cast<void*>(real), context, batch);
  if (!in_trial_batch && !in_declared_warm_up) working_context = context;
  const std::int32_t status = real(context, batch);
  in_trial_batch = false;
  return status;
}

/// For <kernelscope/capture/ggml.hpp>, so it must stay as it is.
KS_EXPORTED bool kernelscope_ggml_callback_1(const tensor* node, bool ask, void* (*find)(void*, const char*),
                                             const char* model) {
  void* const observe = is_warming_up() ? nullptr : capture_function("kernelscope_ggml_observe");
  if (observe == nullptr) return !ask;
  const opened_file file{model, nullptr};
  const program host{find, nullptr, model == nullptr ? opened_files.load() : &file};
  return reinterpret_cast<decltype(&kernelscope_ggml_observe)>(observe)(host, node, ask);
}

}  // namespace kernelscope::ggml
