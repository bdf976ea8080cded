-- Files that are often mistaken for a .t7 or for safetensors, by their first bytes.
local SIGNATURES = {
  { "^\31\139", "compressed with gzip: unpack it first" },
  { "^BZh", "compressed with bzip2: unpack it first" },
  { "^\2537zXZ", "compressed with xz: unpack it first" },
  { "^PK\3\4", "a zip archive, as PyTorch's files are" },
  { "^\128[\2-\5]", "a Python pickle, as old PyTorch files are" },
  { "^\147NUMPY", "a NumPy array" },
  { "^\137HDF", "an HDF5 file" },
  { '^....%z%z%z%z{"', "a safetensors file: use safetensors.load" },
  { "^GGUF", "a GGUF file" },
  { "^MATLAB", "a MATLAB file" },
  { "^version https://git%-lfs", "a Git LFS pointer: run git lfs pull" },
  { "^%s*<", "a web page or XML, perhaps from a failed download" },
  { "^\255\254", "UTF-16 text" },
  { "^\254\255", "UTF-16 text" },
  { "^[%g%s]+$", "text" },
}

---Says what a file that starts with `head` is, if that is known.
---@param head string
---@return string?
return function(head)
  for _, signature in ipairs(SIGNATURES) do
    if head:find(signature[1]) then return signature[2] end
  end
end
