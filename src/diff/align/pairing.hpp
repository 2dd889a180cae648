#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernelscope/load.hpp"

namespace kernelscope::diagnose {

/// `done` of `total` parts of a stage are finished. It may be called from several threads at once.
using progress_callback = std::function<void(std::string_view stage, std::int64_t done, std::int64_t total)>;

struct pairing_options {
  /// The path of a file of rules, which override everything else. Empty for none.
  std::string map_file;
  /// Guess nothing: pair only by rule and name, and reconcile only shapes that hold the same elements.
  bool exact = false;
  progress_callback progress;
};

enum class pair_method : std::uint8_t {
  map,              ///< A rule says so.
  name,             ///< The names are equal.
  normalised_name,  ///< The names are equal but for spelling: case, separators, a common prefix.
  values,           ///< The values agree.
  role,             ///< Tensors with such names are paired in other layers or steps.
  order,            ///< Both lie between the same paired neighbours.
  only_tensor,      ///< Each side has one tensor.
};

/// The enumerator's name, as JSON spells it.
const char* to_string(pair_method method);

/// Two host views of one shape.
struct pair_values {
  loaded_tensor reference, run;
};

/// A fault in how a tensor is shaped or spread over ranks, which a comparison of `pair_values` would miss or misname.
struct structural_fault {
  /// One of the report's patterns.
  std::string pattern;
  /// "shape", "replicas_disagree", "same_shard", "reduced_twice", "missing_rank", "tokens".
  std::string kind;
  std::optional<int> rank;
  /// One line for a person. It may hold users' text.
  std::string evidence;
};

struct tensor_pair {
  /// Parts that are compared as one are joined: "q + k + v". Several pairs may share a name, as decode steps do.
  std::string reference_name, run_name;
  pair_method method = pair_method::name;
  /// Pairs that do the same job in other layers or steps share this number. Numbers are dense, from 0.
  int role = 0;
  /// Whether the pair, or its layout, rests on neither a rule, the names nor agreeing values.
  bool guessed = false;
  /// For a person, and empty when the names are equal: "as in 5 other layers".
  std::string reason;
  /// For a person, and empty when nothing was done: "split along axis 2 over 8 ranks", "3 padding rows ignored".
  std::string layout;

  dtype reference_type = dtype::f32, run_type = dtype::f32;
  /// As stored, or the first of the shards. If either is a summary, each stands for its whole side and `read` throws.
  const stored_tensor* reference_stored = nullptr;
  const stored_tensor* run_stored = nullptr;
  /// How many rows each side declares to be no padding, as it spells that. Null if it does not, or if its first axis is
  /// not the one that is compared.
  const std::string* reference_valid_rows = nullptr;
  const std::string* run_valid_rows = nullptr;

  /// The shape of what `read` gives. Its axes are the reference's.
  dims shape;
  /// Safe to call from several threads. It copies only to join shards or parts, and a sum over ranks comes as f32 or
  /// f64, whatever `run_type` is. Empty if and only if there is a `fault` that leaves nothing to compare.
  std::function<pair_values()> read;
  /// How many partial sums, each rounded to `run_type`, were added to give the run's values.
  int summed_ranks = 1;

  /// The rank that all the run's values come from, in a run of several ranks.
  std::optional<int> rank;
  /// What `ranks_holding` asks for shards and partial sums.
  std::function<std::vector<int>(const dims& begin, const dims& end)> holders;
  /// Holds whatever the values say. Like any fault, it may be inherited from an earlier one.
  std::optional<structural_fault> fault;

  /// A weight that only one side has stands for both.
  const stored_tensor& reference() const { return *(reference_stored != nullptr ? reference_stored : run_stored); }
  const stored_tensor& run() const { return *(run_stored != nullptr ? run_stored : reference_stored); }
};

/// The ranks, in order, that hold the box [begin, end) of the compared shape. For partial sums, the one that the
/// error in that box follows, if there is one. Empty in a run of one rank, and for replicas that agree.
std::vector<int> ranks_holding(const tensor_pair& pair, const dims& begin, const dims& end);

struct unpaired_tensor {
  std::string name;
  dtype type = dtype::f32;
  dims shape;
};

struct pairing {
  /// In the run's execution order, or in the reference's if only that is known.
  std::vector<tensor_pair> pairs;
  std::vector<unpaired_tensor> only_in_reference, only_in_run;
  /// The names of tensors that have rows which the other side's steps leave out.
  std::vector<std::string> partly_compared;
  /// What a person should know, such as a rule that matched nothing. The sets' own warnings are not repeated.
  std::vector<std::string> notes;
  /// Whether each side has tokens that the other was not fed, so that they could not be compared.
  bool fed_other_tokens = false;
  bool order_is_guess = false;
  /// The number of ranks in the run.
  int ranks = 1;
};

/// Both sets must outlive the result. Throws for a bad map file, or if values that it needs cannot be read.
pairing pair_tensors(const tensor_set& reference, const tensor_set& run, const pairing_options& options = {});

}  // namespace kernelscope::diagnose
