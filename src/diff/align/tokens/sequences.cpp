#include "diff/align/tokens/sequences.hpp"

#include <algorithm>
#include <deque>
#include <span>
#include <utility>

namespace kernelscope::diagnose::match {
namespace {

/// Of sequences that have no exact counterpart, at most this many pairs are weighed against each other.
constexpr std::size_t most_candidates = 1 << 20;
/// So many ids in a row do not agree by chance.
constexpr std::int64_t telling_tokens = 3;

struct sequence {
  /// The position of its first token. It is past 0 where the trace lacks, or cannot tell, what came before.
  std::int64_t start = 0;
  /// For each position, the token that was first fed there.
  indices tokens;
  /// For each position, whether the token came from outside, and not from the model.
  std::vector<bool> is_given;
  std::size_t last_feed = 0;
  /// Whether its last pass went on to the model's result.
  bool has_result = true;

  std::int64_t end() const { return start + std::ssize(tokens); }
  std::size_t at(std::int64_t position) const { return tokens[position - start]; }
};

/// A feed's real tokens, cut wherever a row ends or the next position does not follow.
std::vector<indices> stretches_of(const token_table& table, const token_list& list) {
  std::vector<indices> stretches;
  std::optional<std::int64_t> next;
  for (std::int64_t place = 0; place < std::ssize(list.tokens); ++place) {
    const token& one = table.tokens[list.tokens[place]];
    if (place % list.length == 0) next.reset();
    if (one.is_padding) continue;
    if (next != one.position) stretches.emplace_back();
    stretches.back().push_back(list.tokens[place]);
    next = one.position + 1;
  }
  return stretches;
}

class sequence_finder {
 public:
  explicit sequence_finder(token_table& table) : table_(table) {}

  std::vector<sequence> find() && {
    const auto last_name = [&](const forward_pass& pass) { return table_.side->entries[pass.end - 1].stem; };
    const forward_pass& longest =
        *std::ranges::max_element(table_.passes, {}, [](const forward_pass& pass) { return pass.end - pass.begin; });
    for (const forward_pass& pass : table_.passes) {
      pass_has_result_ = last_name(pass) == last_name(longest);
      for (const std::size_t feed : pass.feeds) add_feed(feed);
    }
    table_.sequence_count = sequences_.size();
    return std::move(sequences_);
  }

 private:
  std::int64_t start_of(const indices& stretch) const { return table_.tokens[stretch[0]].position; }

  void add_feed(std::size_t feed) {
    const std::vector<indices> stretches = stretches_of(table_, table_.lists[feed]);
    std::map<std::int64_t, std::size_t> claims;
    for (const indices& stretch : stretches) ++claims[start_of(stretch)];
    std::map<std::int64_t, std::deque<std::size_t>> continued;
    for (const auto& [start, count] : claims) continued[start] = take_waiting(start, count);

    indices from_zero;
    for (const indices& stretch : stretches) {
      std::deque<std::size_t>& open = continued[start_of(stretch)];
      std::size_t number = sequences_.size();
      if (start_of(stretch) == 0) {
        number = take_repeated(stretch).value_or(number);
        from_zero.push_back(number);
      } else if (!open.empty()) {
        number = open.front();
        open.pop_front();
      }
      extend(number, stretch, feed);
    }
    fed_whole_ = std::move(from_zero);
  }

  /// The sequences that `count` stretches go on with, in order: the latest that reach up to `start`. None if more have
  /// an equal claim, as when one sequence of a batch has ended.
  std::deque<std::size_t> take_waiting(std::int64_t start, std::size_t count) {
    indices& waiting = waiting_[start];
    std::erase_if(waiting, [&](std::size_t number) { return sequences_[number].end() != start; });
    const std::size_t left = waiting.size() - std::min(count, waiting.size());
    if (left > 0 && sequences_[waiting[left - 1]].last_feed == sequences_[waiting[left]].last_feed) return {};
    std::deque<std::size_t> taken(waiting.begin() + static_cast<std::ptrdiff_t>(left), waiting.end());
    waiting.resize(left);
    std::ranges::sort(taken);
    return taken;
  }

