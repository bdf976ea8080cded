local ROOT = debug.getinfo(1, "S").source:match("^(.*)nngraph/origin%.lua$")

---@param frame debuginfo
---@return boolean
local function is_ours(frame)
  if frame.what == "C" then return true end
  local package = frame.source:sub(1, #ROOT) == ROOT and frame.source:match("^%a+", #ROOT + 1)
  return package == "nngraph" or package == "graph" or package == "torch"
end

---Where the script is that is building a graph.
---@return string place as "[file]:line"
---@return string name of its function, or ""
local function origin()
  for level = 2, math.huge do
    local frame = debug.getinfo(level, "Sln")
    if not frame then break end
    if not is_ours(frame) then
      return ("[%s]:%d"):format(frame.short_src, frame.currentline), frame.name or ""
    end
  end
  return "[?]:0", ""
end

return origin
