local lfs = require("lfs")
local paths = require("paths")
local shell = require("spec.support.shell")

local function collect(iterator)
  local names = {}
  for name in iterator do
    names[#names + 1] = name
  end
  return names
end

describe("paths", function()
  it("takes names apart as the shell's commands do", function()
    for path, parts in pairs({
      ["a/b.tar.gz"] = { "a", "b.tar.gz", "gz" },
      ["/a"] = { "/", "a" },
      ["a.d//b/"] = { "a.d", "b" },
      ["a"] = { ".", "a" },
    }) do
      assert.same(parts, { paths.dirname(path), paths.basename(path), paths.extname(path) })
    end
    assert.equal("b", paths.basename("a/b.png", "png"))
    assert.equal("b", paths.basename("a/b.png", ".png"))
    assert.equal("bpng", paths.basename("bpng", "png"))
  end)

  it("joins steps into an absolute path", function()
    assert.equal(paths.cwd() .. "/a/c/1", paths.concat("a/b", "../c/.", 1))
    assert.equal("/x", paths.concat("a", "/../x/"))
  end)

  it("names the function that was not given a path", function()
    assert.error_matches(function()
      paths.concat("a", nil)
    end, "paths.concat: expected a path, got nil")
  end)

  it("runs a file beside the caller, from any folder", function()
    local files = {
      ["a/main.lua"] = "print(paths.dofile('b.lua'))",
      ["a/b.lua"] = "return 1, paths.basename(paths.thisfile())",
    }
    assert.equal("1\tb.lua\n", (shell.run("a/main.lua", files)))
  end)

  it("removes its temporary files at the end", function()
    local name =
      shell.script("local name = paths.tmpname() assert(paths.filep(name)) io.write(name, ' ')")
    assert.matches("^/%S+ $", name)
    assert.is_false(paths.filep(name:sub(1, -2)))
  end)

  describe("in a folder", function()
    local folder

    before_each(function()
      folder = shell.folder({ ["b.png"] = "", ["a.txt"] = "", ["sub/c.png"] = "" })
    end)

    after_each(function()
      paths.rmall(folder, "yes")
    end)

    it("lists names in order", function()
      assert.same({ ".", "..", "a.txt", "b.png", "sub" }, paths.dir(folder))
      assert.same({ "b.png" }, collect(paths.files(folder, "%.png$")))
      assert.same({ "a.txt", "b.png" }, collect(paths.iterfiles(folder)))
      assert.same({ "sub" }, collect(paths.iterdirs(folder)))
      assert.is_nil(paths.dir(folder .. "/absent"))
    end)

    it("makes nested folders, and says why it cannot", function()
      assert.is_true(paths.mkdir(folder .. "/x/y/"))
      assert.is_true(paths.dirp(folder .. "/x/y"))
      assert.matches("a.txt/z: Not a directory", (select(2, paths.mkdir(folder .. "/a.txt/z"))))
    end)

    it("removes a tree only when told yes, and never through a link", function()
      paths.mkdir(folder .. "/tree")
      assert(lfs.link(folder .. "/sub", folder .. "/tree/link", true))
      assert.is_nil((paths.rmall(folder .. "/tree")))
      assert.is_true(paths.rmall(folder .. "/tree", "yes"))
      assert.is_false(paths.dirp(folder .. "/tree"))
      assert.is_true(paths.filep(folder .. "/sub/c.png"))
    end)
  end)
end)
