#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kernelscope/load.hpp"

// Commands describe their arguments here, and only main.cpp includes the parser, which is slow to compile.

namespace kernelscope::cli {

/// As diff(1).
enum exit_status : int { no_fault = 0, fault = 1, trouble = 2 };

struct argument {
  /// "--flag", or "NAME" for a positional argument.
  std::string name;
  /// A switch, a required value, an optional value, or a value that may be given many times.
  std::variant<bool*, std::string*, std::optional<std::string>*, std::vector<std::string>*> target;
  std::string help;
  /// What the help calls a flag's value, such as "FILE".
  std::string value_name;
};

struct command {
  std::string name;
  std::string help;
  /// Their targets must outlive the command: keep them in a shared_ptr that `run` holds.
  std::vector<argument> arguments;
  /// Prints to stdout. An exception becomes a message on stderr and the status `trouble`.
  std::function<exit_status()> run;
  /// Sees the words after the command's name before they are parsed. It may remove some, or hand all to `run_python`.
  std::function<void(std::vector<std::string>& words)> before_parsing{};
  /// Ends the command's help.
  std::string footer{};
};

/// Each command's file adds it with `const registration name{make_command};`.
struct registration {
  explicit registration(command (*make)());
};

/// `--dtype` and `--shape`, for the commands that open files.
struct load_arguments {
  std::optional<std::string> type, shape;

  void add_to(std::vector<argument>& arguments);
  load_options parse() const;
};

}  // namespace kernelscope::cli
