#include "diff/match/rule.hpp"

#include <algorithm>

#include "core/format.hpp"
#include "core/text.hpp"
#include "io/formats/text/encoding.hpp"
#include "io/refusal.hpp"
#include "io/source.hpp"
#include "io/unchanged.hpp"

namespace kernelscope::diagnose::match {
namespace {

constexpr std::uint64_t most_bytes = std::uint64_t{64} << 20;
constexpr std::size_t most_tokens = 64;

struct word {
  std::string text;
  bool quoted = false;

  bool is(std::string_view keyword) const { return !quoted && text == keyword; }
};

[[noreturn]] void reject(const std::string& cause) { throw error("rule", cause); }

/// Splits at blanks, up to a comment. Backslashes stay, for `name_pattern` to read.
std::vector<word> split_words(std::string_view line) {
  std::vector<word> words;
  constexpr std::string_view blanks = " \t";
  for (auto start = line.find_first_not_of(blanks); start < line.size() && line[start] != '#';
       start = line.find_first_not_of(blanks, start)) {
    word& next = words.emplace_back(word{{}, line[start] == '"'});
    start += next.quoted ? 1 : 0;
    const std::string_view ends = next.quoted ? "\"" : blanks;
    for (; start < line.size() && ends.find(line[start]) == std::string_view::npos; ++start) {
      if (line[start] == '\\' && start + 1 < line.size()) next.text += line[start++];
      next.text += line[start];
    }
    if (next.quoted && start++ == line.size()) reject("a quote is not closed");
  }
  return words;
}

using cursor = std::vector<word>::const_iterator;

std::vector<name_pattern> read_names(cursor& next, cursor end) {
  std::vector<name_pattern> names;
  while (true) {
    if (next == end || next->is("=") || next->is("+") || next->is("|")) reject("a name is missing");
    names.emplace_back((next++)->text);
    if (next == end || !next->is("+")) return names;
    ++next;
  }
}

declared_layout read_layout(cursor next, cursor end) {
  declared_layout layout;
  for (; next != end; ++next) {
    if (next->is("transposed")) {
      layout.transposed = true;
    } else if (next->is("replicated") || next->is("sum")) {
      layout.spread = next->is("sum") ? spread_kind::summed : spread_kind::replicated;
    } else if (next->is("split")) {
      ++next;
      const bool negative = next != end && next->text.starts_with('-');
      const auto axis = next == end ? std::nullopt : whole_number(next->text.substr(negative ? 1 : 0));
      if (!axis || *axis > max_rank) reject("split needs an axis, as in \"split 0\" or \"split -1\"");
      layout.spread = spread_kind::split;
      layout.axis = static_cast<int>(negative ? -*axis : *axis);
    } else {
      reject(formatted("\"{}\" is not a layout; expected transposed, replicated, sum or split AXIS",
                       printable(next->text)));
    }
  }
  return layout;
}

rule read_rule(const std::vector<word>& words) {
  rule result;
  auto next = words.begin();
  if (next->is("ignore") && std::ranges::none_of(words, [](const word& one) { return one.is("="); })) {
    for (++next; next != words.end(); ++next) result.ignored.push_back(next->text);
    if (result.ignored.empty()) reject("ignore needs a name");
    return result;
  }
  result.names[0] = read_names(next, words.end());
  if (next == words.end() || !next->is("=")) {
    reject("expected \"REFERENCE_NAME = RUN_NAME\", with blanks around the \"=\" and quotes around a name with blanks");
  }
  result.names[1] = read_names(++next, words.end());
  if (next != words.end() && !next->is("|")) reject(formatted("unexpected \"{}\"", printable(next->text)));
  if (next != words.end()) result.declared = read_layout(next + 1, words.end());

  if (result.names[0].size() > 1 && result.names[1].size() > 1) reject("only one side may have several parts");
  for (const auto& side : result.names) {
    for (const name_pattern& name : side) {
      if (name.placeholders() != result.names[0][0].placeholders()) reject("the names have different placeholders");
    }
  }
  return result;
}

}  // namespace

name_pattern::name_pattern(std::string_view text) {
  while (!text.empty()) {
    if (tokens_.size() == most_tokens) reject("a name has too many placeholders");
    if (text[0] == '*') {
      if (std::ranges::count(tokens_, token::kind::rest, &token::is) > 0) reject("a name may have only one \"*\"");
      tokens_.push_back({token::kind::rest, "*"});
      text.remove_prefix(1);
    } else if (text[0] == '{') {
      const std::size_t close = text.find('}');
      if (close == std::string_view::npos) reject("a \"{\" is not closed");
      const std::string_view inside = text.substr(1, close - 1);
      const std::size_t sign = std::min(inside.find_first_of("+-"), inside.size());
      const auto offset = sign == inside.size() ? 0 : whole_number(inside.substr(sign + 1));
      if (sign == 0 || !offset) reject(formatted("expected {{n}}, {{n+1}} or {{n-1}}, not {{{}}}", printable(inside)));
      const bool negative = sign < inside.size() && inside[sign] == '-';
      tokens_.push_back({token::kind::number, std::string(inside.substr(0, sign)), negative ? -*offset : *offset});
      text.remove_prefix(close + 1);
    } else {
      if (text[0] == '\\' && text.size() > 1) text.remove_prefix(1);
      if (tokens_.empty() || tokens_.back().is != token::kind::text) tokens_.emplace_back();
      tokens_.back().text += text[0];
      text.remove_prefix(1);
    }
  }
}

bool name_pattern::match_from(std::size_t first, std::string_view name, bindings& found) const {
  for (std::size_t index = first; index < tokens_.size(); ++index) {
    const token& next = tokens_[index];
    if (next.is == token::kind::text) {
      if (!name.starts_with(next.text)) return false;
      name.remove_prefix(next.text.size());
    } else if (next.is == token::kind::number) {
      const auto number = whole_number(name.substr(0, leading_digits(name)));
      if (!number) return false;
      const std::int64_t value = *number - next.offset;
      if (found.numbers.try_emplace(next.text, value).first->second != value) return false;
      name.remove_prefix(leading_digits(name));
    } else {
      for (std::size_t length = 0; length <= name.size(); ++length) {
        bindings attempt = found;
        if (!match_from(index + 1, name.substr(length), attempt)) continue;
        found = {std::move(attempt.numbers), std::string(name.substr(0, length))};
        return true;
      }
      return false;
    }
  }
  return name.empty();
}

std::optional<bindings> name_pattern::match(std::string_view name) const {
  bindings found;
  return match_from(0, name, found) ? std::optional(std::move(found)) : std::nullopt;
}

std::optional<std::string> name_pattern::literal() const {
  if (tokens_.size() != 1 || tokens_[0].is != token::kind::text) return std::nullopt;
  return tokens_[0].text;
}

std::set<std::string> name_pattern::placeholders() const {
  std::set<std::string> names;
  for (const token& one : tokens_) {
    if (one.is != token::kind::text) names.insert(one.text);
  }
  return names;
}

std::vector<rule> read_rules(const std::string& path) {
  const io::source_ptr file = io::within(path, [&] { return io::open_file(path); });
  if (file->size() > most_bytes) fail("map", "{}: over the limit of {} MiB", printable(path), most_bytes >> 20);
  const auto decode = [&] { return io::within(path, [&] { return io::decode_text(file->hold().bytes); }); };
  const std::string content = io::while_unchanged(decode);
  if (content.find('\0') != std::string::npos) fail("map", "{}: not text; save it as UTF-8", printable(path));

  std::vector<rule> rules;
  std::string_view text = content;
  for (int line = 1; !text.empty(); ++line) {
    try {
      const std::vector<word> words = split_words(io::take_line(text));
      if (!words.empty()) rules.emplace_back(read_rule(words)).line = line;
    } catch (const error& cause) {
      fail("map", "{}:{}: {}", printable(path), line, std::string_view(cause.what()).substr(sizeof "rule:"));
    }
  }
  return rules;
}

}  // namespace kernelscope::diagnose::match
