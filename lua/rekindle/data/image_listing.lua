---Finds the image files in a folder, and skips thumbnails, recycle bins and other files.
local formats = require("image.formats")
local image = require("image")
local lfs = require("lfs")
local options = require("rekindle.options")
local paths = require("paths")
local tablex = require("pl.tablex")
local utils = require("pl.utils")

local listing = {}

---Patterns for the lower-case names of thumbnails, recycle bins and snapshots.
local IGNORED = {
  "^%.",
  "^__macosx$",
  "^@eadir$", -- Synology
  "^#recycle$",
  "^#snapshot$",
  "^@recycle$", -- QNAP
  "^@recently%-snapshot$",
  "^@__thumb$",
  "^@transcode$",
  "^%$recycle%.bin$", -- Windows
  "^system volume information$",
  "^albumartsmall%.jpg$",
  "^albumart_{.*%.jpg$",
  "^lost%+found$",
  "%.thm$", -- a camera's thumbnail of a film
}

---The extensions of pictures that `image.load` cannot read. Many cameras' raw files would pass for
---TIFF, and give their thumbnail.
local UNREADABLE = tablex.makeset(utils.split([[
3fr arw cr2 cr3 crw dng erf kdc mrw nef nrw orf pef raf rw2 sr2 srw x3f
dcm dds eps exr hdr ico j2k jp2 jpf jpx jxl jxr pam pcx pfm psd svg tga xcf]]))

---Those of formats that it reads, beyond what `image.save` writes.
local READ_ONLY = tablex.makeset({ "avif", "heic", "heif", "jfif", "jpe", "pbm", "pnm" })

local SIGNATURE_BYTES = 64

---The sorted names in a folder, without those that match IGNORED.
---@param folder string
---@return string[]
function listing.visible(folder)
  local all = paths.dir(folder) or options.fail("data.images", "cannot list %s", folder)
  return tablex.filter(all, function(name)
    local lower = name:lower()
    for _, pattern in ipairs(IGNORED) do
      if lower:find(pattern) then return false end
    end
    return true
  end)
end

---A file is a picture if its extension says so, even a damaged one, or else if its contents do.
---@param path string
---@return boolean
local function is_picture(path)
  local extension = (paths.extname(path) or ""):lower()
  if image.is_supported(extension) or READ_ONLY[extension] then return true end
  if UNREADABLE[extension] then
    options.fail("data.images", "cannot read %s: convert it to PNG or JPEG, or move it", path)
  end
  local file = lfs.attributes(path, "mode") == "file" and io.open(path, "rb")
  if not file then return false end
  local start = file:read(SIGNATURE_BYTES) or ""
  file:close()
  return formats.recognise(start) ~= nil
end

---Appends to `files` the picture at `path`, or those in and below that folder.
---@param files string[]
---@param path string
---@param ancestors? table<string, boolean> the enclosing folders, to which a link may lead back
function listing.collect(files, path, ancestors)
  if not paths.dirp(path) then
    if is_picture(path) then files[#files + 1] = path end
    return
  end
  ancestors = ancestors or {}
  local info = lfs.attributes(path)
  local identity = info.dev .. ":" .. info.ino
  if ancestors[identity] then return end
  ancestors[identity] = true
  for _, name in ipairs(listing.visible(path)) do
    listing.collect(files, path .. "/" .. name, ancestors)
  end
  ancestors[identity] = nil
end

return listing
