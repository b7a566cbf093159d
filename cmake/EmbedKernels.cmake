# Run with -P. Writes the GPU kernels' source files, FOLDER/*.cl, into the C++ file OUTPUT as a table of texts.

file(GLOB paths "${FOLDER}/*.cl")
set(rows "")
foreach(path IN LISTS paths)
  get_filename_component(name "${path}" NAME)
  file(READ "${path}" text)
  string(APPEND rows "{\"${name}\", R\"kernel_source(${text})kernel_source\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"backends/gpu/runtime/source.h\"

std::span<const tenslet::detail::gpu::SourceFile> tenslet::detail::gpu::source_files() {
static constexpr SourceFile files[]{
${rows}};
return files;
}
")
