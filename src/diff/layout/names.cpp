#include "diff/layout/names.hpp"

#include <algorithm>
#include <array>

#include "core/text.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// What wrappers put in front of a name: torch.compile, DistributedDataParallel, a model class around its body.
constexpr std::string_view wrapper_words[] = {"model", "module", "transformer", "orig", "mod", "base", "language"};
constexpr std::string_view layer_words[] = {"layers", "layer", "blocks", "block", "blk", "h", "l"};

struct fused_word {
  std::string_view whole;
  std::array<std::string_view, 3> parts;
};

constexpr fused_word fused_words[] = {
    {"qkv", {"q", "k", "v"}},    {"wqkv", {"wq", "wk", "wv"}},
    {"kv", {"k", "v"}},          {"qk", {"q", "k"}},
    {"gate up", {"gate", "up"}}, {"up gate", {"up", "gate"}},
    {"w 13", {"w 1", "w 3"}},    {"query key value", {"query", "key", "value"}},
};

/// Bytes outside ASCII count as letters, so that names in other scripts stay distinct.
bool is_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || (letter & 0x80) != 0;
}

}  // namespace

numbered_name split_numbers(std::string_view name) {
  numbered_name result;
  result.pattern.reserve(name.size());
  while (!name.empty()) {
    for (; !name.empty() && !is_digit(name[0]); name.remove_prefix(1)) {
      if (name[0] != '\0') result.pattern += name[0];
    }
    const std::string_view digits = name.substr(0, leading_digits(name));
    if (const auto number = whole_number(digits)) {
      result.pattern += '\0';
      result.numbers.push_back(*number);
    } else {
      result.pattern += digits;
    }
    name.remove_prefix(digits.size());
  }
  return result;
}

std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words;
  char previous = ' ';
  for (const char letter : name) {
    if (is_digit(letter) ? !is_digit(previous) : is_letter(letter) && !is_letter(previous)) words.emplace_back();
    if (is_digit(letter) && words.back() == "0") words.back().clear();
    if (is_digit(letter) || is_letter(letter)) {
      words.back() += letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    }
    previous = letter;
  }
  return words;
}

std::string normalised(std::string_view name) {
  std::vector<std::string> words = words_of(name);
  // A dot before it marks a hook's suffix. In "attn_output" the word is part of the name.
  if (words.size() > 1 && name.ends_with(".output")) words.pop_back();
  std::string result = " ";
  for (std::size_t index = 0; index < words.size(); ++index) {
    const bool last = index + 1 == words.size();
    if (!last && result.size() == 1 && std::ranges::count(wrapper_words, words[index]) > 0) continue;
    if (!last && is_digit(words[index + 1][0]) && std::ranges::count(layer_words, words[index]) > 0) continue;
    result += words[index] + ' ';
  }
  return result;
}

std::vector<std::string> part_names(const std::string& fused) {
  std::vector<std::string> names;
  for (const auto& [whole, parts] : fused_words) {
    if (fused.find(whole) == std::string::npos) continue;
    const std::size_t place = fused.rfind(' ' + std::string(whole) + ' ');
    if (place == std::string::npos) continue;
    for (const std::string_view part : parts) {
      if (!part.empty()) names.push_back(std::string(fused).replace(place + 1, whole.size(), part));
    }
    break;
  }
  return names;
}

}  // namespace kernelscope::diagnose::match