  /// Without a cache, each step feeds the last one's tokens again, and more.
  std::optional<std::size_t> take_repeated(const indices& stretch) {
    const auto id_of = [&](std::size_t index) { return table_.tokens[index].id; };
    const auto is_repeated = [&](std::size_t number) {
      const indices& earlier = sequences_[number].tokens;
      const bool is_longer = id_of(stretch[0]) ? stretch.size() > earlier.size() : stretch.size() == earlier.size() + 1;
      return is_longer && std::ranges::equal(earlier, std::span(stretch).first(earlier.size()), {}, id_of, id_of);
    };
    const auto found = std::ranges::find_if(fed_whole_, is_repeated);
    if (found == fed_whole_.end()) return std::nullopt;
    const std::size_t number = *found;
    fed_whole_.erase(found);
    return number;
  }

  void extend(std::size_t number, const indices& stretch, std::size_t feed) {
    if (number == sequences_.size()) sequences_.push_back({.start = start_of(stretch)});
    sequence& own = sequences_[number];
    // A model generates one token at a time, from the result of the pass before.
    const bool is_given = own.end() == 0 || start_of(stretch) + std::ssize(stretch) > own.end() + 1 || !own.has_result;
    for (const std::size_t index : stretch) {
      table_.tokens[index].sequence = number;
      if (table_.tokens[index].position == own.end()) own.tokens.push_back(index);
    }
    own.is_given.resize(own.tokens.size(), is_given);
    own.has_result = pass_has_result_;
    own.last_feed = feed;
    waiting_[own.end()].push_back(number);
  }

  token_table& table_;
  std::vector<sequence> sequences_;
  /// By the position that would come next, in the order in which they were last fed.
  std::map<std::int64_t, indices> waiting_;
  /// The sequences that the last feed held from position 0.
  indices fed_whole_;
  bool pass_has_result_ = true;
};

struct fed_side {
  token_table& table;
  std::vector<sequence> sequences = sequence_finder(table).find();

  std::optional<std::int64_t> id_at(const sequence& one, std::int64_t position) const {
    return table.tokens[one.at(position)].id;
  }
  /// Its start, then its ids. Empty unless all are known.
  std::vector<std::int64_t> spelling(const sequence& one) const {
    std::vector<std::int64_t> numbers{one.start};
    for (const std::size_t index : one.tokens) {
      if (!table.tokens[index].id) return {};
      numbers.push_back(*table.tokens[index].id);
    }
    return numbers;
  }
};

/// The positions that two sequences both have.
struct overlap {
  overlap(const fed_side& reference, const sequence& a, const fed_side& run, const sequence& b)
      : begin(std::max(a.start, b.start)), end(std::min(a.end(), b.end())), first_difference(begin) {
    for (; first_difference < end; ++first_difference) {
      const auto x = reference.id_at(a, first_difference), y = run.id_at(b, first_difference);
      if (x && y && x != y) break;
      equal_ids += x && y ? 1 : 0;
    }
  }

