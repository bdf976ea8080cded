---Runs Graphviz's `dot` command. Only temporary files are named on its command line.
local replace = require("torch.file.replace")
local tablex = require("pl.tablex")
local utils = require("pl.utils")

local render = {}

---The extensions that stand for a picture. Any other gets the DOT text.
local PICTURES = tablex.makeset({ "svg", "png", "pdf", "jpg", "jpeg", "gif", "webp", "ps", "eps" })

---@param path string
---@return string extension in lower case; empty if there is none
function render.extension(path)
  return (path:match("%.(%w+)$") or ""):lower()
end

---@param text string DOT
---@param format string one of Graphviz's, such as "svg"
---@param algorithm? string one of its layouts
---@return string picture
function render.run(text, format, algorithm)
  algorithm = algorithm or "dot"
  for _, word in ipairs({ algorithm, format }) do
    if not word:find("^%w+$") then error(("graph: Graphviz has no %q"):format(word), 0) end
  end
  local source = os.tmpname()
  local ok, status, picture, complaint = pcall(function()
    assert(utils.writefile(source, text, true))
    local command = ("dot -K%s -T%s %s"):format(algorithm, format, utils.quote_arg(source))
    return select(2, utils.executeex(command, true))
  end)
  os.remove(source)
  if not ok then error(status, 0) end
  if status == 0 and picture ~= "" then return picture end
  local cause = tostring(complaint):gsub("%s+$", "")
  if not cause:find("dot: .*not found") then error("graph: Graphviz failed: " .. cause, 0) end
  error("graph: there is no command dot; is Graphviz installed? (apt install graphviz)", 0)
end

---Replaces a file by a picture's bytes.
---@param path string
---@param bytes string
function render.write(path, bytes)
  local ok, cause = pcall(replace, path, bytes)
  if not ok then error(("saveDot: cannot write %s: %s"):format(path, cause), 0) end
end

---Writes a graph in the format that the file's extension names. A failure keeps any old file.
---@param path string
---@param text string DOT
function render.save(path, text)
  local format = render.extension(path)
  if format == "html" or format == "htm" then error("saveDot: only a model has an HTML page", 0) end
  render.write(path, PICTURES[format] and render.run(text, format) or text)
end

return render
