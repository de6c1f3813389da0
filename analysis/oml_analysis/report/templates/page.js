// Users' text enters the page only as textContent, so it can never become markup.
"use strict";

const { details, texts } = JSON.parse(document.getElementById("details").textContent);
const dialog = document.querySelector("dialog");
const collator = new Intl.Collator("en", { numeric: true });
const MOST_ROWS_WITHOUT_A_FILTER = 25;

// A real button gives a cell's action to the keyboard and to screen readers.
function intoButton(cell) {
  const button = document.createElement("button");
  button.type = "button";
  button.append(...cell.childNodes);
  cell.append(button);
  return button;
}

function sortKey(cell) {
  const { value } = cell.dataset;
  if (value === undefined) return cell.textContent;
  return value === "" ? "" : Number(value);
}

// Rows stay under their condition, and empty cells come last in either direction.
function sort(table, heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const order = (a, b) => (typeof a === "number" ? (a > b) - (a < b) : collator.compare(a, b));
  for (const body of table.tBodies) {
    const rows = [...body.querySelectorAll("[data-opens]")];
    const keys = new Map(rows.map((row) => [row, sortKey(row.cells[heading.cellIndex])]));
    rows.sort((first, second) => {
      const [a, b] = [keys.get(first), keys.get(second)];
      return a === "" || b === "" ? (a === "") - (b === "") : sign * order(a, b);
    });
    body.replaceChildren(...body.querySelectorAll(".condition"), ...rows);
  }
}

function addFilter(table, rows) {
  const input = document.createElement("input");
  input.type = "search";
  input.placeholder = input.ariaLabel = "Filter the rows";
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/);
    for (const row of rows) {
      const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
      row.hidden = !words.every((word) => text.includes(word));
    }
  });
  table.parentElement.before(input);
}

async function copy(command, button) {
  getSelection().selectAllChildren(command);
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected"; // A page that is served over plain HTTP has no clipboard.
  }
}

function describe(detail) {
  const section = document.getElementById("detail").content.cloneNode(true);
  const part = (selector) => section.querySelector(selector);
  const [command, button] = [part(".command"), part("button")];
  part("h3").textContent = detail.title;
  part(".ids").textContent = detail.ids;
  part(".note").textContent = detail.note;
  part(".settings").textContent = texts[detail.settings];
  part(".repeat").hidden = !detail.running;
  command.textContent = texts[detail.writing] + detail.running;
  button.addEventListener("click", () => copy(command, button));
  return section;
}

function openRow(row) {
  const numbers = row.dataset.opens.split(" ");
  dialog.lastElementChild.replaceChildren(...numbers.map((number) => describe(details[number])));
  dialog.showModal();
  dialog.scrollTop = 0;
}

for (const table of document.querySelectorAll(".sortable")) {
  for (const heading of table.tHead.rows[0].cells) {
    intoButton(heading).addEventListener("click", () => sort(table, heading));
  }
  const rows = [...table.querySelectorAll("[data-opens]")];
  for (const row of rows.filter((row) => row.dataset.opens)) {
    row.classList.add("opens");
    intoButton(row.cells[0]).ariaHasPopup = "dialog";
  }
  table.addEventListener("click", ({ target }) => {
    const row = target.closest(".opens");
    // Selecting a number to copy it ends in a click too.
    if (row && (target.closest("button") || getSelection().isCollapsed)) openRow(row);
  });
  if (rows.length > MOST_ROWS_WITHOUT_A_FILTER) addFilter(table, rows);
}
dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close());
