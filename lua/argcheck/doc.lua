---Records the documentation that a package gives while it loads: its calls of `doc(text)`, and the
---`doc` or `help` of its argcheck rules.
---@class argcheck.doc
---@overload fun(text: string)
local doc = {}

---@type string[]? nil unless recording
local recorded

---Starts recording.
function doc.record()
  recorded = {}
end

---Adds text to the recording. Does nothing unless `doc.record` was called.
---@param text string
function doc.doc(text)
  if recorded then table.insert(recorded, text) end
end

---Stops recording, and returns all the text.
---@return string text
function doc.stop()
  local text = table.concat(recorded or {})
  recorded = nil
  return text
end

return setmetatable(doc --[[@as table]], {
  __call = function(_, text)
    doc.doc(text)
  end,
})
