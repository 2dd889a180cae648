#include "diff/weights/pair_weights.hpp"

#include <algorithm>
#include <mutex>
#include <set>
#include <tuple>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/weights/checkpoint.hpp"
#include "diff/weights/decoded_weight.hpp"
#include "diff/weights/gguf_layout.hpp"

namespace kernelscope::diagnose::weights {
namespace {

/// For an unknown architecture, the first layers vote on each role's form, so one that breaks the convention stands
/// out.
constexpr std::size_t voting_layers = 3;

struct source {
  const stored_tensor* tensor;
  weight_name name;
};

/// A tensor of the checkpoint, and the GGUF tensor that should hold it. That is null if the file lacks it.
struct claim {
  const source* from;
  const gguf_site* site;
  const stored_tensor* stored;
};

/// Keeps the latest tensor, so that a stack of experts is dequantised once and not once for each.
class latest_tensor {
 public:
  loaded_tensor read(const stored_tensor& stored) {
    const std::lock_guard lock(mutex_);
    if (stored_ != &stored) {
      values_ = stored.read();
      stored_ = &stored;
    }
    return values_;
  }

 private:
  std::mutex mutex_;
  const stored_tensor* stored_ = nullptr;
  loaded_tensor values_;
};

/// How far down a row's sources a site stands.
std::size_t place_among(std::string_view sources, const std::string& site) {
  return (' ' + std::string(sources)).find(' ' + site + ' ');
}

dims without_ones(const dims& shape) {
  dims longer;
  for (const std::int64_t length : shape) {
    if (length != 1) longer.push_back(length);
  }
  return longer;
}

bool holds_only_zeros(const stored_tensor& tensor) {
  return std::ranges::all_of(decoded_weight(tensor.read().view).values(), [](float value) { return value == 0; });
}

/// Pairs by GGUF's names, with the checkpoint as the reference. Both sets must outlive the result.
class gguf_pairer {
 public:
  gguf_pairer(const tensor_set& checkpoint, const tensor_set& gguf) : gguf_(gguf) {
    for (const stored_tensor& tensor : gguf.tensors) stored_[tensor.name] = &tensor;
    for (const stored_tensor& tensor : checkpoint.tensors) {
      if (const std::optional<weight_name> name = parse_checkpoint_name(tensor.name))
        sources_.push_back({&tensor, *name});
    }
  }

  weight_pairing pair() {
    for (const bool in_layer : {false, true}) {
      for (const gguf_site& site : gguf_sites(in_layer)) claim_site(site, in_layer);
    }
    tie_embeddings();
    if (is_known_architecture(architecture_of(gguf_)) && gguf_.warnings.empty() && !claims_.empty()) claim_missing();
    std::ranges::stable_sort(claims_, {}, [](const claim& each) {
      const weight_name& name = each.from->name;
      const std::int64_t outside = each.site->name.starts_with("output") ? INT64_MAX : -1;
      const bool is_last = name.half == "dec." || each.site->name == "output";
      return std::tuple(is_last, name.layer.value_or(outside), each.site, name.expert);
    });
    // Once for the votes, and once with them all.
    for (const claim& each : claims_) make_pair(each);
    result_ = {};
    for (const claim& each : claims_) result_.pairs.push_back(make_pair(each));
    return std::move(result_);
  }

 private:
  const stored_tensor* find_stored(const std::string& name) const {
    const auto found = stored_.find(name);
    return found == stored_.end() ? nullptr : found->second;
  }

  /// Gives each GGUF tensor at a site the likeliest of its sources that is still free.
  void claim_site(const gguf_site& site, bool in_layer) {
    std::multimap<std::size_t, const source*> likeliest_first;
    for (const source& each : sources_) {
      const std::size_t place = place_among(site.sources, each.name.site);
      if (place != std::string::npos && each.name.layer.has_value() == in_layer) likeliest_first.emplace(place, &each);
    }
    for (const auto& [place, from] : likeliest_first) {
      const stored_tensor* const stored = find_stored(gguf_name(from->name, site.name));
      if (stored == nullptr || (claimed_.contains(from) && site.part != row_part::second_half)) continue;
      if (!filled_.emplace(stored, from->name.expert).second) continue;
      claimed_.insert(from);
      claims_.push_back({from, &site, stored});
    }
  }

  /// Without `output`, llama.cpp uses `token_embd` in its place, and so does a checkpoint without a head. T5 lists its
  /// one embedding under each half too.
  void tie_embeddings() {
    const auto embedding = std::ranges::find(claims_, "token_embd", [](const claim& each) { return each.site->name; });
    if (embedding == claims_.end()) return;
    const claim tied = *embedding;
    const gguf_site* const head_site = &gguf_sites(false).back();
    const stored_tensor* const head = find_stored("output.weight");
    if (head != nullptr && filled_.emplace(head, std::nullopt).second) claims_.push_back({tied.from, head_site, head});
    for (const source& each : sources_) {
      if (claimed_.contains(&each) || each.name.layer || each.name.ending != ".weight") continue;
      const bool is_head = place_among(head_site->sources, each.name.site) != std::string::npos;
      if (is_head ? !gguf_.warnings.empty() : each.name.site != "embed_tokens") continue;
      claimed_.insert(&each);
      claims_.push_back({&each, is_head ? head_site : tied.site, tied.stored});
    }
  }

