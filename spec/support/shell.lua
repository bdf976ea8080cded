-- Running `th` in a child process, in a folder of its own.
local paths = require("paths")
local utils = require("pl.utils")

local shell = { th = paths.concat(paths.execdir(), "th") }

-- A new folder with these files (relative name to contents). The caller removes it.
function shell.folder(files)
  local folder = paths.tmpname() .. ".d"
  assert(paths.mkdir(folder))
  for name, text in pairs(files or {}) do
    assert(paths.mkdir(paths.dirname(folder .. "/" .. name)))
    assert(utils.writefile(folder .. "/" .. name, text))
  end
  return folder
end

-- Runs `th WORDS` among those files. Returns its output, with its errors, and its exit status.
function shell.run(words, files)
  local folder = shell.folder(files)
  local command = "cd %s && timeout 60 env --default-signal=INT %s %s 2>&1; echo $?"
  local pipe = io.popen(command:format(utils.quote_arg(folder), utils.quote_arg(shell.th), words))
  local output, status = pipe:read("*a"):match("^(.-)(%d+)\n$")
  pipe:close()
  paths.rmall(folder, "yes")
  return output, tonumber(status)
end

function shell.script(source)
  return shell.run("main.lua", { ["main.lua"] = source })
end

return shell
