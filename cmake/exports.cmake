# What the shared library exports: the functions, variables and classes that the public headers declare and src/
# defines. A name stands for all of its overloads, or all of its members. Everything else stays inside, including the
# static GPU runtime and the header-only dependencies, which must not meet the program's own copies.
# tests/project/test_exports.py names whatever this list lacks or has too much of.
set(KERNELSCOPE_PUBLIC_NAMES
  awq_zeros_width benchmark benchmark_pair buffer check_kernel collect_profile compare convert current_device dequantize
  describe_machine device_count device_facts device_guard device_memory diff dims error explain facts_of fill
  fill_normal fill_poison fill_uniform gather_pages gpu_versions kernel_log load merge_split_k no_device_reason
  operator<< parse_dtype print profile_scope profile_start profile_stop reset_profile save save_timeline
  set_print_output stream_priorities summarize tensor_view to_html to_json to_string topology topology_of trace
  trace_step tracer why_not_close
  detail::is_tracing detail::level_is_on detail::may_be_tracing detail::print_level detail::print_point
  detail::admit_interruption detail::admit_loss detail::finish_at_exit detail::offer_rank detail::synchronize
  detail::check_page_path detail::read_copy detail::write_file detail::gpu_holding
  detail::compared_weights detail::counterparts detail::step_checker
  detail::check_subject detail::check_text detail::could_be_rounding detail::why_baseline_does_not_excuse
)

# Sets `result` to how the symbols of a name in namespace kernelscope begin. A mangled word starts with its length, so
# `trace` does not match `trace_step`.
function(kernelscope_mangle name result)
  set(mangled 11kernelscope)
  string(REPLACE "::" ";" words "${name}")
  foreach(word IN LISTS words)
    string(LENGTH ${word} length)
    if(word STREQUAL "operator<<")
      string(APPEND mangled ls)
    else()
      string(APPEND mangled ${length}${word})
    endif()
  endforeach()
  set(${result} ${mangled} PARENT_SCOPE)
endfunction()

# Makes a shared library export only these names.
function(kernelscope_export_only target)
  set(script "{\n  global:\n")
  foreach(name IN LISTS ARGN)
    kernelscope_mangle("${name}" mangled)
    # Functions and variables; const members; a class's vtable and type information.
    string(APPEND script "    _ZN${mangled}*; _ZNK${mangled}*; _ZT[ISV]N${mangled}*;\n")
  endforeach()
  string(APPEND script "  local: *;\n};\n")
  set(file ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  file(GENERATE OUTPUT ${file} CONTENT "${script}")
  target_link_options(${target} PRIVATE LINKER:--version-script=${file})
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${file})
endfunction()
