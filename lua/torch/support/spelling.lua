---Finds the names that a misspelt word may stand for, for "did you mean" messages.
local sorted_keys = require("torch.support.sorted_keys")

local spelling = {}

-- Shorter names differ by one letter on purpose, as `beta` and `beta1` do.
local MIN_LENGTH_FOR_TYPO = 7

---@param word string
---@return string
local function normalize(word)
  return (word:lower():gsub("[_%- ]", ""))
end

---Whether one letter was added, dropped, changed, or swapped with the next.
---@param a string
---@param b string
---@return boolean
local function is_one_typo(a, b)
  local at = 1
  while at <= #a and a:byte(at) == b:byte(at) do
    at = at + 1
  end
  local swapped = a:sub(at + 1, at + 1) .. a:sub(at, at) .. a:sub(at + 2)
  local a_rest, b_rest = a:sub(at + 1), b:sub(at + 1)
  return a_rest == b_rest or a_rest == b:sub(at) or a:sub(at) == b_rest or swapped == b:sub(at)
end

---The names that differ from a word only in case and underscores, or else those that also differ
---by one typo.
---@param word string
---@param names table<string, any> as keys
---@param min_length? integer of a name in which a typo counts
---@return string[]
function spelling.near(word, names, min_length)
  min_length = min_length or MIN_LENGTH_FOR_TYPO
  local same, close = {}, {}
  for _, name in ipairs(sorted_keys(names)) do
    if normalize(name) == normalize(word) then
      table.insert(same, name)
    elseif #name >= min_length and is_one_typo(normalize(word), normalize(name)) then
      table.insert(close, name)
    end
  end
  return same[1] and same or close
end

return spelling
