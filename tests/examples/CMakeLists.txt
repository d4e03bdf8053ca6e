set(TBE_DATA_DIR "" CACHE PATH "A folder with ml-100k/, ml-latest-small/ and criteo/, for the accuracy tests")

# Each case is a function of the script.
function(add_example_tests program script)
  foreach(case IN LISTS ARGN)
    add_test(NAME ${program}.${case}
      COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/${script} $<TARGET_FILE:${program}> ${case} "${TBE_DATA_DIR}")
    set_tests_properties(${program}.${case} PROPERTIES LABELS examples)
  endforeach()
endfunction()

add_example_tests(tbe_criteo criteo.sh
  saved_forms malformed_lines unusable_files command_line generated_log every_column last_fifth)
add_example_tests(tbe_movielens movielens.sh
  saved_forms malformed_lines unusable_files command_line learns_tastes huge_ids recommendations genres bad_movies)

if(TBE_DATA_DIR)
  add_example_tests(tbe_criteo criteo.sh real_data)
  add_example_tests(tbe_movielens movielens.sh real_data)
endif()
