#pragma once

namespace kernelscope::report {

/// The HTML report, which the build makes from the files in report/page. Its script draws the JSON that takes the place
/// of "null" in the element "report".
extern const char* const diff_page;

}  // namespace kernelscope::report
