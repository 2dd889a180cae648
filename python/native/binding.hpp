#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "kernelscope/diff.hpp"
#include "kernelscope/scalar.hpp"
#include "kernelscope/stream.hpp"
#include "kernelscope/view.hpp"

// Results cross to Python as dicts of plain values, from which the package makes its dataclasses.

namespace kernelscope::python {

namespace nb = nanobind;

void bind_check(nb::module_& module);
void bind_files(nb::module_& module);
void bind_machine(nb::module_& module);
void bind_replay(nb::module_& module);
void bind_weights(nb::module_& module);

nb::object report_fields(diff_report whole);

/// Names come from files and need not be UTF-8. They cross as `os.fsdecode` and `os.fsencode` have them.
nb::object plain(const std::string& text);
std::string bytes_of(const nb::str& text);

nb::object plain(const dims& values);
nb::object plain(scalar value);
inline nb::object plain(dtype type) { return nb::str(info(type).name); }
inline nb::object plain(nb::object value) { return value; }

template <class Number>
  requires std::is_arithmetic_v<Number>
nb::object plain(Number value) {
  return nb::cast(value);
}

template <class Value>
nb::object plain(const std::optional<Value>& value) {
  return value ? plain(*value) : nb::none();
}

template <class Value, class Convert>
nb::object tuple_of(const std::vector<Value>& values, const Convert& convert) {
  nb::list result;
  for (const Value& value : values) result.append(convert(value));
  return nb::tuple(result);
}

template <class Value>
nb::object plain(const std::vector<Value>& values) {
  return tuple_of(values, [](const Value& value) { return plain(value); });
}

template <class... Values>
nb::object plain(const std::variant<Values...>& value) {
  return std::visit([](const auto& held) { return plain(held); }, value);
}

template <class Value>
nb::object plain(const std::map<std::string, Value>& values) {
  nb::dict result;
  for (const auto& [key, value] : values) result[plain(key)] = plain(value);
  return result;
}

struct field {
  template <class Value>
  field(const char* field_name, const Value& held) : name(field_name), value(plain(held)) {}

  const char* name;
  nb::object value;
};

nb::object fields(std::initializer_list<field> all);

inline stream stream_at(std::uintptr_t handle) { return stream::from_handle(reinterpret_cast<void*>(handle)); }

template <class Job>
auto without_gil(const Job& job) {
  const nb::gil_scoped_release released;
  return job();
}

}  // namespace kernelscope::python
