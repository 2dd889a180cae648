#pragma once

#include "kernelscope/diff.hpp"
#include "report/json_object.hpp"

namespace kernelscope::report {

/// What `to_json` prints.
json_object diff_object(const diff_report& report);

}  // namespace kernelscope::report
