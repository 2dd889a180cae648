// Aligning gives two views of one shape. To learn which elements of the reference they stand for, the reference is read
// once more, with each element's number in place of its value.

#include <algorithm>
#include <numeric>
#include <set>
#include <unordered_map>

#include "backend/cpu/decode.hpp"
#include "diff/measure/observe.hpp"
#include "diff/measure/summaries.hpp"
#include "io/json.hpp"
#include "io/unchanged.hpp"
#include "kernelscope/replay.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope {
namespace diagnose {
namespace {

std::vector<double> values_of(const tensor_view& tensor) {
  std::vector<double> values(tensor.size());
  if (!values.empty()) cpu::decode(collapse(tensor), 0, tensor.size(), values.data());
  return values;
}

/// A set whose tensors can give the numbers of their elements, counted through the whole set.
class numbered_set {
 public:
  explicit numbered_set(tensor_set loaded) : set(std::move(loaded)), firsts_{0} {
    for (std::size_t index = 0; index < set.tensors.size(); ++index) {
      stored_tensor& tensor = set.tensors[index];
      firsts_.push_back(firsts_.back() + element_count(tensor.shape));
      tensor.read = [this, index, values = tensor.read] { return gives_numbers ? numbers_of(index) : values(); };
    }
  }
  numbered_set(const numbered_set&) = delete;
  numbered_set& operator=(const numbered_set&) = delete;

  std::int64_t first_of(std::size_t index) const { return firsts_[index]; }
  std::set<std::size_t> holders_of(const std::vector<double>& numbers) const {
    std::set<std::size_t> holders;
    std::size_t last = 0;
    for (const double each : numbers) {
      const auto number = static_cast<std::int64_t>(each);
      if (!holders.empty() && number >= firsts_[last] && number < firsts_[last + 1]) continue;
      last = std::ranges::upper_bound(firsts_, number) - firsts_.begin() - 1;
      holders.insert(last);
    }
    return holders;
  }

  tensor_set set;
  /// From then on, only one thread may read.
  bool gives_numbers = false;

 private:
  /// The steps of a run each ask for the same tensor, so the last one is kept.
  loaded_tensor numbers_of(std::size_t index) {
    if (!kept_ || kept_index_ != index) {
      kept_ = std::make_shared<std::vector<double>>(firsts_[index + 1] - firsts_[index]);
      std::iota(kept_->begin(), kept_->end(), static_cast<double>(firsts_[index]));
      kept_index_ = index;
    }
    return {view(kept_->data(), set.tensors[index].shape).on(device::host()), kept_};
  }

  std::vector<std::int64_t> firsts_;
  std::shared_ptr<std::vector<double>> kept_;
  std::size_t kept_index_ = 0;
};

using attribute_map = std::map<std::string, std::string>;

std::vector<std::string> list_in(const attribute_map& attributes, const std::string& key) {
  const auto found = attributes.find(key);
  if (found == attributes.end()) return {};
  return found->second.starts_with('[') ? io::parse_json_strings(found->second) : std::vector{found->second};
}

/// Finds the formats that went into a tensor of the run since the last ones that have a counterpart.
class format_search {
 public:
  format_search(const tensor_set& run, const pairing& paired) : run_(run) {
    for (std::size_t at = 0; at < run.tensors.size(); ++at) places_.emplace(run.tensors[at].name, at);
    for (const tensor_pair& pair : paired.pairs) paired_.insert(pair.run_name);
  }

  void add_to(detail::counterpart& found, const tensor_pair& pair) const {
    add_own(found, pair.run().attributes);
    const auto place = places_.find(pair.run_name);
    if (place == places_.end()) return;
    std::set<std::size_t> visited;
    for (std::vector<std::size_t> open{place->second}; !open.empty();) {
      const std::vector<std::size_t> inputs = inputs_of(open.back());
      open.pop_back();
      for (const std::size_t input : inputs) {
        if (paired_.contains(run_.tensors[input].name) || !visited.insert(input).second) continue;
        add_own(found, run_.tensors[input].attributes);
        open.push_back(input);
      }
    }
  }

 private:
  static void add_own(detail::counterpart& found, const attribute_map& attributes) {
    const auto add_new = [&](const char* key, std::vector<std::string>& known) {
      for (std::string& item : list_in(attributes, key)) {
        if (std::ranges::count(known, item) == 0) known.push_back(std::move(item));
      }
    };
    add_new(io::trace_key::precision, found.precisions);
    add_new(io::trace_key::weights, found.weights);
  }

  /// Without edges, the tensor before it.
  std::vector<std::size_t> inputs_of(std::size_t at) const {
    const attribute_map& attributes = run_.tensors[at].attributes;
    if (!attributes.contains(io::trace_key::inputs) && at > 0) return {at - 1};
    std::vector<std::size_t> inputs;
    for (const std::string& name : list_in(attributes, io::trace_key::inputs)) {
      if (const auto place = places_.find(name); place != places_.end()) inputs.push_back(place->second);
    }
    return inputs;
  }