  std::int64_t begin, end, first_difference, equal_ids = 0;
};

/// Whether `one` has a token at `position` that `other` lacks, and then goes on as that does.
bool has_extra_token(const fed_side& side, const sequence& one, const fed_side& other_side, const sequence& other,
                     std::int64_t position) {
  if (position + telling_tokens >= one.end() || position + telling_tokens > other.end()) return false;
  for (std::int64_t next = position; next < position + telling_tokens; ++next) {
    if (side.id_at(one, next + 1) != other_side.id_at(other, next)) return false;
  }
  return true;
}

using partners = std::vector<std::optional<std::size_t>>;

/// For each of the run's sequences, the next of the reference's with exactly its ids.
partners equal_sequences(const fed_side& reference, const fed_side& run) {
  std::map<std::vector<std::int64_t>, indices> by_spelling;
  for (std::size_t number = reference.sequences.size(); number-- > 0;)
    by_spelling[reference.spelling(reference.sequences[number])].push_back(number);
  by_spelling.erase(std::vector<std::int64_t>());
  partners found;
  for (const sequence& one : run.sequences) {
    indices& equals = by_spelling[run.spelling(one)];
    found.push_back(equals.empty() ? std::nullopt : std::optional(equals.back()));
    if (!equals.empty()) equals.pop_back();
  }
  return found;
}

/// The others pair by the most equal ids, and then in order.
partners find_partners(const fed_side& reference, const fed_side& run) {
  partners found = equal_sequences(reference, run);
  std::vector<bool> taken(reference.sequences.size());
  indices open_run, open_reference;
  for (std::size_t number = 0; number < found.size(); ++number) {
    if (found[number]) taken[*found[number]] = true;
    if (!found[number]) open_run.push_back(number);
  }
  for (std::size_t number = 0; number < taken.size(); ++number) {
    if (!taken[number]) open_reference.push_back(number);
  }

  std::vector<std::tuple<std::int64_t, std::size_t, std::size_t>> candidates;
  const bool weighs_all = open_run.size() * open_reference.size() <= most_candidates;
  const bool are_alone = reference.sequences.size() == 1 && run.sequences.size() == 1;
  for (std::size_t place = 0; place < open_run.size(); ++place) {
    const std::size_t end = weighs_all ? open_reference.size() : std::min(place + 1, open_reference.size());
    for (std::size_t other = weighs_all ? 0 : place; other < end; ++other) {
      const std::size_t number = open_reference[other];
      const sequence &a = reference.sequences[number], &b = run.sequences[open_run[place]];
      const overlap both(reference, a, run, b);
      if (both.begin < both.end && (both.equal_ids > 0 || a.start == b.start || are_alone))
        candidates.emplace_back(-both.equal_ids, open_run[place], number);
    }
  }
  std::ranges::sort(candidates);
  for (const auto& [score, of_run, of_reference] : candidates) {
    if (found[of_run] || taken[of_reference]) continue;
    found[of_run] = of_reference;
    taken[of_reference] = true;
  }
  return found;
}

/// A token that is fed again gets the key of its first time.
void pass_keys_to_repeats(const fed_side& side) {
  for (token& one : side.table.tokens) {
    if (!one.is_padding) one.key = side.table.tokens[side.sequences[one.sequence].at(one.position)].key;
  }
}

/// Sides that were fed the same ids in the same order hold the same tokens, whatever positions the run gave them. A
/// wrong position is then compared, where it would otherwise pass for another sequence.
bool follow_ids(const fed_side& reference, const fed_side& run) {
  const auto real_tokens = [](const fed_side& side) {
    std::vector<token*> real;
    for (token& one : side.table.tokens) {
      if (!one.is_padding) real.push_back(&one);
    }
    return real;
  };
  const auto repeats = [](const fed_side& side, std::size_t fed) {
    for (const sequence& one : side.sequences) fed -= one.tokens.size();
    return fed > 0;
  };
  const std::vector<token*> expected = real_tokens(reference), actual = real_tokens(run);
  if (expected.size() != actual.size() && (repeats(reference, expected.size()) || repeats(run, actual.size())))
    return false;
  const std::size_t count = std::min(expected.size(), actual.size());
  for (std::size_t place = 0; place < count; ++place) {
    if (!actual[place]->id || actual[place]->id != expected[place]->id) return false;
  }
  for (std::size_t place = 0; place < count; ++place) actual[place]->key = expected[place]->key;
  return true;
}

}  // namespace

shared_tokens match_sequences(token_table& reference_table, token_table& run_table) {
  const fed_side reference{reference_table}, run{run_table};
  shared_tokens result;
  for (const sequence& one : reference.sequences) {
    for (const std::size_t index : one.tokens) reference.table.tokens[index].key = result.key_count++;
  }
  pass_keys_to_repeats(reference);
  if (follow_ids(reference, run)) return result;

  const partners found = find_partners(reference, run);
  for (std::size_t number = 0; number < found.size(); ++number) {
    if (!found[number]) continue;
    const sequence &a = reference.sequences[*found[number]], &b = run.sequences[number];
    const overlap both(reference, a, run, b);
    const std::int64_t differs = both.first_difference;
    const bool in_prompt = differs < both.end && a.is_given[differs - a.start] && b.is_given[differs - b.start];
    if (differs < both.end) {
      result.differences.push_back({a.at(differs), b.at(differs), in_prompt,
                                    has_extra_token(reference, a, run, b, differs),
                                    has_extra_token(run, b, reference, a, differs)});
    }
    for (std::int64_t position = both.begin; position < (in_prompt ? both.end : differs); ++position)
      run.table.tokens[b.at(position)].key = reference.table.tokens[a.at(position)].key;
  }
  pass_keys_to_repeats(run);
  return result;
}

}  // namespace kernelscope::diagnose::match
