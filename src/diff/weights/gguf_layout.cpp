#include "diff/weights/gguf_layout.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/layout/lazy_tensor.hpp"
#include "diff/weights/checkpoint.hpp"
#include "diff/weights/decoded_weight.hpp"

namespace kernelscope::diagnose::weights {
namespace {

using change = stored_form::change;

/// The checkpoint's row that a stored row holds.
std::int64_t source_row(const stored_form& form, std::int64_t row, std::int64_t rows) {
  if (form.is == change::interleaved) {
    const std::int64_t head_size = rows / form.heads, within = row % head_size;
    return row - within + within / 2 + within % 2 * (head_size / 2);
  }
  const std::int64_t head_size = rows / (form.heads + 2 * form.kv_heads), per_group = form.heads / form.kv_heads;
  const std::int64_t head = row / head_size, after_q = head - form.heads;
  const std::int64_t group = after_q < 0 ? head / per_group : after_q % form.kv_heads;
  const std::int64_t place = after_q < 0 ? head % per_group : per_group + after_q / form.kv_heads;
  return (group * (per_group + 2) + place) * head_size + row % head_size;
}

loaded_tensor move_rows(const stored_form& form, const loaded_tensor& tensor, bool back) {
  const std::int64_t rows = tensor.view.shape()[0];
  std::vector<std::int64_t> places(rows);
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t source = source_row(form, row, rows);
    places[back ? source : row] = back ? row : source;
  }
  const stored_tensor held{.type = tensor.view.type(), .shape = tensor.view.shape(), .read = [&] { return tensor; }};
  return match::lazy_tensor(held).picked(0, std::move(places)).read();
}

loaded_tensor mapped(const loaded_tensor& tensor, float (*function)(float)) {
  const decoded_weight copy(tensor.view);
  for (float& value : copy.values()) value = function(value);
  return copy.tensor();
}

/// What a model class puts in front of its body's names.
constexpr std::string_view wrappers[] = {"model", "language_model", "text_model", "transformer", "gpt_neox",
                                         "bert",  "roberta",        "distilbert", "backbone",    "_orig_mod"};
constexpr std::string_view layer_words[] = {"layers", "layer", "h", "blocks", "block"};

// clang-format off
constexpr gguf_site outer_sites[] = {
    {"token_embd", "embed_tokens tok_embeddings wte embed_in word_embeddings embeddings.word_embeddings embeddings "
                   "embedding shared "},
    {"token_embd_norm", "embeddings.LayerNorm word_embeddings_layernorm embedding_norm "},
    {"token_types", "embeddings.token_type_embeddings "},
    {"position_embd", "wpe embeddings.position_embeddings "},
    {"output_norm", "norm ln_f norm_f final_layernorm final_layer_norm "},
    {"output", "lm_head embed_out output "},
};

constexpr gguf_site layer_sites[] = {
    {"attn_norm", "input_layernorm ln_1 ln_mlp attention_norm operator_norm norm layer.0.layer_norm "},
    {"attn_norm_2", "ln_attn "},
    {"attn_qkv", "self_attn.qkv_proj attn.c_attn attention.query_key_value self_attention.query_key_value "},
    {"attn_q", "self_attn.q_proj attention.wq attention.self.query attention.q_lin layer.0.SelfAttention.q "},
    {"attn_k", "self_attn.k_proj attention.wk attention.self.key attention.k_lin layer.0.SelfAttention.k "},
    {"attn_v", "self_attn.v_proj attention.wv attention.self.value attention.v_lin layer.0.SelfAttention.v "},
    {"attn_q_norm", "self_attn.q_norm self_attn.q_layernorm "},
    {"attn_k_norm", "self_attn.k_norm self_attn.k_layernorm "},
    {"attn_rel_b", "layer.0.SelfAttention.relative_attention_bias "},
    {"attn_output", "self_attn.o_proj self_attn.out_proj self_attn.dense attn.c_proj attention.dense "
                    "self_attention.dense attention.wo attention.output.dense attention.out_lin "},
    {"attn_o", "layer.0.SelfAttention.o "},
    {"attn_output_norm", "attention.output.LayerNorm sa_layer_norm "},
    {"post_attention_norm", "post_self_attn_layernorm post_attention_layernorm "},
    {"cross_attn_norm", "layer.1.layer_norm "},
    {"cross_attn_q", "layer.1.EncDecAttention.q "},
    {"cross_attn_k", "layer.1.EncDecAttention.k "},
    {"cross_attn_v", "layer.1.EncDecAttention.v "},
    {"cross_attn_o", "layer.1.EncDecAttention.o "},
    {"cross_attn_rel_b", "layer.1.EncDecAttention.relative_attention_bias "},
    {"ssm_in", "mixer.in_proj "},
    {"ssm_conv1d", "mixer.conv1d "},
    {"ssm_x", "mixer.x_proj "},
    {"ssm_dt", "mixer.dt_proj mixer.dt "},
    {"ssm_a", "mixer.A_log "},
    {"ssm_d", "mixer.D "},
    {"ssm_norm", "mixer.norm "},
    {"ssm_out", "mixer.out_proj "},
    {"ffn_norm", "pre_feedforward_layernorm post_attention_layernorm ln_2 ffn_norm layer.2.layer_norm "
                 "layer.1.layer_norm "},
    {"ffn_gate", "mlp.gate_proj feed_forward.w1 layer.1.DenseReluDense.wi_0 layer.2.DenseReluDense.wi_0 "},
    {"ffn_up", "mlp.up_proj mlp.gate_up_proj mlp.c_fc mlp.fc1 mlp.dense_h_to_4h feed_forward.w3 intermediate.dense "
               "ffn.lin1 layer.1.DenseReluDense.wi layer.1.DenseReluDense.wi_1 layer.2.DenseReluDense.wi "
               "layer.2.DenseReluDense.wi_1 "},
    {"ffn_down", "mlp.down_proj mlp.c_proj mlp.fc2 mlp.dense_4h_to_h feed_forward.w2 output.dense ffn.lin2 "
                 "layer.1.DenseReluDense.wo layer.2.DenseReluDense.wo "},
    {"ffn_gate_inp", "mlp.gate block_sparse_moe.gate block_sparse_moe.router.layer block_sparse_moe.router "},
    {"ffn_gate_up_exps", "mlp.experts.gate_up_proj "},
    {"ffn_gate_exps", "mlp.experts.gate_proj block_sparse_moe.experts.w1 "},
    {"ffn_up_exps", "mlp.experts.up_proj block_sparse_moe.experts.w3 "},
    {"ffn_gate_exps", "mlp.experts.gate_up_proj block_sparse_moe.experts.gate_up_proj block_sparse_moe.input_linear ",
     row_part::first_half},
    {"ffn_up_exps", "mlp.experts.gate_up_proj block_sparse_moe.experts.gate_up_proj block_sparse_moe.input_linear ",
     row_part::second_half},
    {"ffn_down_exps", "mlp.experts.down_proj block_sparse_moe.experts.w2 block_sparse_moe.experts.down_proj "
                      "block_sparse_moe.output_linear "},
    {"ffn_gate_inp_shexp", "mlp.shared_expert_gate "},
    {"ffn_gate_shexp", "mlp.shared_expert.gate_proj mlp.shared_experts.gate_proj "},
    {"ffn_up_shexp", "mlp.shared_expert.up_proj mlp.shared_experts.up_proj "},
    {"ffn_down_shexp", "mlp.shared_expert.down_proj mlp.shared_experts.down_proj "},
    {"post_ffw_norm", "post_feedforward_layernorm post_mlp_layernorm "},
    {"layer_output_norm", "output.LayerNorm output_layer_norm "},
};
// clang-format on

std::vector<std::string_view> split_at_dots(std::string_view name) {
  std::vector<std::string_view> words;
  for (std::size_t start = 0; start <= name.size(); start += words.back().size() + 1) {
    words.push_back(name.substr(start, name.find('.', start) - start));
  }
  return words;
}

/// Takes the ending off the words.
std::string take_ending(std::vector<std::string_view>& words) {
  const std::string_view last = words.back();
  if (last == "dt_bias") {
    words.back() = "dt";
    return ".bias";
  }
  const bool is_weight = last == "weight" || last == "gamma", is_bias = last == "bias" || last == "beta";
  if (words.size() == 1 || (!is_weight && !is_bias)) return "";
  words.pop_back();
  return is_weight ? ".weight" : ".bias";
}

struct architecture {
  std::string_view name;
  change makes = change::none;
};

// clang-format off
constexpr architecture architectures[] = {
    {"llama", change::interleaved}, {"granite", change::interleaved}, {"granitemoe", change::interleaved},
    {"olmo", change::interleaved}, {"smollm3", change::interleaved}, {"arcee", change::interleaved},
    {"gemma", change::plus_one}, {"gemma2", change::plus_one}, {"gemma3", change::plus_one},
    {"nemotron", change::plus_one},
    {"gptneox", change::heads_unfused}, {"bloom", change::heads_unfused}, {"falcon", change::heads_unfused},
    {"mamba", change::negative_exp}, {"mamba2", change::negative_exp},
    {"gpt2", change::transposed},
    {"qwen2"}, {"qwen2moe"}, {"qwen3"}, {"qwen3moe"}, {"phi2"}, {"phi3"}, {"olmo2"}, {"olmoe"}, {"starcoder"},
    {"starcoder2"}, {"stablelm"}, {"cohere2"}, {"glm4"}, {"exaone4"}, {"bert"}, {"t5"}, {"t5encoder"},
    {"command-r"}, {"seed_oss"}, {"ernie4_5"}, {"lfm2"}, {"apertus"},
};
// clang-format on

/// The form that a change gives this weight, if the change is made at its site. Meta's own checkpoints, which have `wq`
/// and `wk`, are in GGUF's order already.
std::optional<stored_form> form_at(change made, const tensor_set& gguf, const weight_name& name) {
  const std::int64_t heads = gguf_setting(gguf, "attention.head_count").value_or(0);
  const std::int64_t kv_heads = gguf_setting(gguf, "attention.head_count_kv").value_or(heads);
  const std::string& site = name.site;
  const bool is_weight = name.ending == ".weight";
  if (made == change::interleaved && site == "self_attn.q_proj") return stored_form{made, heads};
  if (made == change::interleaved && site == "self_attn.k_proj") return stored_form{made, kv_heads};
  if (made == change::heads_unfused && site.ends_with("query_key_value")) return stored_form{made, heads, kv_heads};
  if (made == change::plus_one && site.ends_with("norm") && is_weight) return stored_form{made};
  if (made == change::negative_exp && site.ends_with("A_log")) return stored_form{made};
  if (made == change::transposed && site.find(".c_") != std::string::npos && is_weight) return stored_form{made};
  return std::nullopt;
}

const architecture* find_architecture(std::string_view name) {
  const auto* const found = std::ranges::find(architectures, name, &architecture::name);
  return found == std::end(architectures) ? nullptr : found;
}

}  // namespace

