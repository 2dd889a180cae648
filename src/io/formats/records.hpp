#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "io/source.hpp"
#include "kernelscope/load.hpp"

// `torch.save` and `np.save` may be called again and again on one open file. Each call leaves a record, which is a
// whole file of the format.

namespace kernelscope::io {

/// Refuses a part that reaches past the end.
source_ptr slice(const source_ptr& whole, std::uint64_t start, std::uint64_t size);

/// For a format whose records state their length at the front. Whatever is no record stays at the end of the last one.
std::vector<source_ptr> split_records(const source_ptr& file, bool (*starts_record)(std::string_view bytes),
                                      std::uint64_t (*length_of)(const source_ptr& rest));

/// The tensors of one record or more, in turn. Of several, a lone tensor is named after its record's position.
tensor_set read_records(const std::vector<source_ptr>& records, const load_options& options,
                        tensor_set (*read)(const source_ptr& record, const load_options& options));

}  // namespace kernelscope::io
