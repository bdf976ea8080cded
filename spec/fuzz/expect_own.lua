-- Takes the results of a pcall, and raises an error that is Lua's and not the reader's own. A
-- message may quote the input, so these are patterns, which the fuzzer cannot learn to write.
local LUA_ERRORS =
  { ":%d+: attempt to", "bad argument #%d", "assertion%sfailed!", "^not enough memory" }

return function(ok, result)
  for _, pattern in ipairs(ok and {} or LUA_ERRORS) do
    if result:find(pattern) then error(result, 0) end
  end
  return ok and result
end
