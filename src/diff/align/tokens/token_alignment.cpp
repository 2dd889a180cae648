#include "diff/align/tokens/token_alignment.hpp"

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/align/tokens/token_wording.hpp"

namespace kernelscope::diagnose::match {
namespace {

constexpr const char* side_names[] = {"reference", "run"};
constexpr std::int64_t padding_key = -1;

/// The shape of a pass's batch, and its keys. Empty if it has no tokens, or some that the other side lacks.
std::vector<std::int64_t> batch_of(const token_table& side, const forward_pass& pass) {
  std::vector<std::int64_t> batch;
  for (const std::size_t feed : pass.feeds) {
    batch.push_back(side.lists[feed].batch);
    for (const std::size_t index : side.lists[feed].tokens) {
      const token& one = side.tokens[index];
      if (!one.key && !one.is_padding) return {};
      batch.push_back(one.key ? static_cast<std::int64_t>(*one.key) : padding_key);
    }
  }
  return batch;
}

/// The real tokens that the other side lacks.
indices lone_tokens(const token_table& side, const token_table& other, std::size_t key_count) {
  std::vector<bool> held(key_count);
  for (const token& one : other.tokens) {
    if (one.key) held[*one.key] = true;
  }
  indices lone;
  for (std::size_t index = 0; index < side.tokens.size(); ++index) {
    const token& one = side.tokens[index];
    if (!one.is_padding && !(one.key && held[*one.key])) lone.push_back(index);
  }
  std::ranges::stable_sort(lone, {}, [&](std::size_t index) { return side.tokens[index].sequence; });
  return lone;
}

/// The names of what holds only some of its pass's tokens.
std::set<std::string_view> names_with_picked_rows(const token_table& side) {
  std::set<std::string_view> names;
  for (std::size_t index = 0; index < side.list_of.size(); ++index) {
    const std::optional<std::size_t> list = side.list_of[index];
    if (!list || side.lists[*list].tokens.empty()) continue;
    const indices& held = side.lists[*list].tokens;
    if (held.size() < side.lists[side.tokens[held[0]].feed].tokens.size()) names.insert(side.side->entries[index].stem);
  }
  return names;
}

}  // namespace

token_alignment::token_alignment(const matching& recorded, bool exact) : recorded_(recorded) {
  std::array tables{read_tokens(recorded.side(reference_side)), read_tokens(recorded.side(run_side))};
  for (const std::size_t which : {reference_side, run_side}) {
    if (!tables[which].problem.empty()) {
      notes_.push_back(
          formatted("the {}'s positions or mask cannot be used: {}", side_names[which], tables[which].problem));
    }
    if (!exact && tables[which].tokens.empty() && !tables[1 - which].tokens.empty())
      borrow_tokens(tables[which], tables[1 - which]);
  }
  for (const std::size_t which : {reference_side, run_side}) {
    if (tables[which].padding_count() == 0 || !tables[1 - which].tokens.empty()) continue;
    notes_.push_back(formatted("the {} has padding, but the {} does not say where its tokens lie, so all is compared",
                               side_names[which], side_names[1 - which]));
  }
  if (tables[reference_side].tokens.empty() || tables[run_side].tokens.empty()) return;
  shared_ = match_sequences(tables[reference_side], tables[run_side]);
  sides_.emplace(both_rows{token_rows(std::move(tables[reference_side])), token_rows(std::move(tables[run_side]))});
  if (has_same_steps() && !different_prompt()) return;
  find_twins();
  sample_.emplace(*sides_, twins_);
}

const different_tokens* token_alignment::different_prompt() const {
  const auto found = std::ranges::find_if(shared_.differences, &different_tokens::in_prompt);
  return found == shared_.differences.end() ? nullptr : &*found;
}

bool token_alignment::has_same_steps() const {
  const token_table &reference = (*sides_)[reference_side].table, &run = (*sides_)[run_side].table;
  // After another sampled token the run has no keys. Whether a near-tie chose it is for the verdict to say.
  const auto is_same = [&](const token& a, const token& b) {
    return !a.is_padding && !b.is_padding && (b.key ? a.key == b.key : a.position == b.position);
  };
  const auto steps_of = [](const token_table& side) {
    std::set<std::pair<std::optional<std::int64_t>, indices>> steps;
    std::vector<bool> seen(side.lists.size());
    for (std::size_t index = 0; index < side.list_of.size(); ++index) {
      const auto list = side.list_of[index];
      if (!list || seen[*list]) continue;
      seen[*list] = true;
      steps.emplace(side.side->entries[index].step.value_or(0), side.lists[*list].tokens);
    }
    return steps;
  };
  // Two engines may keep the same rows, but from different places on.
  return std::ranges::equal(reference.tokens, run.tokens, is_same) && steps_of(reference) == steps_of(run) &&
         names_with_picked_rows(reference) == names_with_picked_rows(run);
}

void token_alignment::find_twins() {
  const token_table &reference = (*sides_)[reference_side].table, &run = (*sides_)[run_side].table;
  std::map<std::vector<std::int64_t>, std::size_t> by_batch;
  for (std::size_t pass = 0; pass < reference.passes.size(); ++pass)
    by_batch.try_emplace(batch_of(reference, reference.passes[pass]), pass);
  by_batch.erase(std::vector<std::int64_t>());
  for (const forward_pass& pass : run.passes) {
    const auto found = by_batch.find(batch_of(run, pass));
    twins_.push_back(found == by_batch.end() ? std::nullopt : std::optional(found->second));
  }
}

void token_alignment::set_aside_selectors(matching& sampled) {
  for (const std::size_t which : {reference_side, run_side}) {
    const token_rows& side = (*sides_)[which];
    sampled_entries_[which].resize(side.points.size());
    for (std::size_t index = 0; index < sampled.size(which); ++index) {
      const std::size_t point = sample_->point_of(which, sampled.at(which, index));
      sampled_entries_[which][point] = index;
      if (side.table.selectors.contains(side.points[point].entries[0])) sampled.ignore(which, index);
    }
  }
}

std::optional<std::array<std::size_t, 2>> token_alignment::first_counterparts() const {
  if (const different_tokens* prompt = different_prompt()) return std::array{prompt->reference, prompt->run};
  const std::vector<token>&reference = (*sides_)[reference_side].table.tokens, &run = (*sides_)[run_side].table.tokens;
  const auto shared = std::ranges::find_if(run, [](const token& one) { return one.key.has_value(); });
  if (shared == run.end()) return std::nullopt;
  const auto same = std::ranges::find(reference, shared->key, &token::key);
  return std::array{static_cast<std::size_t>(same - reference.begin()), static_cast<std::size_t>(shared - run.begin())};
}

void token_alignment::link_inputs(matching& sampled) const {
  const auto tokens = first_counterparts();
  if (!tokens) return;
  for (const auto held : {&token_list::ids, &token_list::positions}) {
    members entries;
    for (const std::size_t which : {reference_side, run_side}) {
      const token_rows& side = (*sides_)[which];
      const std::optional<std::size_t> index = side.table.lists[side.table.tokens[(*tokens)[which]].feed].*held;
      if (index && !sampled.is_ignored(which, sampled_entries_[which][side.point_of[*index]]))
        entries[which] = {sampled_entries_[which][side.point_of[*index]]};
    }
    if (entries[reference_side].empty() || entries[run_side].empty()) continue;
    // A rule or a name remains the reason. Values are none, as ids that differ may still look alike.
    const std::optional<std::size_t> known = sampled.link_of(run_side, entries[run_side][0]);
    if (known && sampled.links()[*known].entries == entries && sampled.links()[*known].method < pair_method::values)
      continue;
    for (const std::size_t which : {reference_side, run_side}) {
      if (const auto other = sampled.link_of(which, entries[which][0])) sampled.remove(*other);
    }
    const char* content = held == &token_list::ids ? "ids" : "positions";
    sampled.add({entries, pair_method::role, formatted("both hold the {} of the tokens", content)});
  }
}

void token_alignment::report(pairing& result) const {
  result.notes.insert(result.notes.end(), notes_.begin(), notes_.end());
  result.partly_compared.insert(result.partly_compared.end(), partly_compared_.begin(), partly_compared_.end());
  if (!sides_) return;
  const token_table &reference = (*sides_)[reference_side].table, &run = (*sides_)[run_side].table;
  if (const different_tokens* prompt = different_prompt()) {
    const std::string text = difference_text(reference, run, shared_, *prompt);
    const entry& ids = run.side->entries[run.lists[run.tokens[prompt->run].feed].ids.value_or(0)];
    const auto pair = std::ranges::find(result.pairs, &ids.first(), &tensor_pair::run_stored);
    if (pair == result.pairs.end()) result.notes.insert(result.notes.begin(), text);
    result.fed_other_tokens = true;
    if (pair != result.pairs.end()) pair->fault = structural_fault{"mismatch", "tokens", std::nullopt, text};
  } else if (!shared_.differences.empty()) {
    result.notes.insert(result.notes.begin(), difference_text(reference, run, shared_, shared_.differences[0]));
  }
  if (!is_needed()) return;

  const std::array lone{lone_tokens(reference, run, shared_.key_count), lone_tokens(run, reference, shared_.key_count)};
  if (!lone[reference_side].empty() && !lone[run_side].empty()) result.fed_other_tokens = true;
  for (const std::size_t which : {reference_side, run_side}) {
    const token_table& side = (*sides_)[which].table;
    if (!lone[which].empty()) {
      result.notes.push_back(
          formatted("only the {} was fed {}: not compared", side_names[which], positions_text(side, lone[which])));
    }
  }
  if (reference.padding_count() + run.padding_count() > 0) {
    result.notes.push_back(formatted("padding is left out: {} of the reference's {}, and {} of the run's {}",
                                     reference.padding_count(), counted(std::ssize(reference.tokens), "token"),
                                     run.padding_count(), run.tokens.size()));
  }
  if (without_rows_.empty()) return;
  const std::size_t first = std::ranges::min(without_rows_);
  result.notes.push_back(
      formatted("{}{} cannot be cut into tokens, as the other side's steps or the padding would need: not compared",
                printable(run.side->entries[first].name()),
                without_rows_.size() > 1 ? formatted(" and {} more", without_rows_.size() - 1) : ""));
}

bool token_alignment::is_accounted_for(const matching& sampled, std::size_t which, std::size_t index) const {
  const token_rows& side = (*sides_)[which];
  const std::size_t point = sampled_entries_[which][side.point_of[index]];
  const auto list = side.table.list_of[index];
  return (list && side.table.lists[*list].tokens.empty()) || side.table.selectors.contains(index) ||
         sampled.is_ignored(which, point) ||
         compared_[which].contains({sampled.original(which, point), side.table.pass_of(index)});
}

}  // namespace kernelscope::diagnose::match
