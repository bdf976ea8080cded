---@meta

---A function that fails returns nil, the cause, and whether that is libvips's own.
local vips = {}

---@param result torch.Tensor gets the pixels as they are stored
---@param loader string
---@param bytes string
---@return integer? orientation EXIF's
---@return string? cause
---@return boolean? is_from_libvips
function vips.decode(result, loader, bytes) end

---@param loader string
---@param bytes string
---@return integer? orientation EXIF's
---@return any sizes a storage of channels, height and width as stored, or the cause
---@return boolean? is_from_libvips
function vips.measure(loader, bytes) end

---@param picture torch.Tensor
---@param suffix string
---@return string? bytes
---@return string? cause
function vips.encode(picture, suffix) end

return vips
