#include "tensor/indices.hpp"

#include "backend/pick.hpp"
#include "backend/placement.hpp"
#include "core/format.hpp"
#include "kernelscope/scalar.hpp"

namespace kernelscope {

void check_indices(const char* operation, const char* role, const tensor_view& indices, std::int64_t limit, stream on) {
  if (is_floating(indices.type()) || indices.type() == dtype::boolean) {
    fail(operation, "{} is {}; expected integers", role, info(indices.type()).name);
  }
  std::vector<std::int64_t> offsets;
  offsets.reserve(indices.size());
  for (std::int64_t i = 0; i < indices.size(); ++i) offsets.push_back(i * indices.strides()[0]);
  const std::vector<std::uint64_t> codes = pick_codes(ready_to_read(operation, indices, on), offsets, on);
  for (std::size_t i = 0; i < codes.size(); ++i) {
    const scalar index{indices.type(), codes[i]};
    if (index < 0 || index >= static_cast<double>(limit)) {
      fail(operation, "{}[{}] is {}; expected 0 to {}", role, i, to_string(index), limit - 1);
    }
  }
}

}  // namespace kernelscope
