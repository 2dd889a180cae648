#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/align/tokens/token_table.hpp"
#include "diff/graph/side_graph.hpp"
#include "diff/layout/lazy_tensor.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// Past this a double holds no exact whole number, and sums of positions could overflow.
constexpr double largest_number = 0x1p53;

/// Positions, ids or a mask: a row for each sequence of a batch.
struct number_grid {
  std::int64_t rows = 1, columns = 0;
  std::vector<std::int64_t> values;

  /// A single row stands for all.
  std::int64_t at(std::int64_t row, std::int64_t column) const { return values[row % rows * columns + column]; }
};

std::optional<number_grid> read_grid(const stored_tensor& tensor) {
  number_grid grid{.columns = tensor.shape.empty() ? 1 : tensor.shape[tensor.shape.size() - 1]};
  const std::int64_t size = element_count(tensor.shape);
  if (size == 0) return number_grid{};
  grid.rows = size / grid.columns;
  if (grid.rows > 1 && grid.rows != tensor.shape[tensor.shape.size() - 2]) return std::nullopt;
  for (const double value : lazy_tensor(tensor).first_values(size)) {
    if (!(std::abs(value) < largest_number) || value != std::trunc(value)) return std::nullopt;
    grid.values.push_back(static_cast<std::int64_t>(value));
  }
  return grid;
}

bool is_model_input(const entry& tensor) { return text_attribute(tensor, io::trace_key::op) == io::input_op; }

/// In a trace that does not count steps, a pass begins where the model's first input comes again.
std::vector<forward_pass> passes_of(const tensor_index& side) {
  std::vector<forward_pass> passes;
  for (std::size_t index = 0; index < side.entries.size(); ++index) {
    const entry& tensor = side.entries[index];
    const entry* opening = passes.empty() ? nullptr : &side.entries[passes.back().begin];
    const bool is_input = is_model_input(tensor) || !is_floating(tensor.first().type);
    if (!opening || tensor.step != opening->step || (is_input && tensor.stem == opening->stem))
      passes.push_back({index});
    passes.back().end = index + 1;
  }
  return passes;
}

/// Each token's position is the number of real ones before it.
number_grid positions_from_mask(const number_grid& mask, std::int64_t length) {
  number_grid positions{mask.rows, length};
  for (std::int64_t row = 0; row < mask.rows; ++row) {
    for (std::int64_t column = 0, real = 0; column < mask.columns; ++column) {
      if (column >= mask.columns - length) positions.values.push_back(real);
      real += mask.at(row, column) != 0 ? 1 : 0;
    }
  }
  return positions;
}

/// How far a row's positions are ahead because they count its leading padding too.
std::int64_t counted_padding(const number_grid& positions, const number_grid& mask, std::int64_t row) {
  if (positions.at(row, positions.columns - 1) != mask.columns - 1) return 0;
  std::int64_t leading = 0;
  while (leading < mask.columns && mask.at(row, leading) == 0) ++leading;
  return leading;
}

/// The tokens of `row` that have the `wanted` positions, in order. Nothing unless only one choice fits.
std::optional<indices> tokens_at(const indices& row, const std::vector<std::int64_t>& stated,
                                 std::span<const std::int64_t> wanted) {
  indices earliest, ends;
  for (std::size_t place = 0; place < row.size(); ++place) {
    const std::int64_t position = stated[row[place]];
    if (earliest.size() < wanted.size() && position == wanted[earliest.size()]) earliest.push_back(row[place]);
    const bool is_end = place + 1 == row.size() || stated[row[place + 1]] != position + 1;
    if (is_end && ends.size() < wanted.size() && position == wanted[ends.size()]) ends.push_back(row[place]);
  }
  // Engines keep the last token of each sequence.
  if (ends.size() == wanted.size()) return ends;
  if (earliest.size() < wanted.size()) return std::nullopt;
  std::size_t left = wanted.size();
  for (auto index = row.rbegin(); left > 0; ++index) {
    if (stated[*index] != wanted[left - 1]) continue;
    --left;
    if (earliest[left] != *index) return std::nullopt;
  }
  return earliest;
}

