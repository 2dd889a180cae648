# Writes the C++ source that holds the HTML report's page. Editing one of the page's files configures again.
function(kernelscope_embed_page output)
  set(folder ${PROJECT_SOURCE_DIR}/src/report/page)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})

  file(READ ${folder}/page.css style)
  file(READ ${folder}/page.html markup)
  string(CONFIGURE "${markup}" markup @ONLY)
  set(script "")
  # The others only declare, so main.js must be last.
  foreach(part elements verdict chart heat_maps path faults table main)
    file(READ ${folder}/${part}.js text)
    string(APPEND script "${text}")
  endforeach()

  file(CONFIGURE OUTPUT ${output} @ONLY CONTENT [[
#include "report/diff_page.hpp"

const char* const kernelscope::report::diff_page = R"page(@markup@)page";
const char* const kernelscope::report::diff_page_script = R"page(@script@)page";
]])
endfunction()
