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

add_example_tests(tbe_criteo criteo.sh
  saved_forms malformed_lines unusable_files command_line generated_log every_column last_fifth
  other_optimizers sixteen_bits missing_combinations)
add_example_tests(tbe_movielens movielens.sh
  saved_forms malformed_lines unusable_files command_line learns_tastes huge_ids recommendations genres bad_movies)

if(TBE_DATA_DIR)
  add_example_tests(tbe_criteo criteo.sh real_data real_data_combinations)
  add_example_tests(tbe_movielens movielens.sh real_data)
endif()

if(TBE_BUILD_CUDA)
  add_example_tests(tbe_criteo criteo.sh missing_cuda_combination)
  add_gpu_test(criteo tbe_criteo criteo.sh cuda)
  add_gpu_test(own_memory tbe_own_memory own_memory.sh two_steps)
  if(TBE_DATA_DIR)
    add_gpu_test(criteo_real_data tbe_criteo criteo.sh cuda_real_data)
  endif()
else()
  add_example_tests(tbe_criteo criteo.sh built_without_cuda)
endif()

if(nlohmann_json_FOUND)
  add_example_tests(tbe_criteo criteo.sh save_and_resume)
  if(TBE_BUILD_CUDA)
    add_gpu_test(criteo_save_and_resume tbe_criteo criteo.sh cuda_save_and_resume)
  endif()
else()
  add_example_tests(tbe_criteo criteo.sh built_without_checkpoints)
endif()
