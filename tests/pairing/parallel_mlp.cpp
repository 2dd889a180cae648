// A stack of MLPs under tensor parallelism: the up projection is split by columns, and the down projection gives
// partial sums, which an all-reduce adds. The argument names a bug to switch on in layer 2.

#include <mpi.h>

#include <cmath>
#include <cstddef>
#include <random>
#include <string>
#include <vector>

#include "kernelscope/trace.hpp"

namespace ks = kernelscope;

namespace {

constexpr std::size_t layers = 4;
constexpr std::size_t faulty_layer = 2;
constexpr std::size_t tokens = 12;
constexpr std::size_t width = 48;
constexpr std::size_t hidden = 128;

using matrix = std::vector<float>;

matrix random_matrix(std::size_t size, float scale, std::mt19937& random) {
  std::normal_distribution<float> normal(0, scale);
  matrix values(size);
  for (float& value : values) value = normal(random);
  return values;
}

/// `left` has `inner` columns. The right factor is a window of a matrix whose rows are `stride` apart.
matrix multiply(const matrix& left, std::size_t inner, const float* right, std::size_t stride, std::size_t columns) {
  matrix product(tokens * columns);
  for (std::size_t row = 0; row < tokens; ++row) {
    for (std::size_t k = 0; k < inner; ++k) {
      for (std::size_t column = 0; column < columns; ++column) {
        product[row * columns + column] += left[row * inner + k] * right[k * stride + column];
      }
    }
  }
  return product;
}

void all_reduce(matrix& values) {
  MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

void trace_matrix(const std::string& name, const matrix& values) {
  KS_TRACE(name, ks::view(values.data(), {tokens, values.size() / tokens}));
}

void run_model(std::size_t rank, std::size_t ranks, const std::string& chosen_bug) {
  std::mt19937 random(7);  // Every rank needs the same weights.
  const std::size_t share = hidden / ranks;
  matrix x = random_matrix(tokens * width, 1, random);
  trace_matrix("input", x);
  for (std::size_t layer = 0; layer < layers; ++layer) {
    const std::string bug = layer == faulty_layer ? chosen_bug : "";
    const std::string prefix = "layers." + std::to_string(layer) + ".";
    const matrix up_weight = random_matrix(width * hidden, 0.15F, random);
    const matrix down_weight = random_matrix(hidden * width, 0.1F, random);

    matrix up = multiply(x, width, &up_weight[bug == "same_shard" ? 0 : rank * share], hidden, share);
    trace_matrix(prefix + "up", up);
    for (float& value : up) value = bug == "wrong_activation" && rank == 1 ? value : std::tanh(value);
    trace_matrix(prefix + "activation", up);

    matrix down = multiply(up, share, &down_weight[rank * share * width], width, width);
    if (bug == "wrong_partial" && rank == 1) down = multiply(up, share, down_weight.data(), width, width);
    trace_matrix(prefix + "partial", down);
    if (bug != "no_reduce") all_reduce(down);
    if (bug == "reduced_twice") all_reduce(down);
    trace_matrix(prefix + "down", down);

    const std::size_t end = bug == "stale_replica" && rank == 1 ? x.size() - width : x.size();
    for (std::size_t index = 0; index < end; ++index) x[index] += down[index];
    trace_matrix(prefix + "residual", x);
  }
}

}  // namespace

int main(int count, char** arguments) {
  MPI_Init(&count, &arguments);
  int rank = 0;
  int ranks = 1;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  run_model(static_cast<std::size_t>(rank), static_cast<std::size_t>(ranks), count > 1 ? arguments[1] : "");
  MPI_Finalize();
}
