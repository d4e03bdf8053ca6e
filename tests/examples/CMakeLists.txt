# Each case is a function of the script.
function(add_script_test name program script case)
  add_test(NAME ${name}
    COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/${script} $<TARGET_FILE:${program}> ${case} "${TBE_DATA_DIR}")
  set_tests_properties(${name} PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
endfunction()

function(add_example_tests program script)
  foreach(case IN LISTS ARGN)
    add_script_test(${program}.${case} ${program} ${script} ${case})
    set_tests_properties(${program}.${case} PROPERTIES LABELS examples)
  endforeach()
endfunction()

function(add_gpu_test name program script case)
  add_script_test(cuda.${name} ${program} ${script} ${case})
  set_tests_properties(cuda.${name} PROPERTIES LABELS cuda SKIP_RETURN_CODE 77)
endfunction()

add_test(NAME quickstart COMMAND tbe_quickstart)
set_tests_properties(quickstart PROPERTIES PASS_REGULAR_EXPRESSION "out\\[0\\] = 0\\.(49|50)")
# GCC optimises for size whatever follows a call to a cold function, so a cold constructor would slow the user's loops.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_BUILD_TYPE STREQUAL Release AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_test(NAME quickstart.loop_is_vectorised COMMAND ${CMAKE_OBJDUMP} --disassemble=main $<TARGET_FILE:tbe_quickstart>)
  set_tests_properties(quickstart.loop_is_vectorised PROPERTIES PASS_REGULAR_EXPRESSION "(sub|add)ps")
endif()
add_test(NAME docs.show_examples COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}
  -P ${CMAKE_CURRENT_SOURCE_DIR}/docs_show_examples.cmake)
if(TARGET tbe_tutorial)
  add_test(NAME tutorial COMMAND tbe_tutorial)
endif()

# The two rows start at about 1 and at 0.5, and one step at rate 0.01 takes 0.01 from each.
add_test(NAME compiled_once COMMAND tbe_compiled_once)
set_tests_properties(compiled_once PROPERTIES PASS_REGULAR_EXPRESSION "^1\\.48\n")
set(kernel_symbol "detail::cpu::[^\n]*(Forward|Backward)")
add_test(NAME compiled_once.program_has_kernels COMMAND ${CMAKE_NM} -C $<TARGET_FILE:tbe_compiled_once>)
set_tests_properties(compiled_once.program_has_kernels PROPERTIES PASS_REGULAR_EXPRESSION ${kernel_symbol})
add_test(NAME compiled_once.caller_has_no_kernel COMMAND ${CMAKE_NM} -C $<TARGET_OBJECTS:tbe_compiled_once_caller>)
set_tests_properties(compiled_once.caller_has_no_kernel PROPERTIES
  PASS_REGULAR_EXPRESSION " U [^\n]*CompiledCpu::run" FAIL_REGULAR_EXPRESSION "${kernel_symbol}|Portable::run")

add_example_tests(tbe_quantize quantize.sh publishes)
add_example_tests(tbe_criteo criteo.sh
  saved_forms malformed_lines unusable_files command_line generated_log every_column last_fifth
  other_optimizers sixteen_bits missing_combinations keys loader clipping)
add_example_tests(tbe_movielens movielens.sh
  saved_forms malformed_lines unusable_files command_line learns_tastes huge_ids recommendations genres bad_movies)

if(TBE_DATA_DIR)
  add_example_tests(tbe_criteo criteo.sh real_data real_data_combinations real_data_features)
  add_example_tests(tbe_movielens movielens.sh real_data)
endif()

if(TBE_BUILD_CUDA)
  add_example_tests(tbe_criteo criteo.sh missing_cuda_combination)
  add_gpu_test(criteo tbe_criteo criteo.sh cuda)
  add_gpu_test(criteo_keys tbe_criteo criteo.sh cuda_keys)
  add_gpu_test(own_memory tbe_own_memory own_memory.sh two_steps)
  add_gpu_test(cached_tables tbe_cached_tables cached_tables.sh same_loss)
  if(TBE_DATA_DIR AND TBE_FULL_TESTS)
    add_gpu_test(criteo_real_data tbe_criteo criteo.sh cuda_real_data)
  endif()
else()
  add_example_tests(tbe_criteo criteo.sh built_without_cuda)
endif()

if(nlohmann_json_FOUND)
  add_example_tests(tbe_inspect inspect.sh describes damage)
  add_example_tests(tbe_criteo criteo.sh save_and_resume resume_in_the_middle)
  add_example_tests(tbe_serving serving.sh kill_and_restart follows_deltas trainer_goes_back damaged_files command_line)
  if(TBE_DATA_DIR)
    add_example_tests(tbe_criteo criteo.sh real_data_resume)
    add_example_tests(tbe_serving serving.sh real_data)
  endif()
  if(TBE_BUILD_CUDA)
    add_gpu_test(criteo_save_and_resume tbe_criteo criteo.sh cuda_save_and_resume)
    add_gpu_test(criteo_resume_in_the_middle tbe_criteo criteo.sh cuda_resume_in_the_middle)
    if(TBE_DATA_DIR AND TBE_FULL_TESTS)
      add_gpu_test(criteo_real_data_resume tbe_criteo criteo.sh cuda_real_data_resume)
    endif()
  endif()
else()
  add_example_tests(tbe_criteo criteo.sh built_without_checkpoints)
endif()
