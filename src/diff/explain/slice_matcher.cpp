#include "diff/explain/slice_matcher.hpp"

#include <numeric>
#include <optional>

#include "backend/cpu/parallel.hpp"

namespace kernelscope::diagnose {
namespace {

constexpr std::int64_t signature_length = 32, most_wrong_slices = 16384;
/// So many slices are tried first. So many elements tell nearly all slices apart, and are compared first.
constexpr std::size_t trial_slices = 16, first_places = 4;

/// The reference's side of some fetched elements, in arrays so that distances are found on vectors.
class reference_side {
 public:
  reference_side(const std::vector<element>& fetched, std::size_t slices) : slices_(slices) {
    values_.reserve(fetched.size());
    weights_.reserve(fetched.size());
    for (const element& each : fetched) {
      values_.push_back(each.x);
      weights_.push_back(each.weight);
    }
  }

  float squared_distance(std::size_t place, std::size_t slice, float run) const {
    const float distance = (run - values_[place * slices_ + slice]) * weights_[place * slices_ + slice];
    return distance * distance;
  }

  void add_distances(std::size_t place, float run, float* distances) const {
    for (std::size_t slice = 0; slice < slices_; ++slice) distances[slice] += squared_distance(place, slice, run);
  }

 private:
  std::size_t slices_;
  std::vector<float> values_, weights_;
};

/// The slice that is nearest to one of the run, if that is below the limit.
std::optional<std::size_t> find_nearest(const reference_side& reference, const std::vector<float>& run, float limit,
                                        std::vector<float>& distances) {
  const std::size_t first = std::min(first_places, run.size());
  std::ranges::fill(distances, 0.0F);
  for (std::size_t place = 0; place < first; ++place) reference.add_distances(place, run[place], distances.data());
  std::optional<std::size_t> nearest;
  for (std::size_t slice = 0; slice < distances.size(); ++slice) {
    float distance = distances[slice];
    if (!(distance < limit)) continue;
    for (std::size_t place = first; place < run.size() && distance < limit; ++place) {
      distance += reference.squared_distance(place, slice, run[place]);
    }
    if (!(distance < limit)) continue;
    limit = distance;
    nearest = slice;
  }
  return nearest;
}

}  // namespace

slice_matcher::slice_matcher(const failed_pair& pair, const slicing& cut, const std::vector<moments>& slices)
    : pair_(pair),
      cut_(cut),
      allowed_(squared(std::clamp(4 * pair.noise, 0.02, 0.6))),
      places_(scattered(pair.size / cut.length, signature_length)) {
  for (std::int64_t slice = 0; slice < cut.length && std::ssize(wrong_) <= most_wrong_slices; ++slice) {
    if (2 * slices[slice].ee > allowed_ * std::max(slices[slice].count, 1.0)) wrong_.push_back(slice);
  }
  if (std::ssize(wrong_) > most_wrong_slices) wrong_.clear();
}

std::vector<element> slice_matcher::fetch(std::span<const std::int64_t> slices,
                                          std::span<const std::int64_t> places) const {
  indices flats;
  flats.reserve(slices.size() * places.size());
  for (const std::int64_t place : places) {
    const std::int64_t in_first_slice = cut_.flat_of(0, place);
    for (const std::int64_t slice : slices) flats.push_back(in_first_slice + slice * cut_.inner);
  }
  return pair_.at(flats);
}

std::vector<float> slice_matcher::limits_of(const std::vector<element>& fetched, std::size_t count) const {
  // A match leaves at most this share of the squared error that the slice has in its own place.
  constexpr double most_left = 0.3;
  std::vector<float> limits;
  for (std::size_t slice = 0; slice < count; ++slice) {
    double in_place = 0;
    for (std::size_t i = slice; i < fetched.size(); i += count) in_place += squared(fetched[i].error);
    limits.push_back(
        static_cast<float>(std::min(2 * allowed_ * static_cast<double>(places_.size()), most_left * in_place)));
  }
  return limits;
}

bool slice_matcher::finds_any_move() const {
  if (wrong_.size() < 2) return false;
  const std::size_t tried = std::min(trial_slices, wrong_.size());
  const std::vector<element> run = fetch(std::span(wrong_).first(tried), places_);
  const std::vector<float> limits = limits_of(run, tried);
  // Each round compares twice as many places, and keeps the slices that are still near one of those tried.
  indices candidates = wrong_;
  for (std::size_t count = 0; count < places_.size() && !candidates.empty();) {
    count = std::min(std::max(2 * count, first_places), places_.size());
    const reference_side reference(fetch(candidates, std::span(places_).first(count)), candidates.size());
    std::vector<int> is_near(candidates.size());
    std::vector<float> distances;
    for (std::size_t to = 0; to < tried; ++to) {
      distances.assign(candidates.size(), 0);
      for (std::size_t place = 0; place < count; ++place) {
        reference.add_distances(place, run[place * tried + to].y, distances.data());
      }
      for (std::size_t i = 0; i < candidates.size(); ++i) is_near[i] |= distances[i] < limits[to] ? 1 : 0;
    }
    indices near;
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      if (is_near[i] != 0) near.push_back(candidates[i]);
    }
    candidates = std::move(near);
  }
  return !candidates.empty();
}

indices slice_matcher::sources() const {
  // Fewer slices are not worth a thread.
  constexpr std::size_t slices_in_task = 256;
  const std::size_t count = wrong_.size();
  const std::vector<element> fetched = fetch(wrong_, places_);
  const std::vector<float> limits = limits_of(fetched, count);
  const reference_side reference(fetched, count);
  indices source(cut_.length);
  std::iota(source.begin(), source.end(), 0);
  cpu::parallel_for(static_cast<std::int64_t>(ceil_div(count, slices_in_task)), [&](std::int64_t task) {
    std::vector<float> run(places_.size()), distances(count);
    for (std::size_t to = task * slices_in_task; to < std::min(count, (task + 1) * slices_in_task); ++to) {
      for (std::size_t place = 0; place < run.size(); ++place) run[place] = fetched[place * count + to].y;
      const std::optional<std::size_t> nearest = find_nearest(reference, run, limits[to], distances);
      source[wrong_[to]] = nearest ? wrong_[*nearest] : -1;
    }
  });
  const auto has_moved = [&](std::int64_t slice) { return source[slice] >= 0; };
  return std::ranges::count_if(wrong_, has_moved) >= 2 ? source : indices{};
}

}  // namespace kernelscope::diagnose