  const tensor_set& run_;
  std::unordered_map<std::string, std::size_t> places_;
  std::set<std::string> paired_;
};

diff_tensor describe(const tensor_pair& pair, const observation& seen, const stored_tensor& reference) {
  diff_tensor about{pair.run_name, reference.name, pair.rank, reference.shape, reference.type, pair.run_type};
  about.precision = seen.format.name;
  about.error = seen.measured.levels[typical_row];
  about.paired_by = to_string(pair.method);
  about.pairing_guessed = pair.guessed;
  about.pairing_detail = pair.reason + (pair.reason.empty() || pair.layout.empty() ? "" : "; ") + pair.layout;
  about.source = attribute(pair, io::trace_key::source);
  return about;
}

diff_report begin_report(const tensor_set& run, const pairing& paired) {
  diff_report report{.run_path = run.path};
  report.incomplete = run.attributes.contains(io::trace_key::incomplete);
  report.warnings = run.warnings;
  for (const unpaired_tensor& tensor : paired.only_in_reference) report.only_in_reference.push_back(tensor.name);
  for (const unpaired_tensor& tensor : paired.only_in_run) report.only_in_run.push_back(tensor.name);
  for (const std::string& note : paired.notes) report.notes.push_back({"pairing", "", note});
  return report;
}

/// The tensors of the reference that a pair has elements of, once the reference gives numbers.
std::set<std::size_t> holders_of(const numbered_set& reference, const tensor_pair& pair) {
  if (pair.read) return reference.holders_of(values_of(read_valid(pair).reference.view));
  const std::vector<stored_tensor>& tensors = reference.set.tensors;
  const auto named = std::ranges::find(tensors, pair.reference_name, &stored_tensor::name);
  if (named == tensors.end()) return {};
  return {static_cast<std::size_t>(named - tensors.begin())};
}

}  // namespace
}  // namespace diagnose

namespace detail {

struct counterparts::state {
  state(const std::string& reference_path, const std::string& run_path)
      : reference(load(reference_path)), run(load(run_path)) {}

  diagnose::numbered_set reference;
  tensor_set run;
  diagnose::pairing paired;
  diff_report begun;
  /// For each counterpart, the reference's tensor and the pairs that hold its parts.
  std::vector<counterpart> all;
  std::vector<std::pair<std::size_t, std::vector<std::size_t>>> parts;
};

counterparts::counterparts(const std::string& reference, const std::string& run, const std::string& map)
    : state_(std::make_unique<state>(reference, run)) {
  using namespace diagnose;
  const io::change_watch watch;
  state& self = *state_;
  self.paired = pair_tensors(self.reference.set, self.run, {.map_file = map});
  std::erase_if(self.paired.pairs, is_summarised);
  self.begun = begin_report(self.run, self.paired);
  const std::vector<tensor_pair>& pairs = self.paired.pairs;
  const std::vector<observation> seen = observe_all(pairs, false, "pairing", {});

  self.reference.gives_numbers = true;
  std::map<std::size_t, std::vector<std::size_t>> parts;
  for (std::size_t at = 0; at < pairs.size(); ++at) {
    for (const std::size_t holder : diagnose::holders_of(self.reference, pairs[at])) parts[holder].push_back(at);
  }
  self.parts.assign(parts.begin(), parts.end());

  const format_search formats(self.run, self.paired);
  for (const auto& [holder, members] : self.parts) {
    counterpart& found = self.all.emplace_back();
    found.about = describe(pairs[members.front()], seen[members.front()], self.reference.set.tensors[holder]);
    for (const std::size_t at : members) {
      formats.add_to(found, pairs[at]);
      found.has_values = found.has_values || pairs[at].read;
      if (!pairs[at].fault || !found.faults.empty()) continue;
      const structural_fault& fault = *pairs[at].fault;
      found.faults.push_back({fault.pattern, {fault.evidence}, {}, {{"kind", fault.kind}}});
      if (fault.rank) found.about.rank = fault.rank;
    }
  }
  watch.check();
}

counterparts::~counterparts() = default;

const std::vector<counterpart>& counterparts::all() const { return state_->all; }
const diff_report& counterparts::begun() const { return state_->begun; }
bool counterparts::fed_other_tokens() const { return state_->paired.fed_other_tokens; }

void counterparts::read(std::size_t index, double* values, bool* present) const {
  using namespace diagnose;
  const io::change_watch watch;
  const auto& [holder, members] = state_->parts.at(index);
  const std::int64_t first = state_->reference.first_of(holder), end = state_->reference.first_of(holder + 1);
  for (const std::size_t member : members) {
    const tensor_pair& pair = state_->paired.pairs[member];
    if (!pair.read) continue;
    const pair_values both = read_valid(pair);
    const std::vector<double> numbers = values_of(both.reference.view), theirs = values_of(both.run.view);
    for (std::size_t at = 0; at < numbers.size(); ++at) {
      const auto number = static_cast<std::int64_t>(numbers[at]);
      if (number < first || number >= end) continue;
      values[number - first] = theirs[at];
      present[number - first] = true;
    }
  }
  watch.check();
}

}  // namespace detail
}  // namespace kernelscope