bool stored_form::fits(const dims& shape) const {
  if (is == change::transposed) return shape.size() == 2;
  if (is != change::interleaved && is != change::heads_unfused) return true;
  if (shape.empty() || shape[0] == 0 || heads < 1 || kv_heads < 1) return false;
  if (is == change::interleaved) return shape[0] % (2 * heads) == 0;
  return heads % kv_heads == 0 && shape[0] % (heads + 2 * kv_heads) == 0;
}

dims stored_form::stored_shape(const dims& shape) const {
  return is == change::transposed ? dims{shape[1], shape[0]} : shape;
}

loaded_tensor stored_form::apply(const loaded_tensor& original) const {
  if (is == change::none) return original;
  if (is == change::transposed) return {original.view.transpose(0, 1), original.owner};
  if (is == change::plus_one) return mapped(original, [](float value) { return value + 1; });
  if (is == change::negative_exp) return mapped(original, [](float value) { return -std::exp(value); });
  return move_rows(*this, original, false);
}

loaded_tensor stored_form::undo(const loaded_tensor& stored) const {
  if (is == change::none || is == change::transposed) return apply(stored);
  if (is == change::plus_one) return mapped(stored, [](float value) { return value - 1; });
  if (is == change::negative_exp) return mapped(stored, [](float value) { return std::log(-value); });
  return move_rows(*this, stored, true);
}