  /// A weight that GGUF has a name for must be there, unless leaving it out changes nothing.
  void claim_missing() {
    for (const source& each : sources_) {
      if (claimed_.contains(&each)) continue;
      // Of the sites that may hold it, the last is the usual one.
      const gguf_site* usual = nullptr;
      for (const gguf_site& site : gguf_sites(each.name.layer.has_value())) {
        if (place_among(site.sources, each.name.site) != std::string::npos) usual = &site;
      }
      if (usual == nullptr || find_stored(gguf_name(each.name, usual->name)) != nullptr) continue;
      if (each.name.ending != ".bias" || !holds_only_zeros(*each.tensor)) claims_.push_back({&each, usual, nullptr});
    }
  }

  /// Converters cut or pad a vocabulary at its end. RoBERTa's first positions are never used, and are dropped.
  void trim_rows(const claim& claimed, weight_pair& pair, weight_slice& of_stored) {
    const dims &ours = pair.reference().shape, &theirs = pair.run().shape;
    if (ours.size() != 2 || theirs.size() != 2 || ours[1] != theirs[1] || ours[0] == theirs[0]) return;
    const std::string_view site = claimed.site->name;
    const std::int64_t rows = std::min(ours[0], theirs[0]);
    const bool drops_first = site == "position_embd" && architecture_of(gguf_) == "bert" && ours[0] > rows;
    if (!drops_first && site != "token_embd" && site != "output") return;
    pair.slice = drops_first ? weight_slice{0, ours[0] - rows, ours[0]} : weight_slice{0, 0, rows};
    of_stored = {0, 0, rows};
    pair.layout = formatted("{} of {} rows", rows, std::max(ours[0], theirs[0]));
    result_.partly_compared.push_back(pair.run_name);
  }

  /// Returns the part of the stored tensor that is compared.
  weight_slice cut(const claim& claimed, weight_pair& pair) {
    weight_slice of_stored;
    const std::optional<std::int64_t> expert = claimed.from->name.expert;
    if (expert && pair.run().shape.size() > pair.reference().shape.size() && *expert < pair.run().shape[0]) {
      of_stored = {0, *expert, *expert + 1};
      pair.run_name += formatted("[{}]", *expert);
    }
    if (const int axis = pair.reference().shape.size() - 2; claimed.site->part != row_part::all && axis >= 0) {
      const std::int64_t half = pair.reference().shape[axis] / 2;
      const std::int64_t begin = claimed.site->part == row_part::first_half ? 0 : half;
      pair.slice = {axis, begin, begin + half};
      pair.layout = formatted("its rows {}..{}", begin, begin + half - 1);
    }
    trim_rows(claimed, pair, of_stored);
    return of_stored;
  }

  weight_pair make_pair(const claim& claimed) {
    const stored_tensor& original = *claimed.from->tensor;
    const stored_tensor& stored = claimed.stored == nullptr ? original : *claimed.stored;
    weight_pair pair{{.reference_name = original.name,
                      .run_name = stored.name,
                      .method = pair_method::name,
                      .reference_type = original.type,
                      .run_type = stored.type,
                      .reference_stored = &original,
                      .run_stored = claimed.stored}};
    if (claimed.stored == nullptr) {
      pair.run_name = gguf_name(claimed.from->name, claimed.site->name);
      pair.fault = {"mismatch", "missing", {}, formatted("The GGUF file has nothing for {}.", original.name)};
      return pair;
    }
    if (stored.name == "token_embd.weight" && claimed.site->name == "output")
      pair.reason = "tied, as there is no output";
    const weight_slice of_stored = cut(claimed, pair);
    pair.read_original = [&original, slice = pair.slice] {
      const loaded_tensor whole = original.read();
      return loaded_tensor{slice.of(whole.view), whole.owner};
    };
    const auto read_stored = [&stored, of_stored, latest = latest_] {
      const loaded_tensor whole = latest->read(stored);
      return loaded_tensor{of_stored.of(whole.view), whole.owner};
    };
    lay_out(claimed.from->name, of_stored.shape_of(stored.shape), read_stored, pair);
    return pair;
  }

