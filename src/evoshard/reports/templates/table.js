
/** A cell is null, a text, or a number's text and value. */
const cellText = (cell) => (Array.isArray(cell) ? cell[0] : (cell ?? ""));

function compareCells(a, b, direction, collator) {
  if (!a || !b) return !a - !b; // What is unknown comes last, whichever way.
  return direction * (Array.isArray(a) ? a[1] - b[1] : collator.compare(a, b));
}

function makeTable({ noun, columns, tags, rows }, open) {
  const collator = new Intl.Collator("en", { numeric: true });
  const classOf = (column) => column.kind + (column.minor ? " minor" : "");
  const screenful = columns.some((column) => column.kind === "mark") ? 50 : 20;
  const ordered = [...rows];
  let tag = null;
  let limit = screenful;
  for (const row of rows) {
    const texts = row.cells.filter((cell) => typeof cell === "string");
    row.words = [...texts, ...row.tags, row.words].join("\n").toLowerCase();
  }

  function rowView(row) {
    const cells = row.cells.map((cell, index) => {
      const text = cellText(cell);
      let content = typeof cell === "string" && columns[index].kind === "status" ? badge(text) : text;
      if (index === 0 && row.trials.length) content = element("button", "link", text);
      const view = element("td", classOf(columns[index]), content);
      if (columns[index].kind === "mark") {
        view.dataset.mark = text;
        view.title = columns[index].name;
      }
      return view;
    });
    if (!row.trials.length) return element("tr", "", cells);
    const view = element("tr", "opens", cells);
    view.addEventListener("click", () => getSelection().isCollapsed && open(row));
    return view;
  }

  function draw() {
    const words = byId("search").value.toLowerCase().split(/\s+/);
    const found = ordered.filter(
      (row) => (!tag || row.tags.includes(tag)) && words.every((word) => row.words.includes(word)),
    );
    byId("rows").replaceChildren(...found.slice(0, limit).map(rowView));
    const share = found.length < rows.length ? `${found.length.toLocaleString("en")} of ` : "";
    byId("found").textContent = share + counted(rows.length, noun);
    byId("more").hidden = found.length <= limit;
  }

  function restart() {
    limit = screenful;
    draw();
  }

  const headings = columns.map((column, index) => {
    const heading = element("th", classOf(column), button("link", sort, column.name));
    function sort() {
      const before = heading.ariaSort;
      const rising = before ? before === "descending" : column.kind !== "number";
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = rising ? "ascending" : "descending";
      ordered.sort((a, b) => compareCells(a.cells[index], b.cells[index], rising ? 1 : -1, collator));
      restart();
    }
    return heading;
  });
  byId("headings").append(...headings);

  const filters = tags.map(([name, count]) => {
    const filter = button("chip", choose, name, " ", element("b", "", count.toLocaleString("en")));
    function choose() {
      tag = tag === name ? null : name;
      for (const other of filters) other.ariaPressed = String(other === filter && tag !== null);
      restart();
    }
    filter.ariaPressed = "false";
    return filter;
  });
  byId("filters").append(...filters);

  byId("search").addEventListener("input", restart);
  byId("more").addEventListener("click", () => {
    limit += 4 * screenful;
    draw();
  });
  draw();
}
