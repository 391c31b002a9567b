const inNumericOrder = new Intl.Collator(undefined, { numeric: true }).compare;

for (const heading of document.querySelectorAll("table.sortable thead th")) {
  heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";

    const body = heading.closest("table").tBodies[0];
    const rows = [...body.rows].sort((upper, lower) => {
      const [a, b] = [upper, lower].map((row) => row.cells[heading.cellIndex]);
      const [x, y] = [a.dataset.value, b.dataset.value];
      if (x === undefined || y === undefined) return sign * inNumericOrder(a.textContent, b.textContent);
      return x && y ? sign * (x - y || 0) : !x - !y; // missing values go last, whichever the direction
    });
    for (const row of rows) body.append(row);
  });
}
