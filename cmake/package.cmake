# The installed package and its archive. Both are relocatable, and the same for every architecture.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(tbe_package_dir ${CMAKE_INSTALL_DATADIR}/cmake/tbe)
install(DIRECTORY include/tbe TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/tbe)
install(TARGETS tbe EXPORT tbe INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT tbe NAMESPACE tbe:: FILE tbeTargets.cmake DESTINATION ${tbe_package_dir})
# tbe::precompiled is installed as sources, and its consumer builds it with its own compiler.
install(DIRECTORY cmake/precompiled DESTINATION ${tbe_package_dir})
install(FILES cmake/tbeConfig.cmake DESTINATION ${tbe_package_dir})
write_basic_package_version_file(tbeConfigVersion.cmake COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)
install(FILES ${PROJECT_BINARY_DIR}/tbeConfigVersion.cmake DESTINATION ${tbe_package_dir})

if(PROJECT_IS_TOP_LEVEL)
  # Nothing that is installed is built, so neither `install` nor cpack waits for the tests to compile.
  set(CMAKE_SKIP_INSTALL_ALL_DEPENDENCY ON)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME tbe-${PROJECT_VERSION})
  set(CPACK_SOURCE_IGNORE_FILES /\\.git/ ${PROJECT_SOURCE_DIR}/build/)
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
