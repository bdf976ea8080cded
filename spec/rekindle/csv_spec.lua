local data = require("rekindle.data")
local files = require("spec.support.files")

describe("data.csv", function()
  local folder

  lazy_setup(function()
    folder = files.new_folder()
  end)
  lazy_teardown(function()
    files.remove_folder(folder)
  end)

  local function open(text, options)
    files.write(folder .. "/table.csv", text)
    return data.csv(folder .. "/table.csv", options)
  end

  local function contents(set)
    local rows = {}
    for i = 1, set:size() do
      local input, target = set:get(i)
      rows[i] = input:totable()
      table.insert(rows[i], set.classes and set.classes[target] or target and target[1])
    end
    return rows
  end

  local CLEAN = "size,price,kind\n1.5,1250,pear\n-2,0.25,apple\n3,7,pear\n"

  it("reads a gzipped file, across the pieces in which it is parsed", function()
    local lines = { "n,note,twice" }
    for n = 1, 9000 do
      lines[n + 1] = ('%d,"a, ""b""\r\nc",%d'):format(n, 2 * n)
    end
    files.write(folder .. "/long.csv", table.concat(lines, "\r\n"))
    files.shell("gzip %s", folder .. "/long.csv")
    local rows = contents(data.csv(folder .. "/long.csv.gz", { target = 3, ignore = "note" }))
    assert.equal(9000, #rows)
    for n, row in ipairs(rows) do
      assert(row[1] == n and row[2] == 2 * n)
    end
  end)

  it("looks through the whole file for the decimal mark, and for the encoding", function()
    local set =
      open("a;b;c\n" .. ("1.250;2;x\n"):rep(8000) .. "0,5;1\160000;\252\n", { ignore = 3 })
    assert.same({ { 1250, 2 }, { 0.5, 1000 } }, { set:get(1):totable(), set:get(8001):totable() })
  end)

  it("keeps the first row of a file without a header", function()
    assert.same({ { 1.5, 2 }, { 3, 4.5 } }, contents(open("1,5;2\n3;4,5\n", { target = 2 })))
  end)

  it("sorts the classes, or takes them and the columns from another dataset", function()
    local first = open(CLEAN, { target = "kind" })
    assert.same({ { "apple", "pear" }, { "size", "price" } }, { first.classes, first.columns })
    local options = { target = "Kind", inputs = first.columns, classes = first.classes }
    local input, class = open("price,kind,size,note\n9,pear,4,ripe\n", options):get(1)
    assert.same({ { 4, 9 }, 2 }, { input:totable(), class })
  end)

  it("takes numbers as classes on request, however they are spelt", function()
    local set = open("x,y\n1,10\n2,2.0\n3,2\n", { target = "y", classes = true })
    assert.same({ 2, 10 }, set.classes)
  end)

  it("takes true and false as 1 and 0, or in the target as classes", function()
    local set = open("a,b,y\n5,True,TRUE\n6,False,FALSE\n", { target = "y" })
    assert.same({ { 5, 1, "TRUE" }, { 6, 0, "FALSE" } }, contents(set))
  end)

  it("takes a stand-in for missing values, and a decimal mark", function()
    local set = open("a;b\n1.250;NA\n;2\n", { missing = -1, decimal = "," })
    assert.same({ { 1250, -1 }, { -1, 2 } }, contents(set))
  end)

  for message, case in pairs({
    ["line 5, column 2 (b): 'x' is not a number"] = { 'a,b\r\n\r\n"1\r\n",2\r\n3,x\r\n4,5\r\n' },
    ["line 2, column 2 (b): 'oops' is not a number"] = { "a,b\n1,oops\n2,3\n4,5\n" },
    ["line 3, column 2 (b): the value is missing"] = { "a,b\n1,2\n3\n4,5\n" },
    ["line 3 has 3 cells, but the table has 2 columns"] = { "a,b\n1,2\n3,4,5\n6,7\n" },
    ["line 3: a quote is not closed"] = { 'a,b\n1,2\n3,"4\n5,6\n' },
    ["line 2: a cell passes 1 MB"] = { 'a,b\n1,"' .. ("2,3\n"):rep(3e5) },
    ["line 3: a cell passes 1 MB"] = { "a,b\n1,2\n3," .. ("4"):rep(2 ^ 20 + 1) .. "\n" },
    ["line 1: the row has more than 1048576 cells"] = {
      ("1,"):rep(2 ^ 20) .. "1\n",
      { delimiter = "," },
    },
    ["line 2, column 1 (a): '1.250' has two readings"] = { "a;b\n1.250;2\n" },
    ["'2,5' is not a number with the decimal mark '.'"] = { "a;b\n1.5;2\n2,5;3\n" },
    ["'0x10' is not a number"] = { "a,b\n1,2\n0x10,1\n2,3\n" },
    ["line 1 may be a header or data"] = { "0,1,2\n4,5,6\n7,8,9\n" },
    ["line 5, column 1 (kind): 'Total' looks like a summary"] = {
      "kind,n\na,1\nb,2\na,3\nTotal,7\n",
      { target = "kind" },
    },
    ["is 'Pear' the class 'pear'?"] = { CLEAN .. "1,2,Pear\n", { target = "kind" } },
    ["'apple' is none of the classes"] = { CLEAN, { target = "kind", classes = { "pear" } } },
    ["0 columns are named 'sort' among size, price, kind"] = { CLEAN, { target = "sort" } },
    ["name the column in ignore"] = { CLEAN },
    ["column -1 is unclear"] = { "1,2,\n3,4,\n", { target = -1 } },
    ["is '21,5' one number or two?"] = { "t\n21,5\n22,5\n" },
    ["line 2 may be a header or data"] = { "\nplace,2021,2022\nPeru,1,5\n", { ignore = 1 } },
    ["its last row is the sum of the others"] = { ("1,2\n"):rep(5) .. "5,10\n" },
    ["line 3 may be a header or data"] = {
      "Source,Bank,\n\nplace,1990,2005\nPeru,1,5\n",
      { ignore = 1 },
    },
    ["the header has 2 names for 4 columns"] = { "a,b\n1,5,2,5\n4,5,5,5\n" },
    ["is '5 kg' a number or a class?"] = { "a,y\n1,5 kg\n2,7.5 kg\n", { target = "y" } },
    ["set footer to 1"] = { "k,n\na,1\nb,2\n,3\n", { ignore = "k" } },
    ["the header has 2 names for 3 columns"] = { "a,b\n1.5,2,3\n4,5,6\n" },
    ["line 3 has 2 cells, but the table has 3"] = { "a b c\n1 2 3\n4 5\n6 7 8\n", { missing = 0 } },
    ["set skip, header or footer"] = { "a,b\nmm,mm\n1,2\n3,4\n5,6\n" },
    ["'Monday' is not a number"] = { "a,b\n1,2\nMonday\n3,4\n5,6\n" },
    ["line 4, column 2 (n): the value is missing"] = { "k,n\na,1\nb,2\nAnn M", { ignore = 1 } },
    ["if 'NA' is one, list it in classes"] = { 'a,y\n1,"NA"\n2,NA\n3,"EU"\n', { target = 2 } },
    ["'5 €' is among values in $"] = { "a,b\n$4,1\n5 €,2\n" },
    ["too large to keep exactly"] = { "a,y\n1,9007199254740993\n", { target = 2 } },
    ["the column was empty so far"] = { "a,,b\n" .. ("1,,2\n"):rep(300) .. "1,5,2\n" },
    ["may be misread: set encoding"] = { "a;y\n1;\158lut\225\n", { target = 2 } },
    ["there is no such encoding"] = { CLEAN, { encoding = "runes" } },
    ["it is not CSV, but a web page"] = { "<!DOCTYPE html>\n<p>1,2" },
    ["it is not CSV, but a Git LFS pointer"] = { "version https://git-lfs.github.com/spec/v1\n" },
    ["it has no rows of data"] = { "a,b\n", { header = true } },
  }) do
    it("reports: " .. message, function()
      files.refuses(message, open, unpack(case))
    end)
  end
end)
