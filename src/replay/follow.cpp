// KERNELSCOPE_FOLLOW: this process is the reference, and each trace point is one step of a replay.

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <span>

#include "backend/cpu/decode.hpp"
#include "backend/mask_fill.hpp"
#include "backend/placement.hpp"
#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/measure/precision.hpp"
#include "diff/measure/rows.hpp"
#include "io/unchanged.hpp"
#include "kernelscope/convert.hpp"
#include "kernelscope/replay.hpp"
#include "trace/format/trace_format.hpp"
#include "trace/record/follower.hpp"

namespace kernelscope {
namespace diagnose {
namespace {

constexpr int fault_status = 1, trouble_status = 2;

// A C++ step cannot be run again with other inputs, so its noise is assumed and not measured.

/// Of two operands, an intermediate and the result. The verdict allows four times as many.
constexpr double roundings_per_step = 4;
/// Adding 4,096 terms one by one gives about 20 roundoffs of the accumulator, and each side has its own order.
constexpr double roundoffs_of_a_sum = 32;

double noise_of_steps(const precision& format, int steps) {
  const double accumulator = format.roundoff > 0 ? std::min(format.roundoff, stored_precision(dtype::f32).roundoff) : 0;
  const double rounding = format.roundoff > 0 ? format.roundoff / 2 : format.noise;
  return std::sqrt(steps) * std::hypot(std::sqrt(roundings_per_step) * rounding, roundoffs_of_a_sum * accumulator);
}

std::vector<double> as_doubles(const tensor_view& tensor) {
  std::vector<double> values(tensor.size());
  if (!values.empty()) cpu::decode(collapse(tensor), 0, tensor.size(), values.data());
  return values;
}

/// Half of the noise is in proportion to each value, as from rounding it, and half to its row, as from a product.
std::vector<double> with_noise(const tensor_view& tensor, double level, std::mt19937& random) {
  const auto is_ordinary = [](double value) { return std::isfinite(value) && !is_usual_fill(value); };
  std::vector<double> values = as_doubles(tensor);
  std::normal_distribution<double> normal;
  const std::size_t columns = row_length(tensor.shape());
  for (std::size_t first = 0; first < values.size(); first += columns) {
    const std::span<double> row = std::span(values).subspan(first, std::min(columns, values.size() - first));
    double squares = 0;
    for (const double value : row) squares += is_ordinary(value) ? value * value : 0;
    const double mean_square = squares / static_cast<double>(row.size());
    for (double& value : row) {
      if (is_ordinary(value)) value += level * normal(random) * std::sqrt((value * value + mean_square) / 2);
    }
  }
  return values;
}

std::optional<std::int64_t> number_in(const stored_tensor& tensor, const char* key) {
  const auto found = tensor.attributes.find(key);
  return found == tensor.attributes.end() ? std::nullopt : parse_integer(found->second);
}

std::optional<std::int64_t> rows_of(const row_count& valid) {
  if (!valid.is_declared()) return std::nullopt;
  if (valid.address() == nullptr) return valid.count();
  return valid.bytes() == sizeof(std::int64_t) ? *static_cast<const std::int64_t*>(valid.address())
                                               : *static_cast<const std::int32_t*>(valid.address());
}

tensor_view first_rows(const tensor_view& tensor, std::optional<std::int64_t> rows) {
  if (!rows || tensor.rank() == 0) return tensor;
  return tensor.slice(0, 0, std::clamp<std::int64_t>(*rows, 0, tensor.shape()[0]));
}

/// The coarsest of both dtypes and of what either side's trace point declares.
precision coarsest_format(const stored_tensor& stored, dtype own, std::string_view own_declared) {
  std::vector<precision> formats = {stored_precision(stored.type), stored_precision(own)};
  const auto declared = stored.attributes.find(io::trace_key::precision);
  if (declared != stored.attributes.end()) formats.push_back(parse_precision(declared->second));
  if (!own_declared.empty()) formats.push_back(parse_precision(own_declared));
  return std::ranges::max(formats, {}, &precision::noise);
}

class run_follower : public recording::follower {
 public:
  explicit run_follower(const std::string& path) {
    attempt([&] { open(path); });
  }

  void add(std::string_view name, const tensor_view& tensor, const trace_details& details, source_line where) override {
    const std::lock_guard lock(mutex_);
    attempt([&] {
      const bool is_on_host = locate(tensor).kind == gpu::memory_kind::pageable;
      const stored_tensor* const stored = take_namesake(printable(name));
      if (stored == nullptr || !is_on_host) {
        begun_.only_in_reference.emplace_back(name);
        return;
      }
      const io::change_watch watch;
      follow(*stored, first_rows(tensor, rows_of(details.valid_rows)).on(device::host()), details, where);
      watch.check();
    });
  }

  void begin_step() override {
    const std::lock_guard lock(mutex_);
    ++step_;
    steps_since_taken_ = 1;
  }

  /// Prints the report, and returns the exit status that `diff` would have.
  int finish() {
    if (process_ != getpid()) return 0;
    const std::lock_guard lock(mutex_);
    int status = trouble_status;
    attempt([&] {
      const diff_report result = report();
      std::fprintf(stderr, "%s\n", to_string(result).c_str());
      status = result.ok() ? 0 : fault_status;
    });
    has_ended_ = true;
    return status;
  }

 private:
  /// The program goes on after a failure, and learns of it by its exit status.
  template <class Job>
  void attempt(const Job& job) {
    try {
      if (!has_ended_) job();
    } catch (const std::exception& failure) {
      has_ended_ = true;
      std::fprintf(stderr, "kernelscope: KERNELSCOPE_FOLLOW has NO verdict: %s\n", printable(failure.what()).c_str());
    }
  }

