#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kernelscope::diagnose::match {

struct numbered_name {
  /// The name with a NUL in place of each number.
  std::string pattern;
  std::vector<std::int64_t> numbers;
};

numbered_name split_numbers(std::string_view name);

/// In lower case, split at punctuation and around numbers, which lose their leading zeros.
std::vector<std::string> words_of(std::string_view name);

/// One spelling for names such as "model.layers.3.mlp.output" and "Blk_03/MLP". It knows no synonyms for operations:
/// "attention" is the context in one engine and the projected output in the next.
std::string normalised(std::string_view name);

/// For a normalised name that says it is fused, the names of its parts: "qkv proj" gives "q proj", "k proj", "v proj".
std::vector<std::string> part_names(const std::string& fused);

}  // namespace kernelscope::diagnose::match