std::string stored_form::text() const {
  if (is == change::none) return "";
  if (is == change::transposed) return "transposed";
  if (is == change::plus_one) return "plus one";
  if (is == change::negative_exp) return "as -exp of the reference";
  if (is == change::interleaved) return "with the two halves of each head's rows interleaved";
  return "as all of Q, then K, then V";
}

std::optional<weight_name> parse_checkpoint_name(std::string_view name) {
  std::vector<std::string_view> words = split_at_dots(name);
  weight_name parsed{.ending = take_ending(words)};
  std::span<const std::string_view> rest = words;
  while (rest.size() > 1 && std::ranges::count(wrappers, rest[0]) > 0) rest = rest.subspan(1);
  if (rest.size() > 1 && (rest[0] == "encoder" || rest[0] == "decoder")) {
    // BERT's layers are in an "encoder" too, but it has no other half.
    if (rest[1] != "layer") parsed.half = std::string(rest[0].substr(0, 3)) + '.';
    rest = rest.subspan(1);
  }
  if (rest.size() > 2 && std::ranges::count(layer_words, rest[0]) > 0 && whole_number(rest[1])) {
    parsed.layer = whole_number(rest[1]);
    rest = rest.subspan(2);
  }
  for (std::size_t at = 0; at < rest.size(); ++at) {
    const std::optional<std::int64_t> number = whole_number(rest[at]);
    if (number && !parsed.layer) return std::nullopt;
    if (number && at > 0 && rest[at - 1] == "experts") {
      parsed.expert = number;
      continue;
    }
    parsed.site.append(at == 0 ? "" : ".").append(rest[at]);
  }
  // Stacked experts are parameters of their own, with no ending.
  if (parsed.ending.empty() && parsed.site.ends_with("_proj")) parsed.ending = ".weight";
  return parsed;
}

std::string gguf_name(const weight_name& name, std::string_view gguf_site) {
  return formatted("{}{}{}{}", name.half, name.layer ? formatted("blk.{}.", *name.layer) : "", gguf_site, name.ending);
}

std::span<const gguf_site> gguf_sites(bool in_layer) {
  if (in_layer) return layer_sites;
  return outer_sites;
}

bool is_known_architecture(std::string_view architecture) { return find_architecture(architecture) != nullptr; }

std::vector<stored_form> forms_of(const tensor_set& gguf, const weight_name& name, const dims& shape) {
  const architecture* const known = find_architecture(architecture_of(gguf));
  std::vector<stored_form> forms = {{}};
  for (const change made :
       {change::transposed, change::interleaved, change::heads_unfused, change::plus_one, change::negative_exp}) {
    const std::optional<stored_form> form = form_at(made, gguf, name);
    if (!form || !form->fits(shape)) continue;
    if (known == nullptr) forms.push_back(*form);
    if (known != nullptr && known->makes == made) return {*form};
  }
  return forms;
}

}  // namespace kernelscope::diagnose::weights
