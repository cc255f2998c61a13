# cmake -DFOLDER=web -DOUTPUT=web_files.cpp -P embed.cmake
# Writes the definition of web_files(), with every file of the folder that is not hidden.

file(GLOB_RECURSE paths RELATIVE ${FOLDER} ${FOLDER}/*)
list(FILTER paths EXCLUDE REGEX "(^|/)\\.")
set(entries "")
foreach(path IN LISTS paths)
  file(READ ${FOLDER}/${path} digits HEX)
  file(SIZE ${FOLDER}/${path} size)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${digits}")
  string(APPEND entries "      {\"${path}\", {\"${escaped}\", ${size}}},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"server/page.h\"

std::vector<synod::EmbeddedFile> synod::web_files() {
  return {
${entries}  };
}
")
