#include <CLI/CLI.hpp>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <iostream>
#include <map>
#include <new>

#include "command.hpp"
#include "core/text.hpp"

namespace kernelscope::cli {
namespace {

std::map<std::string, command>& commands() {
  static std::map<std::string, command> all;
  return all;
}

void add_argument(CLI::App& app, const argument& described) {
  const auto& [name, target, help, value_name] = described;
  if (const auto* flag = std::get_if<bool*>(&target)) {
    app.add_flag(name, **flag, help);
  } else if (const auto* required = std::get_if<std::string*>(&target)) {
    app.add_option(name, **required, help)->required()->type_name(value_name);
  } else if (const auto* optional = std::get_if<std::optional<std::string>*>(&target)) {
    const auto store = [value = *optional](const std::string& text) { *value = text; };
    app.add_option_function<std::string>(name, store, help)->type_name(value_name);
  } else {
    app.add_option(name, *std::get<std::vector<std::string>*>(target), help)
        ->allow_extra_args(false)
        ->type_name(value_name);
  }
}

exit_status complain(const std::string& message) {
  std::fprintf(stderr, "kernelscope: %s\n", printable(message).c_str());
  return trouble;
}

std::vector<std::string> words_to_parse(int argc, char** argv) {
  if (argc < 2) return {};
  std::vector<std::string> words(argv + 2, argv + argc);
  const auto chosen = commands().find(argv[1]);
  if (chosen != commands().end() && chosen->second.before_parsing) chosen->second.before_parsing(words);
  words.insert(words.begin(), argv[1]);
  return words;
}

exit_status run(int argc, char** argv) {
  CLI::App app("Names the first tensor where a run goes wrong, and says how.", "kernelscope");
  app.set_version_flag("--version", "kernelscope " KS_VERSION);
  app.require_subcommand(0, 1);
  app.footer("Exit status: 0 no fault, 1 a fault, 2 trouble.");
  for (const auto& [name, described] : commands()) {
    CLI::App* subcommand = app.add_subcommand(name, described.help);
    for (const argument& each : described.arguments) add_argument(*subcommand, each);
    if (!described.footer.empty()) subcommand->footer(described.footer);
  }
  const std::vector<std::string> words = words_to_parse(argc, argv);
  try {
    app.parse(std::vector<std::string>(words.rbegin(), words.rend()));
  } catch (const CLI::Success& request) {
    app.exit(request);
    return no_fault;
  } catch (const CLI::ParseError& problem) {
    return complain(std::string(problem.what()) + " (see --help)");
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return trouble;
  }
  return commands().at(app.get_subcommands().front()->get_name()).run();
}

}  // namespace

registration::registration(command (*make)()) {
  const command made = make();
  commands().emplace(made.name, made);
}

}  // namespace kernelscope::cli

int main(int argc, char** argv) {
  namespace cli = kernelscope::cli;
  try {
    const cli::exit_status status = cli::run(argc, argv);
    // A report that did not reach its file must not look like a verdict.
    if (!std::cout.flush() || std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      return cli::complain(std::string("cannot write the output: ") + std::strerror(errno));
    }
    return status;
  } catch (const std::bad_alloc&) {
    return cli::complain("out of memory");
  } catch (const std::exception& problem) {
    return cli::complain(problem.what());
  }
}
