-- A scratch folder without a child process, whose pipe libFuzzer's alarm would interrupt.
local dir = require("pl.dir")
local lfs = require("lfs")

---Calls `action` with a new folder, and then removes that.
return function(action)
  local claim = os.tmpname()
  local folder = claim .. ".d"
  assert(lfs.mkdir(folder))
  action(folder)
  assert(dir.rmtree(folder))
  os.remove(claim)
end