  /// Sets the form, and either `read` or the fault in the shape.
  void lay_out(const weight_name& name, const dims& stored_shape, const std::function<loaded_tensor()>& read_stored,
               weight_pair& pair) {
    const dims shape = pair.slice.shape_of(pair.reference().shape);
    std::vector<stored_form> forms = forms_of(gguf_, name, shape);
    const dims expected = forms.front().stored_shape(shape);
    std::erase_if(forms, [&](const stored_form& form) {
      const dims ours = without_ones(form.stored_shape(shape));
      const bool is_folded_vector = ours.size() == 1 && ours[0] == element_count(stored_shape);
      return ours != without_ones(stored_shape) && !is_folded_vector;
    });
    pair.form_is_unknown = !is_known_architecture(architecture_of(gguf_));
    if (forms.empty()) {
      pair.fault = {"mismatch",
                    "shape",
                    {},
                    formatted("GGUF should hold it as {}, and has {}.", to_string(expected), to_string(stored_shape))};
      return;
    }
    const auto reader = [&](const stored_form& form) {
      return [form, read_stored, stored_shape, read_original = pair.read_original] {
        const loaded_tensor changed = form.apply(read_original());
        return pair_values{{changed.view.reshape(stored_shape), changed.owner}, read_stored()};
      };
    };
    std::vector<stored_form::change>& votes = votes_[name.half + name.site + name.ending];
    if (forms.size() > 1 && votes.size() < voting_layers) {
      votes.push_back(
          std::ranges::min(forms, {}, [&](const stored_form& form) { return distance(reader(form)()); }).is);
    }
    pair.form =
        std::ranges::max(forms, {}, [&](const stored_form& form) { return std::ranges::count(votes, form.is); });
    if (!pair.form.text().empty()) pair.layout = "stored " + pair.form.text();
    pair.shape = stored_shape;
    pair.read = reader(pair.form);
  }

  static double distance(const pair_values& values) {
    const decoded_weight ours(values.reference.view), theirs(values.run.view);
    double sum = 0;
    for (std::size_t at = 0; at < ours.values().size(); ++at) sum += std::abs(ours.values()[at] - theirs.values()[at]);
    return sum;
  }

  const tensor_set& gguf_;
  std::map<std::string, const stored_tensor*> stored_;
  std::vector<source> sources_;
  std::vector<claim> claims_;
  std::set<const source*> claimed_;
  std::set<std::pair<const stored_tensor*, std::optional<std::int64_t>>> filled_;
  std::map<std::string, std::vector<stored_form::change>> votes_;
  std::shared_ptr<latest_tensor> latest_ = std::make_shared<latest_tensor>();
  weight_pairing result_;
};

void swap_sides(weight_pair& pair) {
  std::swap(pair.reference_name, pair.run_name);
  std::swap(pair.reference_type, pair.run_type);
  std::swap(pair.reference_stored, pair.run_stored);
  pair.read_original = nullptr;
  if (!pair.read) return;
  pair.read = [read = std::move(pair.read)] {
    const pair_values values = read();
    return pair_values{values.run, values.reference};
  };
}

/// A file's order is not one of execution.
tensor_set unpaired_part(const tensor_set& set, const std::set<const stored_tensor*>& paired) {
  tensor_set rest{.path = set.path, .format = set.format};
  for (const stored_tensor& tensor : set.tensors) {
    if (!paired.contains(&tensor)) rest.tensors.push_back(tensor);
  }
  return rest;
}

}  // namespace

paired_weights::paired_weights(const tensor_set& reference, const tensor_set& run, const pairing_options& options)
    : reference_(whole_checkpoint(reference)), run_(whole_checkpoint(run)) {
  if (options.map_file.empty()) pair_by_gguf_names();
  pair_the_rest(options);
}

void paired_weights::pair_by_gguf_names() {
  const bool reference_is_gguf = !architecture_of(reference_).empty(), run_is_gguf = !architecture_of(run_).empty();
  if (reference_is_gguf == run_is_gguf) return;
  static_cast<weight_pairing&>(*this) =
      (run_is_gguf ? gguf_pairer(reference_, run_) : gguf_pairer(run_, reference_)).pair();
  if (reference_is_gguf) std::ranges::for_each(pairs, swap_sides);
}

void paired_weights::pair_the_rest(const pairing_options& options) {
  std::set<const stored_tensor*> paired;
  for (const weight_pair& pair : pairs) paired.insert({pair.reference_stored, pair.run_stored});
  reference_rest_ = unpaired_part(reference_, paired);
  run_rest_ = unpaired_part(run_, paired);
  const bool is_conversion = architecture_of(reference_) != architecture_of(run_);

  pairing rest = pair_tensors(reference_rest_, run_rest_, options);
  for (const unpaired_tensor& tensor : rest.only_in_reference) only_in_reference.push_back(tensor.name);
  for (const unpaired_tensor& tensor : rest.only_in_run) only_in_run.push_back(tensor.name);
  for (tensor_pair& pair : rest.pairs) {
    // Weights that lie side by side have nothing to do with each other.
    if (pair.method == pair_method::order || (pair.method == pair_method::only_tensor && !paired.empty())) {
      only_in_reference.push_back(pair.reference_name);
      only_in_run.push_back(pair.run_name);
      continue;
    }
    const bool is_unknown = is_conversion && pair.method != pair_method::map;
    pairs.push_back({std::move(pair), {}, {}, is_unknown});
  }
  partly_compared.insert(partly_compared.end(), rest.partly_compared.begin(), rest.partly_compared.end());
  notes.insert(notes.end(), rest.notes.begin(), rest.notes.end());
}

}  // namespace kernelscope::diagnose::weights