  void open(const std::string& path) {
    run_ = load(path);
    begun_ = {.reference_path = "this program", .run_path = path};
    begun_.incomplete = run_.attributes.contains(io::trace_key::incomplete);
    begun_.warnings = run_.warnings;
    for (const stored_tensor& tensor : run_.tensors) {
      if (tensor.rank != run_.tensors.front().rank)
        fail("replay", "{} has several ranks; name one rank's folder", path);
      waiting_[std::string(io::traced_name(tensor.name))].push_back(&tensor);
    }
  }

  /// The run's next tensor of this name. Where both sides count steps, it must be in this step.
  const stored_tensor* take_namesake(const std::string& name) {
    std::deque<const stored_tensor*>& queue = waiting_[name];
    while (!queue.empty()) {
      const stored_tensor* const next = queue.front();
      const std::int64_t step = step_ < 0 ? step_ : number_in(*next, io::trace_key::step).value_or(step_);
      if (step > step_) break;
      queue.pop_front();
      if (step == step_) return next;
      begun_.only_in_run.push_back(next->name);
    }
    return nullptr;
  }

  void follow(const stored_tensor& stored, const tensor_view& own, const trace_details& details, source_line where) {
    const loaded_tensor loaded = stored.read();
    tensor_view theirs = first_rows(loaded.view, number_in(stored, io::trace_key::valid_rows));
    if (theirs.size() == own.size() && theirs.is_contiguous()) theirs = theirs.reshape(own.shape());
    const bool is_suspect = check(stored, own, theirs, details, where);
    if (own.is_writable() && own.shape() == theirs.shape()) {
      convert(theirs, own);
      steps_since_taken_ = 1;
      return;
    }
    steps_since_taken_ += is_floating(own.type()) ? 1 : 0;
    if (is_suspect) not_taken_.push_back(checker_.size() - 1);
  }

  bool check(const stored_tensor& stored, const tensor_view& own, const tensor_view& theirs,
             const trace_details& details, source_line where) {
    const precision format = coarsest_format(stored, own.type(), details.precision);
    detail::replay_step step{.about = {stored.name, stored.name}, .expected = own, .actual = theirs};
    step.about.precision = format.name;
    step.about.paired_by = "name";
    step.about.op = details.op;
    if (!where.file.empty()) step.about.source = formatted("{}:{}", where.file, where.line);
    if (!is_floating(own.type()) || !is_floating(stored.type)) return checker_.check(step);

    step.rounding = stored.type;
    // More noise than was assumed, if it is even and in every layer, leaves the verdict undecided.
    step.may_be_quantised = true;
    const double level = noise_of_steps(format, steps_since_taken_);
    const std::vector<double> samples[] = {with_noise(own, level, random_), with_noise(own, level, random_)};
    for (const std::vector<double>& sample : samples) {
      step.noise.push_back(view(sample.data(), own.shape()).on(device::host()));
    }
    return checker_.check(step);
  }

  diff_report report() {
    const auto paired = static_cast<double>(checker_.size());
    if (paired == 0) fail("replay", "no trace point in host memory has the name of a tensor in {}", run_.path);
    for (const auto& [name, queue] : waiting_) {
      for (const stored_tensor* tensor : queue) begun_.only_in_run.push_back(tensor->name);
    }
    begun_.checked_share = paired / (paired + static_cast<double>(begun_.only_in_reference.size()));
    checker_.add_note(
        {"precision", "", "The limits follow from the dtypes and declared precisions. They were not measured."});
    diff_report result = checker_.report(begun_);
    stop_at_fault_not_taken(result);
    return result;
  }

  /// From there on the two sides have different inputs, so a difference proves nothing.
  void stop_at_fault_not_taken(diff_report& result) const {
    const auto last = std::ranges::find_first_of(result.faults, not_taken_, {}, &diff_fault::position);
    if (last == result.faults.end() || last + 1 == result.faults.end()) return;
    const std::span<const diff_fault> later(last + 1, result.faults.end());
    for (const diff_fault& fault : later) result.tensors[fault.position].status = "unchecked";
    std::erase_if(result.notes, [](const diff_note& note) { return note.kind == "pairing"; });
    result.notes.push_back({"unchecked", last->name,
                            formatted("It could not take the run's values, so the difference in {} is not judged. Give "
                                      "its trace point writable memory of the run's size.",
                                      counted(std::ssize(later), "later step"))});
    result.faults.erase(last + 1, result.faults.end());
  }

  const pid_t process_ = getpid();
  std::mutex mutex_;
  bool has_ended_ = false;
  tensor_set run_;
  std::map<std::string, std::deque<const stored_tensor*>> waiting_;
  std::int64_t step_ = -1;
  /// Noise builds up over points that are read-only.
  int steps_since_taken_ = 1;
  /// The positions of suspect steps whose values the program did not go on with.
  std::vector<std::int64_t> not_taken_;
  std::mt19937 random_;  // NOLINT(cert-msc32-c,cert-msc51-cpp): a run must always get the same verdict
  diff_report begun_;
  detail::step_checker checker_;
};

/// A program that failed keeps its own status. glibc lets a handler exit again, and still runs those that remain.
void report_at_exit(int own_status, void* follower) {
  std::fflush(stdout);
  const int status = static_cast<run_follower*>(follower)->finish();
  if (own_status == 0 && status != 0) std::exit(status);
}

}  // namespace
}  // namespace diagnose

recording::follower& recording::start_following(const std::string& run) {
  auto* const started = new diagnose::run_follower(run);
  on_exit(diagnose::report_at_exit, started);
  return *started;
}

}  // namespace kernelscope
