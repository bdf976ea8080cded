---Reads a suite's command line: `[--seconds S] [NAME...]`.

---@param words string[]
---@param seconds number the default
---@return number seconds
---@return string[] names
return function(words, seconds)
  local names = {}
  for i, word in ipairs(words) do
    if words[i - 1] == "--seconds" then
      seconds = assert(tonumber(word), "--seconds needs a number")
    elseif word ~= "--seconds" then
      names[#names + 1] = word
    end
  end
  return seconds, names
end
