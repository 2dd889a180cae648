// Feeds token ids to a GGUF model. It is an ordinary llama.cpp program, for `kernelscope record` to trace.
#include <llama-cpp.h>

#include <cstdio>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr const char* usage =
    "usage: driver MODEL.gguf ID,ID,... [--flash] [--kv f32|f16|q8_0] [--decode STEPS] [--last-row] [--blas]\n";

// The least that llama.cpp allocates: it pads the cache to a multiple of this.
constexpr int context_length = 256;

struct options {
  std::string model;
  std::vector<llama_token> tokens;
  ggml_type cache = GGML_TYPE_F16;
  int decode = 0;  // the last so many tokens are fed one at a time
  bool flash = false, last_row = false, blas = false;
};

ggml_type cache_type(const std::string& name) {
  for (const ggml_type type : {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_Q8_0})
    if (name == ggml_type_name(type)) return type;
  throw std::runtime_error("unknown cache type " + name);
}

options parse(const std::vector<std::string>& words) {
  if (words.size() < 2) throw std::runtime_error(usage);
  options result;
  result.model = words[0];
  std::istringstream ids(words[1]);
  for (std::string id; std::getline(ids, id, ',');) result.tokens.push_back(std::stoi(id));
  for (size_t i = 2; i < words.size(); ++i) {
    const std::string& flag = words[i];
    const bool has_value = i + 1 < words.size();
    if (flag == "--flash")
      result.flash = true;
    else if (flag == "--blas")
      result.blas = true;
    else if (flag == "--last-row")
      result.last_row = true;
    else if (flag == "--kv" && has_value)
      result.cache = cache_type(words[++i]);
    else if (flag == "--decode" && has_value)
      result.decode = std::stoi(words[++i]);
    else
      throw std::runtime_error(usage);
  }
  if (result.decode < 0 || result.decode >= std::ssize(result.tokens)) throw std::runtime_error("too few tokens");
  return result;
}

void feed(llama_context* context, options& chosen, int begin, int count) {
  std::vector<int8_t> outputs(count, !chosen.last_row);
  outputs.back() = 1;
  llama_batch batch = llama_batch_get_one(&chosen.tokens[begin], count);
  batch.logits = outputs.data();
  if (llama_decode(context, batch) != 0) throw std::runtime_error("llama_decode failed");
}

void start_llama(const options& chosen) {
  const auto errors_only = [](ggml_log_level level, const char* text, void*) {
    if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
  };
  llama_log_set(errors_only, nullptr);
  llama_backend_init();
  // BLAS takes over products of 32 tokens or more, and does not round their activations as the CPU kernels do.
  if (const auto blas = ggml_backend_reg_by_name("BLAS"); blas && !chosen.blas) ggml_backend_unload(blas);
}

void run(options chosen) {
  start_llama(chosen);
  llama_model_params model_params = llama_model_default_params();
  model_params.n_gpu_layers = 0;
  const llama_model_ptr model(llama_model_load_from_file(chosen.model.c_str(), model_params));
  if (!model) throw std::runtime_error("cannot load " + chosen.model);

  llama_context_params params = llama_context_default_params();
  params.n_ctx = context_length;
  params.n_threads = params.n_threads_batch = 1;
  params.type_k = params.type_v = chosen.cache;
  params.flash_attn_type = chosen.flash ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
  const llama_context_ptr context(llama_init_from_model(model.get(), params));
  if (!context) throw std::runtime_error("cannot make a context");

  const int total = std::ssize(chosen.tokens);
  for (int begin = 0, count = total - chosen.decode; begin < total; begin += count, count = 1) {
    feed(context.get(), chosen, begin, count);
  }
}

}  // namespace

int main(int count, char** words) {
  try {
    run(parse({words + 1, words + count}));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "driver: %s\n", error.what());
    return 2;
  }
}
