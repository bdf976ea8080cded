-- The classes that the seeds hold: one of plain fields, and one that lays out its own body.
local torch = require("torch")

local classes = {}

torch.class("Plain", nil, classes)

local Own = torch.class("Own", nil, classes)

function Own:write(file)
  file:writeInt(self.shorts:size())
  file:writeShort(self.shorts)
  file:writeObject(self.rest)
end

function Own:read(file)
  self.shorts = file:readShort(file:readInt())
  self.rest = file:readObject()
end

return classes
