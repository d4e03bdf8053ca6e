# A project of someone else's, which .ci/packages builds once for each way of getting tbe.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

# Lower than tbe needs, which its target must raise.
set(CMAKE_CXX_STANDARD 11)

if(DEFINED TBE_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(tbe GIT_REPOSITORY ${TBE_GIT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(tbe)
elseif(DEFINED TBE_FOLDER)
  add_subdirectory(${TBE_FOLDER} tbe)
else()
  find_package(tbe 0.1 REQUIRED)
endif()

add_executable(consumer main.cpp step.cpp)
target_link_libraries(consumer PRIVATE tbe::tbe)

foreach(property COMPILE_OPTIONS COMPILE_DEFINITIONS LINK_LIBRARIES LINK_OPTIONS)
  get_target_property(value tbe::tbe INTERFACE_${property})
  if(value)
    message(FATAL_ERROR "tbe::tbe imposes ${property}: ${value}")
  endif()
endforeach()
if(TARGET tbe_checked OR CMAKE_BUILD_TYPE OR CMAKE_CUDA_COMPILER OR CPACK_GENERATOR)
  message(FATAL_ERROR "tbe's own build settings reached its consumer")
endif()
