// Measures cases once, and judges them again under other constants. refit.py runs it.
//
//   rejudge measure TABLE < CASES   A case is a line of fields with tabs between: the reference, the run, and flags of
//                                   diff. Writes TABLE, and prints each case's pairs as "run name<tab>reference
//                                   name...".
//   rejudge judge TABLE...          For each line of values for `fitted_constants`, prints one line with two numbers
//                                   for each case: the position of its first fault or -1, and whether it is undecided.

#include <algorithm>
#include <bit>
#include <fstream>
#include <iostream>
#include <sstream>

#include "diff/measured_run.hpp"

namespace {

namespace ks = kernelscope;
namespace diagnose = kernelscope::diagnose;

/// A table serves only the build that wrote it, so it holds plain bytes.
template <class Item>
void write(std::ostream& table, const std::vector<Item>& items) {
  static_assert(std::is_trivially_copyable_v<Item>);
  table << items.size() << ':';
  table.write(reinterpret_cast<const char*>(items.data()), std::ssize(items) * sizeof(Item));
}

template <class Item>
bool read(std::istream& table, std::vector<Item>& items) {
  std::size_t count = 0;
  if (!(table >> count).ignore()) return false;
  items.resize(count);
  return table.read(reinterpret_cast<char*>(items.data()), std::ssize(items) * sizeof(Item)).good();
}

/// Each tensor's first step, then its count of inputs or -1, then those.
std::vector<std::int64_t> flat_edges(const diagnose::run_graph& graph) {
  std::vector<std::int64_t> flat;
  for (std::int64_t at = 0; at < std::ssize(graph.inputs); ++at) {
    const std::vector<std::int64_t>* inputs = graph.inputs_of(at);
    flat.insert(flat.end(), {graph.first_step[at], inputs == nullptr ? -1 : std::ssize(*inputs)});
    if (inputs != nullptr) flat.insert(flat.end(), inputs->begin(), inputs->end());
  }
  return flat;
}

bool read_case(std::istream& table, diagnose::measured_run& one) {
  std::vector<std::int64_t> flat;
  one = {};
  if (!read(table, one.seen) || !read(table, one.noise) || !read(table, one.graph.roles)) return false;
  if (!read(table, flat)) return false;
  for (auto next = flat.begin(); next != flat.end();) {
    one.graph.first_step.push_back(*next++);
    const std::int64_t count = *next++;
    one.graph.inputs.emplace_back();
    if (count < 0) continue;
    one.graph.inputs.back().emplace(next, next + count);
    next += count;
  }
  return true;
}

void measure_case(const std::string& line, std::ostream& table) {
  std::istringstream fields(line);
  std::string reference_path, run_path;
  std::getline(std::getline(fields, reference_path, '\t'), run_path, '\t');
  ks::diff_options options;
  for (std::string flag; std::getline(fields, flag, '\t');) {
    const std::string value = flag.substr(flag.find('=') + 1);
    if (flag.starts_with("--precision=")) options.precision.push_back(value);
    if (flag.starts_with("--baseline=")) options.baseline = value;
  }
  const ks::tensor_set reference = ks::load(reference_path), run = ks::load(run_path);
  const diagnose::measured_run measured = diagnose::measure_run(reference, run, options);
  write(table, measured.seen);
  write(table, measured.noise);
  write(table, measured.graph.roles);
  write(table, flat_edges(measured.graph));
  for (const auto& pair : measured.paired.pairs) std::cout << pair.run_name << '\t' << pair.reference_name << '\t';
  std::cout << '\n';
}

void judge_cases(const std::vector<diagnose::measured_run>& cases, const std::string& line) {
  std::istringstream values(line);
  std::array<double, sizeof(diagnose::fitted_constants) / sizeof(double)> constants{};
  for (double& constant : constants) values >> constant;
  for (const diagnose::measured_run& one : cases) {
    const std::vector<diagnose::judgement> judged =
        judge(one.seen, one.noise, one.graph, std::bit_cast<diagnose::fitted_constants>(constants));
    const auto fault = std::ranges::find(judged, diagnose::status::fault, &diagnose::judgement::is);
    const bool decided =
        std::ranges::count(judged, diagnose::doubt::none, &diagnose::judgement::unsure) == std::ssize(judged);
    std::cout << (fault == judged.end() ? -1 : fault - judged.begin()) << ' ' << !decided << ' ';
  }
  std::cout << '\n' << std::flush;
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 3) throw std::runtime_error("usage: rejudge measure TABLE, or rejudge judge TABLE...");
  if (std::string_view(arguments[1]) == "measure") {
    std::ofstream table(arguments[2], std::ios::binary);
    for (std::string line; std::getline(std::cin, line);) measure_case(line, table);
    return table.flush() ? 0 : 1;
  }
  std::vector<diagnose::measured_run> cases;
  for (int argument = 2; argument < count; ++argument) {
    std::ifstream table(arguments[argument], std::ios::binary);
    for (diagnose::measured_run one; read_case(table, one);) {
      cases.push_back(one);
    }
  }
  for (std::string line; std::getline(std::cin, line);) judge_cases(cases, line);
} catch (const std::exception& problem) {
  std::cerr << problem.what() << '\n';
  return 2;
}