class table_reader {
 public:
  explicit table_reader(const tensor_index& side) : side_(side), table_{.side = &side, .passes = passes_of(side)} {
    table_.list_of.resize(side.entries.size());
    find_named_tensors();
    for (std::size_t index = 0; index < side.entries.size() && !linked_stems_.empty(); ++index) {
      const std::string_view positions = link_of(index, io::trace_key::positions);
      const std::string_view mask = link_of(index, io::trace_key::mask);
      if (positions.empty() || mask.empty()) continue;
      mask_of_.try_emplace(positions, mask);
      positions_of_.try_emplace(mask, positions);
    }
  }

  token_table read() && {
    for (std::size_t pass = 0; pass < table_.passes.size() && !linked_stems_.empty(); ++pass) {
      for (std::size_t index = table_.passes[pass].begin; index < table_.passes[pass].end; ++index) {
        if (const auto list = list_of(index, pass)) table_.list_of[index] = list;
      }
    }
    for (const std::size_t index : table_.selectors) table_.list_of[index].reset();
    if (!ranks_differ_) return std::move(table_);
    return {.side = &side_, .problem = "its ranks were fed different tokens"};
  }

 private:
  void find_named_tensors() {
    for (const entry& tensor : side_.entries) {
      for (const char* key : {io::trace_key::positions, io::trace_key::mask}) {
        if (const auto name = text_attribute(tensor, key); !name.empty()) linked_stems_.insert(io::traced_name(name));
      }
    }
    for (std::size_t index = 0; index < side_.entries.size(); ++index) {
      const entry& tensor = side_.entries[index];
      if (!linked_stems_.contains(tensor.stem)) continue;
      named_.try_emplace(tensor.name(), index);
      first_in_pass_.try_emplace({table_.pass_of(index), tensor.stem}, tensor.name());
    }
  }

  /// A recorder links to the latest tensor of a name. For one that is recorded before its own positions, that is the
  /// last step's, or none.
  std::string_view link_of(std::size_t index, const char* key) const {
    const std::string_view name = text_attribute(side_.entries[index], key);
    const std::optional<std::size_t> linked = index_of(name);
    const std::size_t pass = table_.pass_of(index);
    if (!linked || *linked >= table_.passes[pass].begin) return name;
    const auto own = first_in_pass_.find({pass, side_.entries[*linked].stem});
    return own == first_in_pass_.end() ? name : own->second;
  }

  void complain(std::string_view name, const char* problem) {
    if (table_.problem.empty()) table_.problem = formatted("{} {}", printable(name), problem);
  }

  std::optional<number_grid> grid_of(const entry& tensor) {
    std::optional<number_grid> grid = read_grid(tensor.first());
    for (const stored_tensor* copy : std::span(tensor.copies).subspan(1)) {
      const std::optional<number_grid> other = read_grid(*copy);
      ranks_differ_ = ranks_differ_ || (grid && (!other || other->values != grid->values));
    }
    return grid;
  }

  std::optional<number_grid> grid_named(std::string_view name) {
    if (name.empty()) return std::nullopt;
    const std::optional<std::size_t> index = index_of(name);
    std::optional<number_grid> grid = index ? grid_of(side_.entries[*index]) : std::nullopt;
    if (!grid) complain(name, index ? "is not a matrix of whole numbers" : "is not in the trace");
    return grid;
  }

  std::optional<std::size_t> list_of(std::size_t index, std::size_t pass) {
    std::string_view positions = link_of(index, io::trace_key::positions);
    std::string_view mask = link_of(index, io::trace_key::mask);
    if (positions.empty() && mask.empty()) return std::nullopt;
    // Not every tensor names both.
    if (positions.empty()) positions = positions_of_[mask];
    if (!positions.empty()) mask = mask_of_[positions];
    const auto [place, is_new] = known_.try_emplace({positions, mask});
    if (!is_new) return place->second;
    place->second = new_list(positions, mask, pass);
    if (!place->second) return std::nullopt;
    if (const auto own = index_of(mask)) table_.selectors.insert(*own);
    if (const auto own = index_of(positions)) {
      table_.list_of[*own] = place->second;
      table_.lists[*place->second].positions = own;
      if (std::ranges::count(table_.passes[pass].feeds, *place->second) == 0) table_.selectors.insert(*own);
    }
    return place->second;
  }

