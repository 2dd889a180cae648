#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// The names in a trace, shared by the recorder and the reader. docs/trace-format.md defines them.

namespace kernelscope::io {

inline constexpr char trace_format_version[] = "1";

/// Keys of a file's metadata. A loaded trace has some as attributes, without the prefix.
namespace trace_metadata {
inline constexpr std::string_view prefix = "kernelscope.";
inline constexpr char format[] = "kernelscope.format";
inline constexpr char tensors[] = "kernelscope.tensors";
inline constexpr char recording[] = "kernelscope.recording";
inline constexpr char time[] = "kernelscope.time";
inline constexpr char replaces[] = "kernelscope.replaces";
inline constexpr char world_size[] = "kernelscope.world_size";
inline constexpr char mode[] = "kernelscope.mode";
inline constexpr char names[] = "kernelscope.names";
inline constexpr char steps[] = "kernelscope.steps";
inline constexpr char ranks[] = "kernelscope.ranks";
inline constexpr char status[] = "kernelscope.status";
inline constexpr char reason[] = "kernelscope.reason";
inline constexpr char recorded[] = "kernelscope.recorded";
inline constexpr char lost[] = "kernelscope.lost";
inline constexpr char notes[] = "kernelscope.notes";
inline constexpr char wanted_rank[] = "kernelscope.wanted_rank";
}  // namespace trace_metadata

namespace trace_status {
inline constexpr char open[] = "open";
inline constexpr char complete[] = "complete";
inline constexpr char stopped[] = "stopped";
inline constexpr char crashed[] = "crashed";
}  // namespace trace_status

/// Attributes of a loaded trace and of its tensors.
namespace trace_key {
inline constexpr char world_size[] = "world_size";
inline constexpr char mode[] = "mode";
inline constexpr char incomplete[] = "incomplete";

inline constexpr char step[] = "step";
inline constexpr char source[] = "source";
inline constexpr char axes[] = "axes";
inline constexpr char valid_rows[] = "valid_rows";
inline constexpr char precision[] = "precision";
inline constexpr char op[] = "op";
inline constexpr char inputs[] = "inputs";
inline constexpr char weights[] = "weights";
inline constexpr char mask[] = "mask";
inline constexpr char positions[] = "positions";
inline constexpr char model[] = "model";
inline constexpr char parts[] = "parts";
inline constexpr char alarm[] = "alarm";
inline constexpr char alarm_index[] = "alarm_index";
inline constexpr char alarm_row[] = "alarm_row";
inline constexpr char alarm_value[] = "alarm_value";
/// What the file holds in place of the tensor, whose own dtype and shape are then attributes too.
inline constexpr char holds[] = "holds";
inline constexpr char dtype[] = "dtype";
inline constexpr char shape[] = "shape";
}  // namespace trace_key

/// The `op` of a tensor that the model is given.
inline constexpr char input_op[] = "input";
inline constexpr char watch_mode[] = "watch";
inline constexpr char holds_summary[] = "summary";
inline constexpr char holds_packed[] = "packed";

/// A summary as a file holds it: an F64 tensor with these fields in this order.
struct summary_fields {
  double count, nans, infinities, zeros, min, max, sum, sum_of_squares;
};

/// An empty file that a process leaves in a rank's folder if it has trace points and is not recorded.
inline constexpr char unrecorded_process_file[] = "unrecorded-process";

std::string rank_folder_name(int rank);
std::optional<int> rank_of_folder(std::string_view name);

/// Processes of one command that cannot be ranks of the same trace go into traces inside it: group2, group3 and so on.
std::string group_folder_name(int group);
inline constexpr int second_group = 2;

std::string trace_file_name(std::int64_t number);
std::optional<std::int64_t> number_of_trace_file(std::string_view name);

/// The name under which the `occurrence`-th tensor of a name is stored, counting from 1: "x", "x#2", "x#3".
std::string numbered_name(std::string_view name, std::int64_t occurrence);

/// The name that the program gave: the inverse of `numbered_name`.
std::string_view traced_name(std::string_view stored);

}  // namespace kernelscope::io
