find_package(ZLIB REQUIRED)
rk_lua_package(rekindle ZLIB::ZLIB)

# Modules of their own, so that a large library loads only when a file needs it.
pkg_check_modules(Archive REQUIRED IMPORTED_TARGET libarchive)
pkg_check_modules(ICU REQUIRED IMPORTED_TARGET icu-uc icu-i18n)
rk_native_module(lua_archive rekindle archive
  SOURCES libraries/archive.c LIBRARIES PkgConfig::Archive)
rk_native_module(lua_charset rekindle charset SOURCES libraries/charset.c LIBRARIES PkgConfig::ICU)
pkg_check_modules(Transfer REQUIRED IMPORTED_TARGET libcurl>=7.85 libcrypto)
rk_native_module(lua_transfer rekindle transfer
  SOURCES libraries/transfer.c LIBRARIES PkgConfig::Transfer)
pkg_check_modules(Protobuf REQUIRED IMPORTED_TARGET libprotobuf-c)
rk_native_module(lua_protobuf rekindle protobuf
  SOURCES libraries/protobuf.c LIBRARIES PkgConfig::Protobuf)
pkg_check_modules(Tokens REQUIRED IMPORTED_TARGET icu-uc libpcre2-8 libsodium libxxhash)
rk_sources(sources pretrained/tokenizer/native)
rk_native_module(lua_tokens rekindle tokens SOURCES ${sources} LIBRARIES PkgConfig::Tokens)

# An engine is a module of its own, so that only the programs that use it need its library.
function(rk_engine name)
  rk_native_module(lua_${name} rekindle ${name} SOURCES engines/${name}.c LIBRARIES ${ARGN})
endfunction()

option(REKINDLE_MPI "Build rekindle.distributed's engines if MPI is found" ON)
if(REKINDLE_MPI)
  find_package(MPI QUIET COMPONENTS C)
endif()
if(NOT MPI_C_FOUND OR NOT REKINDLE_MPI)
  message(STATUS "MPI: not built, so rekindle.distributed runs one process only")
  return()
endif()
rk_engine(mpi MPI::MPI_C)

if(TARGET rk_cuda)
  find_package(CUDAToolkit QUIET)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
endif()
if(TARGET rk_cuda AND NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  rk_engine(nccl CUDA::cudart ${NCCL_LIBRARY})
  target_include_directories(lua_nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  message(STATUS "MPI: built, with NCCL for GPU tensors")
else()
  message(STATUS "MPI: built without NCCL, so GPU tensors travel by way of the host")
endif()
