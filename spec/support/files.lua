-- Scratch folders, whole files and child processes, for the specs of files.
local files = {}

local function quoted(text)
  return "'" .. text:gsub("'", "'\\''") .. "'"
end

---The output of a shell command, with its errors.
function files.shell(command, ...)
  local words = { ... }
  for i, word in ipairs(words) do
    words[i] = quoted(word)
  end
  local pipe = assert(io.popen("exec 2>&1; " .. command:format(unpack(words))))
  local output = pipe:read("*a")
  pipe:close()
  return output
end

---The output of Lua code in another process, then its exit status in brackets.
function files.run(code)
  return files.shell("/proc/$PPID/exe -e %s; printf [$?]", code)
end

function files.new_folder()
  return (files.shell("mktemp -d"):gsub("\n", ""))
end

function files.remove_folder(folder)
  files.shell("rm -r %s", folder)
end

---Gives each spec of a `describe` a new folder, which `set_up` receives, and removes it afterwards.
function files.scratch(set_up)
  local busted, folder = require("busted"), nil
  busted.before_each(function()
    folder = files.new_folder()
    set_up(folder)
  end)
  busted.after_each(function()
    files.remove_folder(folder)
  end)
end

function files.read(path)
  local file = assert(io.open(path, "rb"))
  local bytes = file:read("*a")
  file:close()
  return bytes
end

function files.write(path, bytes)
  local file = assert(io.open(path, "wb"))
  file:write(bytes)
  file:close()
end

---Raises an error unless `action(...)` raises one that holds `text`.
function files.refuses(text, action, ...)
  local ok, message = pcall(action, ...)
  if ok then error("no error was raised; expected: " .. text, 2) end
  if not message:find(text, 1, true) then error(("no '%s' in: %s"):format(text, message), 2) end
end

return files
