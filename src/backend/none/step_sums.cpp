#include "backend/step_sums.hpp"

#include "backend/none/absent.hpp"

namespace kernelscope::gpu {

template <class Sums>
std::vector<Sums> sum_rows(const step_operands&, const std::vector<step_row>&, stream) {
  absent();
}

template std::vector<size_sums> sum_rows(const step_operands&, const std::vector<step_row>&, stream);
template std::vector<step_error_sums> sum_rows(const step_operands&, const std::vector<step_row>&, stream);

std::vector<step_column_sums> sum_columns(const step_operands&, const std::vector<step_row>&, stream) { absent(); }

}  // namespace kernelscope::gpu
