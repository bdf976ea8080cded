---Runs `th [-l NAME | -e CODE]... [SCRIPT ARGUMENTS...]`.
---@param words string[] the command line, with the program at 0
local function run(words)
  require("torch")
  local at = 1
  while words[at] == "-e" or words[at] == "-l" do
    local value = words[at + 1]
    if words[at] == "-l" then require(value) else assert(loadstring(value, "=-e"))() end
    at = at + 2
  end
  if not words[at] then return end
  _G.arg = {}
  for i = 0, #words do
    arg[i - at] = words[i]
  end
  assert(loadfile(words[at]))(unpack(words, at + 1))
end

---@param words string[]
---@return integer status
return function(words)
  local ok, message = xpcall(run, debug.traceback, words)
  if not ok then io.stderr:write("th: ", tostring(message), "\n") end
  return ok and 0 or 1
end