  std::optional<std::size_t> index_of(std::string_view name) const {
    const auto found = named_.find(name);
    return found == named_.end() ? std::nullopt : std::optional(found->second);
  }

  std::optional<std::size_t> new_list(std::string_view positions_name, std::string_view mask_name, std::size_t pass) {
    std::optional<number_grid> positions = grid_named(positions_name);
    const std::optional<number_grid> mask = grid_named(mask_name);
    const bool is_first = table_.passes[pass].feeds.empty();
    const indices inputs = whole_number_inputs(table_.passes[pass], positions_name, is_first);
    if (!positions && mask && (is_first || positions_name.empty())) {
      // With a cache, the mask covers earlier steps too.
      const std::int64_t length = inputs.empty() ? mask->columns : side_.entries[inputs[0]].width();
      positions = positions_from_mask(*mask, std::min(length, mask->columns));
    }
    if (!positions) return std::nullopt;
    if (positions->values.empty()) {
      table_.lists.emplace_back();
      return table_.lists.size() - 1;
    }
    if (!is_first && !positions_name.empty()) {
      if (inputs.empty()) return add_picked(*positions, pass);
      if (const auto list = add_listed_rows(*positions, inputs[0], pass)) return list;
    }
    if (mask && mask->values.size() == positions->values.size())
      positions = number_grid{mask->rows, mask->columns, positions->values};
    if (mask && (mask->columns < positions->columns || (positions->rows > 1 && positions->rows != mask->rows))) {
      complain(mask_name, "does not cover the tokens of its step");
      return std::nullopt;
    }
    return add_fed(*positions, mask, inputs, pass);
  }

  /// Those that may be the ids of the tokens with these positions. A second feed's ids must name them.
  indices whole_number_inputs(const forward_pass& pass, std::string_view positions, bool is_first) const {
    indices found;
    bool is_opening = true;
    for (std::size_t index = pass.begin; index < pass.end; ++index) {
      const entry& tensor = side_.entries[index];
      is_opening = is_opening && !is_floating(tensor.first().type);
      const std::string_view own = link_of(index, io::trace_key::positions);
      if (is_floating(tensor.first().type) || named_.contains(tensor.name())) continue;
      if ((is_opening || is_model_input(tensor)) && (own == positions || (own.empty() && is_first)))
        found.push_back(index);
    }
    return found;
  }

  /// A model may be given the positions twice, so a tensor that equals them is the ids only as a last resort.
  std::optional<std::pair<std::size_t, number_grid>> find_ids(const indices& inputs, const number_grid& positions,
                                                              const forward_pass& pass) {
    std::optional<std::pair<std::size_t, number_grid>> last_resort;
    for (const std::size_t index : inputs) {
      std::optional<number_grid> ids = grid_of(side_.entries[index]);
      if (ids && ids->values.size() == positions.values.size()) ids = {positions.rows, positions.columns, ids->values};
      if (!ids || ids->columns != positions.columns || (positions.rows > 1 && ids->rows != positions.rows)) continue;
      if (ids->values != positions.values) return std::pair(index, *ids);
      if (index == pass.begin || is_looked_up(index, pass)) last_resort.emplace(index, *ids);
    }
    return last_resort;
  }

  std::size_t add_fed(const number_grid& positions, const std::optional<number_grid>& mask, const indices& inputs,
                      std::size_t pass) {
    const auto ids = find_ids(inputs, positions, table_.passes[pass]);
    const std::int64_t batch = mask ? mask->rows : std::max(positions.rows, ids ? ids->second.rows : 1);
    std::vector<token> fed;
    for (std::int64_t row = 0; row < batch; ++row) {
      const std::int64_t ahead = mask ? counted_padding(positions, *mask, row) : 0;
      for (std::int64_t column = 0; column < positions.columns; ++column) {
        const std::int64_t position = positions.at(row, column);
        const bool is_masked = mask && mask->at(row, mask->columns - positions.columns + column) == 0;
        token& one = fed.emplace_back(token{position - ahead, is_masked || position < 0});
        if (ids) one.id = ids->second.at(row, column);
        stated_.push_back(position);
      }
    }
    const std::size_t list = table_.add_feed(pass, batch, std::move(fed));
    if (!ids) return list;
    table_.lists[list].ids = ids->first;
    table_.list_of[ids->first] = list;
    return list;
  }

