# At -O0, since they take far longer to compile than to run.
function(tbe_add_io_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE tbe_checked tbe::precompiled nlohmann_json::nlohmann_json)
  target_compile_options(${name} PRIVATE -O0)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/samples\\.cpp$")
tbe_join(io io.cpp ${sources})
tbe_add_io_program(tbe_io_tests ${io} ../cpu/allocations.cpp)
target_link_libraries(tbe_io_tests PRIVATE tbe_test_support)
target_compile_definitions(tbe_io_tests PRIVATE TBE_TEST_IO="${CMAKE_CURRENT_SOURCE_DIR}")
add_test(NAME io.cpu COMMAND tbe_io_tests)
set_tests_properties(io.cpu PROPERTIES LABELS io)

tbe_add_io_program(tbe_io_samples samples.cpp)
target_compile_options(tbe_io_samples PRIVATE -fno-exceptions -fno-rtti)
add_test(NAME io.python
  COMMAND sh -c [[command -v "${TBE_PYTHON:=python3}" || exit 77 && exec "$TBE_PYTHON" "$0" "$1"]]
  ${CMAKE_CURRENT_SOURCE_DIR}/python_safetensors.py $<TARGET_FILE:tbe_io_samples>)
set_tests_properties(io.python PROPERTIES LABELS io SKIP_RETURN_CODE 77)

if(TBE_BUILD_CUDA AND TBE_FULL_TESTS)
  tbe_add_io_program(tbe_io_cuda_tests devices.cu)
  target_link_libraries(tbe_io_cuda_tests PRIVATE tbe_test_support)
  add_test(NAME cuda.io COMMAND tbe_io_cuda_tests)
  set_tests_properties(cuda.io PROPERTIES LABELS cuda SKIP_RETURN_CODE 77)
endif()
