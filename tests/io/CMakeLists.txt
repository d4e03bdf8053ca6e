# At -O0, and with only the main of the suite, since most of the time goes to compiling nlohmann/json.
function(tbe_add_io_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE tbe_checked nlohmann_json::nlohmann_json)
  target_compile_options(${name} PRIVATE -O0)
endfunction()

function(tbe_add_io_tests name)
  tbe_add_io_program(${name} ${ARGN} "$<FILTER:$<TARGET_OBJECTS:tbe_suite>,INCLUDE,support/main>")
  add_dependencies(${name} tbe_suite)
  target_link_libraries(${name} PRIVATE Catch2::Catch2)
  target_compile_definitions(${name} PRIVATE TBE_TEST_CATCH_VERSION=${Catch2_VERSION_MAJOR}
    TBE_TEST_VERSION_1="${CMAKE_CURRENT_SOURCE_DIR}/version_1")
endfunction()

set(sources bad_files.cpp checkpoints.cpp deltas.cpp saving.cpp shards.cpp version_1.cpp)
tbe_add_io_tests(tbe_io_tests ${sources})
set_target_properties(tbe_io_tests PROPERTIES UNITY_BUILD ON)
add_test(NAME io.cpu COMMAND tbe_io_tests)
set_tests_properties(io.cpu PROPERTIES LABELS io)

# The same files one by one, so that clang-tidy and editors have a command for each.
tbe_add_io_tests(tbe_io_tests_apart EXCLUDE_FROM_ALL ${sources})

tbe_add_io_program(tbe_io_samples samples.cpp)
target_compile_options(tbe_io_samples PRIVATE -fno-exceptions -fno-rtti)
add_test(NAME io.python
  COMMAND sh -c [[command -v "${TBE_PYTHON:=python3}" || exit 77 && exec "$TBE_PYTHON" "$0" "$1"]]
  ${CMAKE_CURRENT_SOURCE_DIR}/python_safetensors.py $<TARGET_FILE:tbe_io_samples>)
set_tests_properties(io.python PROPERTIES LABELS io SKIP_RETURN_CODE 77)

if(TBE_BUILD_CUDA)
  tbe_add_io_tests(tbe_io_cuda_tests devices.cu)
  add_test(NAME cuda.io COMMAND tbe_io_cuda_tests)
  set_tests_properties(cuda.io PROPERTIES LABELS cuda SKIP_RETURN_CODE 77)
endif()
