cmake_minimum_required(VERSION 3.22)
project(Rekindle VERSION 0.1.0 LANGUAGES C
  DESCRIPTION "A Lua-scriptable neural-network framework that runs Torch7 programs")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(default_isas baseline avx2 avx512)
else()
  set(default_isas baseline)
endif()
set(REKINDLE_ISAS "${default_isas}" CACHE STRING "Instruction sets to compile the CPU kernels for")
set(REKINDLE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
option(REKINDLE_CUDA "Build the CUDA plug-in if the toolkit is found" ON)
option(REKINDLE_TESTS "Build the C tests and examples" ON)
option(REKINDLE_ROCK "Install in the layout of a LuaRocks rock" OFF)
option(REKINDLE_WERROR "Treat warnings as errors" OFF)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Compiler)
include(Layout)
include(CpuLibraries)

# Each folder sees the headers of those before it, and no others.
add_library(rk_core_headers INTERFACE)
target_include_directories(rk_core_headers INTERFACE core core/include)

add_library(rekindle SHARED)
target_include_directories(rekindle INTERFACE $<INSTALL_INTERFACE:include>)
# nodelete: LuaJIT unloads libraries at exit, under the feet of OpenMP's threads.
target_link_options(rekindle PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map
  LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
install(TARGETS rekindle EXPORT rekindle LIBRARY DESTINATION lib)
if(NOT REKINDLE_ROCK)
  set_target_properties(rekindle PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
  include(Packaging)
endif()

add_subdirectory(core)
add_subdirectory(nn)
if(REKINDLE_CUDA)
  add_subdirectory(cunn)
endif()
add_subdirectory(lua)
if(REKINDLE_TESTS)
  enable_testing()
  add_subdirectory(spec)
  add_subdirectory(examples)
endif()
