#pragma once

#include <set>

#include "diff/layout/arrangement.hpp"

namespace kernelscope::diagnose::match {

/// What a name gave the placeholders of a pattern.
struct bindings {
  std::map<std::string, std::int64_t> numbers;
  std::string rest;

  auto operator<=>(const bindings&) const = default;
};

/// A name in which "{n}" or "{n+1}" stands for a number, and one "*" for any text.
class name_pattern {
 public:
  /// Throws the cause as an `error`.
  explicit name_pattern(std::string_view text);

  std::optional<bindings> match(std::string_view name) const;
  /// The one name that it matches, if it has no placeholders.
  std::optional<std::string> literal() const;
  /// Its placeholders' names, and "*".
  std::set<std::string> placeholders() const;

 private:
  struct token {
    enum class kind : std::uint8_t { text, number, rest };
    kind is = kind::text;
    std::string text;
    std::int64_t offset = 0;
  };

  bool match_from(std::size_t first, std::string_view name, bindings& found) const;

  std::vector<token> tokens_;
};

/// One line of a map file.
struct rule {
  int line = 0;
  /// By side. Several are the parts of a fused tensor.
  std::vector<name_pattern> names[2];
  declared_layout declared;
  /// Globs of names to leave out, in a rule with no `names`.
  std::vector<std::string> ignored;
};

/// Throws with the file, the line and the cause.
std::vector<rule> read_rules(const std::string& path);

}  // namespace kernelscope::diagnose::match
