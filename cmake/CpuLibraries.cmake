# rk_cpu_libraries: what the CPU device is built on.
find_package(OpenMP REQUIRED COMPONENTS C)
find_package(PkgConfig REQUIRED)
pkg_check_modules(OpenBLAS REQUIRED IMPORTED_TARGET openblas)

add_library(rk_cpu_libraries INTERFACE)
target_link_libraries(rk_cpu_libraries INTERFACE OpenMP::OpenMP_C PkgConfig::OpenBLAS m)

# glibc has had vector forms of all the functions in cpu/variant.h since 2.35.
include(CheckLibraryExists)
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  check_library_exists(mvec _ZGVdN8v_tanhf "" RK_HAVE_LIBMVEC)
endif()
if(RK_HAVE_LIBMVEC)
  target_compile_definitions(rk_cpu_libraries INTERFACE RK_HAVE_LIBMVEC)
  target_link_libraries(rk_cpu_libraries INTERFACE mvec)
endif()
