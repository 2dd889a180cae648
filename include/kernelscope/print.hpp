#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>

#include "kernelscope/stream.hpp"
#include "kernelscope/view.hpp"

namespace kernelscope {

enum class notation : std::uint8_t {
  decimal,
  hex,   ///< The element's code.
  bits,  ///< The element's code, with a float's sign, exponent and mantissa set apart.
};

struct print_options {
  /// As in NumPy, with axis names as well: "0, -1, :8", "..., ::2", "head=2:4, dim=:20".
  std::string slice{};
  /// The order in which to show the axes, by name or number: "head, seq, dim". The last runs across the page.
  std::string axes{};
  /// The sum and the sum of squares of each whole row, whatever part of it is shown.
  bool row_sums = false;
  kernelscope::notation notation = notation::decimal;
  /// Significant digits of a float, 1 to 17. By default its text reads back to the same code.
  std::optional<int> digits{};
  /// A selection of more than `threshold` elements shows `edge_items` positions at each end of each axis.
  std::int64_t threshold = 1000;
  int edge_items = 3;
  /// Longer rows are continued below.
  int line_width = 120;
  /// Without it, only the values shown are read.
  bool summary = true;
  bool values = true;
};

/// A summary line, then the values. Device memory is read on the stream, and the call waits for it.
std::string to_string(const tensor_view& tensor, const print_options& options, stream on = {});
inline std::string to_string(const tensor_view& tensor, stream on = {}) {
  return to_string(tensor, print_options{}, on);
}

std::ostream& operator<<(std::ostream& out, const tensor_view& tensor);

/// Writes the name and the tensor's text in one piece, whatever the switches say.
void print(std::string_view name, const tensor_view& tensor, const print_options& options, stream on = {});
inline void print(std::string_view name, const tensor_view& tensor, stream on = {}) {
  print(name, tensor, print_options{}, on);
}
inline void print(const tensor_view& tensor, const print_options& options, stream on = {}) {
  print("", tensor, options, on);
}
inline void print(const tensor_view& tensor, stream on = {}) { print("", tensor, print_options{}, on); }

/// Sends all printed tensors to a logger: one call for each, ending in a newline, and one call at a time.
/// `nullptr` restores the default, standard output.
void set_print_output(std::function<void(std::string_view text)> logger);
/// The stream must live until the output is set again.
void set_print_output(std::ostream& out);

namespace detail {

/// The highest level that prints. Until the environment has been read it lets every point through to `level_is_on`.
extern std::atomic<int> print_level;

bool level_is_on(int level);

class print_point {
 public:
  explicit print_point(std::string_view name);
  bool is_on() const { return on_; }
  void print(const tensor_view& tensor, const print_options& options, stream on = {}) const;
  void print(const tensor_view& tensor, stream on = {}) const { print(tensor, print_options{}, on); }

 private:
  bool on_;
  std::string name_;
};

}  // namespace detail
}  // namespace kernelscope

/// `print(name, ...)`, if the environment's switches let it. While its level or the rank is off it costs one branch and
/// evaluates no argument; while only its name is off, it evaluates only that.
#define KS_PRINT_AT(level, name, ...)                                                            \
  do {                                                                                           \
    if (const int ks_detail_level = (level);                                                     \
        ks_detail_level <= ::kernelscope::detail::print_level.load(std::memory_order_relaxed) && \
        ::kernelscope::detail::level_is_on(ks_detail_level)) {                                   \
      const ::kernelscope::detail::print_point ks_detail_point{name};                            \
      if (ks_detail_point.is_on()) ks_detail_point.print(__VA_ARGS__);                           \
    }                                                                                            \
  } while (false)

#define KS_PRINT(name, ...) KS_PRINT_AT(1, name, __VA_ARGS__)
