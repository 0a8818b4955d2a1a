// On a phone a wide table's rows are stacked, and each cell then shows its column's heading.
for (const table of document.querySelectorAll("table.wide")) {
  const [head, ...rows] = table.rows;
  for (const cell of rows.flatMap((row) => [...row.cells])) cell.dataset.heading = head.cells[cell.cellIndex].textContent;
}
