#pragma once

// The build fills these from the files in report/page. Nothing of a user's goes in here: the script adds that, as text.

namespace kernelscope::report {

/// The HTML report up to its data and its script.
extern const char* const diff_page;
/// Draws the report from its JSON.
extern const char* const diff_page_script;

}  // namespace kernelscope::report
