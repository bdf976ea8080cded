// Uses a page of saveDot as a reader would, and leaves the verdict on the body.
// NAME is that of a module inside a closed block, and SUMS counts the model's nn.CAddTables.
{
  const all = (selector) => [...document.querySelectorAll(selector)];
  const one = (selector) => document.querySelector(selector);
  const boxesWith = (text) => all("#boxes .node").filter((box) => box.textContent.includes(text));
  const expect = (holds, what) => {
    if (!holds) throw new Error(`expected ${what}`);
  };
  addEventListener("error", (event) => (document.body.dataset.verdict = event.message));

  // Clicks whatever the pointer would meet near the corner of an element.
  const click = (element) => {
    element.scrollIntoView({ block: "start", inline: "start" });
    const { left, top } = element.getBoundingClientRect();
    const target = document.elementFromPoint(left + 8, top + 8);
    target.dispatchEvent(new MouseEvent("click", { bubbles: true }));
  };

  const expectTidyLayout = () => {
    const boxes = all("#boxes .node").map((box) => box.getBBox());
    boxes.forEach((a, i) => {
      const overlaps = (b) =>
        a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
      expect(!boxes.slice(0, i).some(overlaps), "no box to overlap another");
    });
    expect(!/NaN|undefined/.test(one("#edges").innerHTML), "a number for each coordinate");
    expect(all(".edge[marker-end]").length >= boxes.length - 2, "an arrow into each module");
  };

  try {
    const first = all("#boxes .node").length;
    expect(first > 3 && first <= 50, `a few boxes at first, not ${first}`);
    expectTidyLayout();

    const block = one("#boxes .group"), same = `[data-id="${block.dataset.id}"]`;
    click(block);
    expect(one(`#frames ${same}`) && all("#boxes .node").length > first, "a click to open a block");
    expectTidyLayout();
    click(one(same));
    expect(all("#boxes .node").length === first, "a second click to close it");

    one("#close-all").click();
    expect(!one("#frames .node") && !boxesWith("needle").length, "all to be closed");
    one("#search").value = "NEEDLE";
    one("#search").dispatchEvent(new Event("input"));
    expect(one("#results").textContent.startsWith("1 found"), "one result");
    expect(all(".match").length === 1, "a mark on the block that hides it");
    one("#search").dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
    const found = one("#boxes .selected"), place = found.getBoundingClientRect();
    expect(found.textContent.startsWith(NAME), "the module to show with its name as text");
    expect(place.top > 0 && place.bottom < innerHeight && place.left > 0, "it to be in view");
    expect(one("#details h2").textContent === NAME && !one("#markup"), "its name in the details");
    one("#details button").click();
    expect(one("#details h2").textContent !== NAME, "a link to its neighbour");

    one("#open-all").click();
    expect(boxesWith("nn.CAddTable").length === SUMS, "every module to show");
    expectTidyLayout();
    expect(!performance.getEntriesByType("resource").length, "nothing to be loaded");
    document.body.dataset.verdict ??= "passed";
  } catch (error) {
    document.body.dataset.verdict ??= error.message;
  }
}