  /// Whether a tensor is computed from this one alone, as an embedding is from ids.
  bool is_looked_up(std::size_t index, const forward_pass& pass) const {
    const std::vector<std::string> alone{side_.entries[index].name()};
    return std::ranges::any_of(std::span(side_.entries).subspan(index, pass.end - index), [&](const entry& later) {
      return list_attribute(later.first(), io::trace_key::inputs) == alone;
    });
  }

  /// An input may list the rows of the batch that go on. Nothing unless those rows have the positions.
  std::optional<std::size_t> add_listed_rows(const number_grid& positions, std::size_t input, std::size_t pass) {
    const indices& fed = table_.lists[table_.passes[pass].feeds[0]].tokens;
    const std::optional<number_grid> rows = grid_of(side_.entries[input]);
    if (!rows || rows->values.size() != positions.values.size()) return std::nullopt;
    indices picked;
    for (const std::int64_t row : rows->values) {
      if (row < 0 || row >= std::ssize(fed) || stated_[fed[row]] != positions.values[picked.size()])
        return std::nullopt;
      picked.push_back(fed[row]);
    }
    if (is_looked_up(input, table_.passes[pass])) return std::nullopt;
    table_.selectors.insert(input);
    table_.lists.push_back({1, std::ssize(picked), std::move(picked)});
    return table_.lists.size() - 1;
  }

  std::optional<std::size_t> add_picked(const number_grid& positions, std::size_t pass) {
    const token_list& fed = table_.lists[table_.passes[pass].feeds[0]];
    // One row of positions is for each row of the batch, or for all of them end to end.
    for (const std::int64_t batch : std::set<std::int64_t, std::greater<>>{fed.batch, positions.rows}) {
      if (batch != 1 && (batch != fed.batch || (positions.rows != 1 && positions.rows != batch))) continue;
      if (auto picked = pick(fed, positions, batch)) {
        table_.lists.push_back({batch, positions.columns, std::move(*picked)});
        return table_.lists.size() - 1;
      }
    }
    return std::nullopt;
  }

  std::optional<indices> pick_in_row(std::span<const std::size_t> row, std::span<const std::int64_t> wanted) const {
    // A model keeps the end of each row, even where that is padding which repeats a real token's position.
    const auto end = row.last(std::min(row.size(), wanted.size()));
    const auto is_real = [&](std::size_t index) { return !table_.tokens[index].is_padding; };
    const auto position_of = [&](std::size_t index) { return stated_[index]; };
    if (!std::ranges::all_of(end, is_real) && std::ranges::equal(end, wanted, {}, position_of))
      return indices(end.begin(), end.end());
    indices real;
    std::ranges::copy_if(row, std::back_inserter(real), is_real);
    return tokens_at(real, stated_, wanted);
  }

  std::optional<indices> pick(const token_list& fed, const number_grid& positions, std::int64_t batch) const {
    const std::size_t length = fed.tokens.size() / batch;
    indices picked;
    for (std::int64_t row = 0; row < batch; ++row) {
      const auto wanted = std::span(positions.values).subspan(row % positions.rows * positions.columns);
      const std::optional<indices> found =
          pick_in_row(std::span(fed.tokens).subspan(row * length, length), wanted.first(positions.columns));
      if (!found) return std::nullopt;
      picked.insert(picked.end(), found->begin(), found->end());
    }
    return picked;
  }

  const tensor_index& side_;
  token_table table_;
  /// The names, less their numbers, that some attribute links to, and the entries that have them.
  std::set<std::string_view> linked_stems_;
  std::map<std::string_view, std::size_t> named_;
  std::map<std::pair<std::size_t, std::string_view>, std::string_view> first_in_pass_;
  std::map<std::string_view, std::string_view> mask_of_, positions_of_;
  std::map<std::pair<std::string_view, std::string_view>, std::optional<std::size_t>> known_;
  /// Each token's position as the trace gives it.
  std::vector<std::int64_t> stated_;
  bool ranks_differ_ = false;
};

}  // namespace

token_table read_tokens(const tensor_index& side) {
  if (!side.set->ordered || std::ranges::any_of(side.entries, &entry::is_summary)) return {.side = &side};
  return table_reader(side).read();
}

}  // namespace kernelscope::diagnose::match
