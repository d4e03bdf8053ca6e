# What find_package(tbe) reads.
include(${CMAKE_CURRENT_LIST_DIR}/tbeTargets.cmake)

foreach(tbe_component IN LISTS tbe_FIND_COMPONENTS)
  if(tbe_component STREQUAL "precompiled")
    include(${CMAKE_CURRENT_LIST_DIR}/precompiled/target.cmake)
    set(tbe_precompiled_FOUND TRUE)
  elseif(tbe_FIND_REQUIRED_${tbe_component})
    set(tbe_FOUND FALSE)
    set(tbe_NOT_FOUND_MESSAGE "tbe has no component '${tbe_component}'; its only one is 'precompiled'.")
  endif()
endforeach()
